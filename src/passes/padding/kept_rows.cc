#include "passes/padding/kept_rows.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/map.h"
#include "ops/movement.h"
#include "ops/views.h"
#include "passes/padding/masks.h"

namespace unbent::passes::padding {
namespace {

using ops::Expr;
using ops::Reduction;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Whether a mask seems to be made with -inf or about the lowest float. It decides only how much effort the
/// proof gets.
bool looks_bottomless(const Node& attention) {
  constexpr size_t kMostValues = 64;
  const auto is_huge = [](const Step& step) { return std::abs(step.real) > Magnitudes::kLargest; };
  std::vector<const Value*> reached(attention.inputs.begin() + ops::Attention::kFirstBias,
                                    attention.inputs.end());
  for (size_t next = 0; next < std::min(reached.size(), kMostValues); ++next) {
    const Node* node = reached[next]->producer;
    if (node == nullptr) continue;
    const auto* map = node->as<ops::Map>();
    if (map != nullptr && std::ranges::any_of(map->formula, is_huge)) return true;
    reached.insert(reached.end(), node->inputs.begin(), node->inputs.end());
  }
  return false;
}

Expr without_repeats(Builder& b, Value* value) {
  return {b, value->made_by<ops::Expand>() != nullptr ? value->producer->inputs[0] : value};
}

Expr largest_magnitude(Builder& b, Value* value) {
  const Expr x = without_repeats(b, value).to(DType::F32);
  std::vector<int> axes(x->rank());
  std::iota(axes.begin(), axes.end(), 0);
  return maximum(x.reduce(Reduction::Max, axes), -x.reduce(Reduction::Min, axes)).reshape({1, 1});
}

class Keeper {
 public:
  Keeper(Builder& b, const Trunk& trunk, const Proof& proof, const Variance& variance)
      : b_(b),
        trunk_(trunk),
        space_(trunk.space),
        proof_(proof),
        variance_(variance),
        none_(ops::zero(b, DType::Bool).with_rank(2)) {}

  Expr find() && {
    for (const auto& [node, role] : trunk_.nodes) {
      if (const auto* attends = std::get_if<Trunk::Attends>(&role)) note_attention(*node, *attends);
      if (const auto* gate = std::get_if<Gate>(&role)) note_gate(*node, *gate);
      if (const auto* weighs = std::get_if<Trunk::Weighs>(&role)) note_weights(*node, weighs->weights);
      if (std::holds_alternative<Trunk::Picks>(role)) note_picks(*node);
    }
    for (Value* value : proof_.assumed) note(whole_, !(largest_magnitude(b_, value) <= Magnitudes::kAssumed));
    const Expr wanted = any_of(wanted_);
    note(whole_, (wanted & any_of(greedy_)).reduce(Reduction::Max, {1}));
    return (wanted | any_of(whole_)).expand({space_.batch, space_.length});
  }

 private:
  /// Layers mostly say the same, and the builder then gives the same value.
  static void note(Values& list, Value* truths) {
    if (std::ranges::find(list, truths) == list.end()) list.push_back(truths);
  }

  Expr any_of(const Values& list) const {
    Expr any = none_;
    for (Value* truths : list) any = truths == list[0] ? any.with(truths) : any | any.with(truths);
    return any;
  }

  void note_attention(const Node& node, const Trunk::Attends& attends) {
    // A weight is zero in float32 from e^-104 down.
    constexpr double kUnderflow = 200;
    const Biases biases(b_, node, variance_);
    Expr reach = none_.with(ops::scalar(b_, DType::F32, proof_.largest_score));
    for (Value* bias : biases.others) reach = reach + largest_magnitude(b_, bias).reshape({});
    if (!biases.others.empty()) note(whole_, !(reach <= Magnitudes::kLargest).with_rank(2));
    // Two scores differ by twice the reach at most, and a little more for rounding.
    const Sight sight(biases.levels, reach * 2.1 + (Sight::kLowestPeak + kUnderflow), attends.batch_axis);
    note(wanted_, sight.seen);
    if (attends.packs_queries) {
      note(greedy_, sight.greedy);
    } else {
      note(whole_, sight.greedy.reduce(Reduction::Max, {1}));
    }
    // NaN in any row would reach the others in the next layer.
    const Expr peaks = biases.levels.reduce(Reduction::Max, {biases.levels->rank() - 1});
    Expr sound = peaks <= Magnitudes::kLargest;
    if (node.as<ops::Attention>()->zero_rows == ops::ZeroRows::None) sound = sound & (peaks > -kInfinity);
    note(whole_, any_along(!sound, attends.batch_axis, -2).reduce(Reduction::Max, {1}));
  }

  /// The shape of a packed value, with 1 for each axis that does not count rows.
  Dims row_axes_of(const Value* x) const {
    Dims shape = x->shape();
    for (int axis = 0; axis < x->rank(); ++axis) {
      if (!trunk_.layouts.at(x).uses(axis)) shape[axis] = 1;
    }
    return shape;
  }

  /// Takes truths that broadcast with `x`.
  void want_where(const Expr& truths, const Value* x) {
    const RowLayout& layout = trunk_.layouts.at(x);
    std::vector<int> others;
    for (int axis = 0; axis < x->rank(); ++axis) {
      if (!layout.uses(axis) && truths->dim(axis) != 1) others.push_back(axis);
    }
    Expr table = space_.to_table(truths.reduce(Reduction::Max, others).expand(row_axes_of(x)), layout);
    if (table->dim(1) != 1) table = table.reduce(Reduction::Max, {1});
    note(wanted_, table.reshape({space_.batch, space_.length}));
  }

  void note_gate(const Node& map, const Gate& gate) {
    Values operands;
    for (Value* operand : gate.operands) operands.push_back(without_repeats(b_, operand));
    const auto rows =
        std::ranges::find_if(map.inputs, [&](const Value* x) { return trunk_.layouts.contains(x); });
    want_where({b_, ops::map(b_, gate.open, operands)}, *rows);
  }

  void note_weights(const Node& product, size_t weights) {
    const Expr used = !equals(Expr(b_, product.inputs[weights]), 0);
    want_where(used.move_axis(-1, -2), product.inputs[1 - weights]);
  }

  /// Has the node pick among the numbers of the rows.
  void note_picks(const Node& node) {
    const Value* x = node.inputs[0];
    const Dim rows = space_.batch * space_.length;
    const Dims narrow = row_axes_of(x);
    Dims shape = x->shape();
    for (int axis = 0; axis < node.output()->rank(); ++axis) {
      const int along = node.op->input_axis(node.inputs, 0, axis);
      bool passes = along >= 0;
      for (size_t i = 1; i < node.inputs.size(); ++i)
        passes &= node.op->input_axis(node.inputs, i, axis) == Op::kUnrelated;
      if (passes) shape[along] = narrow[along];
    }
    const Expr table = ops::counting(b_, rows, 0, 2).expand({rows, floor_div(product(narrow), rows)});
    Values inputs = node.inputs;
    inputs[0] = space_.from_table(table, trunk_.layouts.at(x), narrow).expand(shape);
    // It reports a bad index in the node's place.
    const Sources sources = std::exchange(b_.sources, node.sources);
    const Expr picked(b_, b_.add_all(node.op, inputs)[0]);
    b_.sources = sources;
    const Dims count{product(picked->shape())};
    const Expr none = none_.reshape({1});
    const Expr wanted(b_, b_.add(ops::ScatterElements(0, Reduction::None),
                                 {none.expand({rows}), picked.reshape(count), (!none).expand(count)}));
    note(wanted_, wanted.reshape({space_.batch, space_.length}));
  }

  Builder& b_;
  const Trunk& trunk_;
  const RowSpace& space_;
  const Proof& proof_;
  const Variance& variance_;
  Expr none_;
  /// Each broadcasts to [batch, length]: the rows that something reads, those that would need all of their
  /// sequence, and the sequences that are needed whole.
  Values wanted_, greedy_, whole_;
};

}  // namespace

std::optional<Proof> prove(const Trunk& trunk) {
  Magnitudes magnitudes(trunk);
  Proof proof;
  for (const auto& [node, role] : trunk.nodes) {
    double largest = 0;
    if (std::holds_alternative<Trunk::Attends>(role)) {
      for (Value* operand : std::span(node->inputs).first(3))
        largest = std::max(largest, magnitudes.of(operand));
      if (largest == kInfinity) return std::nullopt;
      largest = magnitudes.of_scores(*node, !looks_bottomless(*node));
      proof.largest_score = std::max(proof.largest_score, largest);
    } else if (const auto* weighs = std::get_if<Trunk::Weighs>(&role)) {
      largest = magnitudes.of(node->inputs[1 - weighs->weights]);
    } else if (const auto* gate = std::get_if<Gate>(&role)) {
      for (const int step : gate->zeroed) largest = std::max(largest, magnitudes.of_step(*node, step));
    }
    if (largest == kInfinity) return std::nullopt;
  }
  proof.assumed = magnitudes.assumed();
  return proof;
}

Expr kept_rows(Builder& b, const Trunk& trunk, const Proof& proof, const Variance& variance) {
  return Keeper(b, trunk, proof, variance).find();
}

}  // namespace unbent::passes::padding
