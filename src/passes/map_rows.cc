// A chain of data movement that keeps rows whole (padding, rolling, splitting into windows, merging
// patches) becomes one GatherRows. Its indices are the same chain applied to row numbers, which
// depend on sizes alone and so are computed once for each shape.

#include <algorithm>
#include <unordered_map>

#include "ops/attention.h"
#include "ops/build.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/views.h"
#include "passes/passes.h"
#include "passes/variance.h"

namespace unbent::passes {
namespace {

/// Shorter rows cost more in indices than they save.
constexpr int64_t kShortestRow = 8;

/// Whether a Reshape makes it by only splitting axes, and only attentions use it.
bool splits_for_attention(const Value* value) {
  if (value->made_by<ops::Reshape>() == nullptr) return false;
  int next = 0;
  for (const Dim& size : value->producer->inputs[0]->shape()) {
    Dim covered = 1;
    while (covered != size && next < value->rank()) covered = covered * value->dim(next++);
    if (covered != size) return false;
  }
  return std::ranges::all_of(value->users,
                             [](const Node* user) { return user->as<ops::Attention>() != nullptr; });
}

/// Whether it, and any view of it, serves only to be joined along its last axis.
bool is_only_joined(const Value* value) {
  return std::ranges::all_of(value->users, [&](const Node* user) {
    if (const auto* concat = user->as<ops::Concat>()) return concat->axis + 1 == value->rank();
    return (user->as<ops::Slice>() != nullptr || user->as<ops::Expand>() != nullptr) &&
           is_only_joined(user->output());
  });
}

/// The values that data movement makes of the rows of one source.
class Chain {
 public:
  Chain(Value* source, const Variance& variance)
      : source_(source), width_(source->dim(-1).value()), members_{source}, histories_{{source, {}}} {
    // In order, so that a Concat sees all its parts.
    std::map<int64_t, Node*> pending;
    const auto visit_users = [&](const Value* value) {
      for (Node* user : value->users) {
        if (user->parent == source->region) pending.emplace(user->order, user);
      }
    };
    for (visit_users(source); !pending.empty();) {
      const Node* node = pending.extract(pending.begin()).mapped();
      if (!keeps_rows(*node, variance)) continue;
      members_.push_back(node->output());
      histories_.emplace(node->output(), history_of(*node));
      visit_users(node->output());
    }
    find_ends();
  }

  /// The members that something else uses, and that are worth a gather.
  const Values& ends() const { return ends_; }

  Value* gather(Builder& b, const Value* end) const {
    const Dim segments = floor_div(end->dim(-1), width_);
    Dims leading(end->shape().begin(), end->shape().end() - 1);
    std::map<const Value*, Value*> numbers;
    Value* indices = ops::reshape(b, row_numbers(b, end, numbers), {product(leading), segments});
    const bool grows = less(product(source_->shape()), product(end->shape())) == 1;
    const bool only_drops_rows = segments == 1 && !grows && !histories_.at(end).pads;
    return only_drops_rows ? gather_early(b, source_, indices, leading)
                           : gather_now(b, source_, indices, leading, fill_);
  }

 private:
  /// What the nodes between the source and a member do.
  struct History {
    /// One of those that copy, and whether there are others.
    const Node* copy = nullptr;
    bool copies_more = false;
    bool widens = false;
    bool pads = false;

    void add_copy(const Node* node) {
      copies_more |= copy != nullptr && node != nullptr && node != copy;
      if (copy == nullptr) copy = node;
    }
  };

  bool holds(const Value* value) const { return histories_.contains(value); }

  void find_ends() {
    for (Value* member : members_) {
      const bool used_outside = std::ranges::any_of(
          member->users, [&](const Node* user) { return user->outputs.empty() || !holds(user->output()); });
      if (used_outside && is_shuffle(member)) ends_.push_back(member);
    }
  }

  bool keeps_rows(const Node& node, const Variance& variance) {
    if (node.outputs.size() != 1 || node.output()->is_sequence() || node.output()->rank() < 2 ||
        !holds(node.inputs.empty() ? nullptr : node.inputs[0]))
      return false;
    // These two may put several rows side by side.
    if (node.as<ops::Reshape>() != nullptr)
      return node.output()->dim(-1).is_constant() && mod(node.output()->dim(-1), width_) == 0;
    if (node.as<ops::Concat>() != nullptr)
      return std::ranges::all_of(node.inputs, [&](const Value* part) { return holds(part); });

    const Op& op = *node.op;
    if (!op.moves(0) ||
        op.input_axis(node.inputs, 0, node.output()->rank() - 1) != node.inputs[0]->rank() - 1)
      return false;
    for (size_t i = 1; i < node.inputs.size(); ++i) {
      Value* input = node.inputs[i];
      if (is_fill(node, i) ? !take_fill(input) : variance.varies(input)) return false;
    }
    return true;
  }

  /// Whether the node puts this input, which is no member, where no row of the source goes.
  bool is_fill(const Node& node, size_t input) const {
    return node.op->moves(input) && !holds(node.inputs[input]);
  }

  /// One constant serves the whole chain.
  bool take_fill(Value* fill) {
    if (fill_ == nullptr && fill->constant() != nullptr && fill->rank() == 0) fill_ = fill;
    return fill_ == fill;
  }

  History history_of(const Node& node) const {
    const bool joins_strided = node.as<ops::Reshape>() != nullptr &&
                               node.inputs[0]->made_by<ops::Transpose>() != nullptr &&
                               holds(node.inputs[0]->producer->inputs[0]);
    History history{.widens = joins_strided && node.output()->dim(-1) != width_};
    for (size_t i = 0; i < node.inputs.size(); ++i) history.pads |= is_fill(node, i);
    if (joins_strided || !(node.op->is_view() || history.pads)) history.copy = &node;
    for (const Value* input : node.inputs) {
      if (!holds(input)) continue;
      const History& earlier = histories_.at(input);
      history.add_copy(earlier.copy);
      history.copies_more |= earlier.copies_more;
      history.widens |= earlier.widens;
      history.pads |= earlier.pads;
    }
    return history;
  }

  /// Whether it takes copies that one gather saves, or that a product could read through.
  bool is_shuffle(const Value* end) const {
    const History& history = histories_.at(end);
    // Merging heads is free: attention writes its output in the merged order.
    const bool merges_heads = history.widens && !history.copies_more && source_->producer != nullptr &&
                              source_->producer->op->absorbs_transpose();
    // So is splitting them into groups, since it reads any strides.
    const bool groups_heads =
        history.copy == end->producer && !history.copies_more && splits_for_attention(end);
    // A backend can do two concatenations in one pass.
    const bool is_padded_again = end->made_by<ops::Concat>() != nullptr && is_only_joined(end);
    return history.copy != nullptr && !merges_heads && !groups_heads && !is_padded_again &&
           end->made_by<ops::Transpose>() == nullptr;
  }

  /// The member, with each run of `width_` elements replaced by the number of its source row.
  Value* row_numbers(Builder& b, const Value* value, std::map<const Value*, Value*>& known) const {
    if (const auto found = known.find(value); found != known.end()) return found->second;
    Dims shape = value->shape();
    shape.back() = floor_div(shape.back(), width_);
    if (value == source_) return known[value] = ops::reshape(b, ops::iota(b, product(shape)), shape);
    const Node& node = *value->producer;
    Values inputs = node.inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (holds(inputs[i])) inputs[i] = row_numbers(b, inputs[i], known);
      if (is_fill(node, i)) inputs[i] = ops::integer(b, DType::I64, -1);
    }
    return known[value] = node.as<ops::Reshape>() != nullptr ? ops::reshape(b, inputs[0], shape)
                                                             : b.add_all(node.op, inputs)[0];
  }

  static Value* gather_now(Builder& b, Value* x, Value* indices, Dims leading, Value* fill) {
    Value* table = ops::reshape(b, x, {product(std::span(x->shape()).first(x->rank() - 1)), x->dim(-1)});
    Value* rows =
        b.add(ops::GatherRows(), {table, indices, fill != nullptr ? fill : ops::scalar(b, x->dtype(), 0)});
    leading.push_back(rows->dim(1));
    return ops::reshape(b, rows, std::move(leading));
  }

  static bool is_one_row(const Value* value, int row_rank) {
    return value->constant() != nullptr &&
           product(std::span(value->shape()).first(value->rank() - row_rank)) == 1;
  }

  /// The one input whose rows a product or a Map works through, with constants for the others.
  static std::optional<size_t> row_input(const Value* value) {
    const Node* node = value->producer;
    if (value->made_by<ops::MatMul>() != nullptr)
      return is_one_row(node->inputs[1], 2) ? std::optional<size_t>(0) : std::nullopt;
    if (value->made_by<ops::Map>() == nullptr) return std::nullopt;
    const auto varies = [](const Value* input) { return !is_one_row(input, 1); };
    if (std::ranges::count_if(node->inputs, varies) != 1) return std::nullopt;
    return std::ranges::find_if(node->inputs, varies) - node->inputs.begin();
  }

  /// Gathers before the product that makes `x`, if there is one, so that its result lies in the
  /// final order and can take a residual, and no row that is dropped is computed.
  Value* gather_early(Builder& b, Value* x, Value* indices, const Dims& leading) const {
    std::vector<std::pair<const Node*, size_t>> path;
    Value* start = x;
    const bool exclusive = ends_.size() == 1 && std::ranges::all_of(x->users, [&](const Node* user) {
                             return !user->outputs.empty() && holds(user->output());
                           });
    for (bool going = exclusive; going;) {
      const std::optional<size_t> input = row_input(start);
      if (!input) break;
      path.emplace_back(start->producer, *input);
      start = start->producer->inputs[*input];
      going = path.back().first->as<ops::MatMul>() == nullptr && sole_user(start) != nullptr;
    }
    if (path.empty() || path.back().first->as<ops::MatMul>() == nullptr)
      return gather_now(b, x, indices, leading, nullptr);

    Value* result = gather_now(b, start, indices, leading, nullptr);
    for (; !path.empty(); path.pop_back()) {
      const auto [node, rows] = path.back();
      Values inputs = node->inputs;
      for (size_t i = 0; i < inputs.size(); ++i) {
        const Dims& shape = inputs[i]->shape();
        const Dims row(shape.end() - (node->as<ops::MatMul>() != nullptr ? 2 : 1), shape.end());
        inputs[i] = i == rows ? result : ops::with_rank(b, ops::reshape(b, inputs[i], row), result->rank());
      }
      result = b.add_all(node->op, inputs)[0];
    }
    return result;
  }

  Value* source_;
  int64_t width_;
  Values members_;
  std::unordered_map<const Value*, History> histories_;
  Values ends_;
  Value* fill_ = nullptr;
};

/// Half of a resize, which takes one pass with the other half.
bool is_between_gathers(const Value* value) {
  const auto* along_rows = value->made_by<ops::Gather>();
  const Node* user = sole_user(value);
  return along_rows != nullptr && along_rows->axis + 1 == value->rank() && user != nullptr &&
         user->as<ops::Gather>() != nullptr;
}

bool can_start_chain(const Value* value, const Variance& variance) {
  if (is_between_gathers(value)) return false;
  return !value->users.empty() && variance.varies(value) && !value->is_sequence() &&
         value->dtype() != DType::String && value->rank() >= 2 && value->dim(-1).is_constant() &&
         value->dim(-1).value() >= kShortestRow;
}

}  // namespace

void map_rows(Rewriter& rewriter) {
  Graph& graph = rewriter.graph();
  const Variance variance(graph);
  Values sources = graph.root()->params;
  for (const Node* node : graph.root()->nodes()) {
    // A view only carries on the chain that its input starts.
    if (!node->op->is_view()) sources.insert(sources.end(), node->outputs.begin(), node->outputs.end());
  }
  for (Value* source : sources) {
    if (!can_start_chain(source, variance)) continue;
    const Chain chain(source, variance);
    std::vector<std::pair<Value*, Value*>> replacements;
    for (Value* end : chain.ends()) {
      if (!rewriter.admit("map rows", *end->producer)) continue;
      Builder b = rewriter.builder_at(end->producer);
      replacements.emplace_back(end, chain.gather(b, end));
    }
    for (const auto& [end, gathered] : replacements) {
      if (!end->users.empty()) rewriter.replace(end, gathered);
    }
  }
}

}  // namespace unbent::passes
