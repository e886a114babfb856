// Walks back from an attention's second product, over its softmax, to its first.

#include <algorithm>
#include <cmath>

#include "ops/build.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/norms.h"
#include "ops/views.h"
#include "passes/attention/pattern.h"

namespace unbent::passes::attention {
namespace {

/// The nearest T that `value` comes from through element-wise steps and views or, if `loosely`,
/// through any data movement. Only if `quantised` does it pass through integers.
template <class T>
const Node* origin(const Value* value, bool loosely, bool quantised = false) {
  constexpr size_t kMostValues = 48;
  std::vector<const Value*> reached = {value};
  for (size_t next = 0; next < reached.size() && next < kMostValues; ++next) {
    const Node* node = reached[next]->producer;
    if (node == nullptr) continue;
    if (node->as<T>() != nullptr) return node;
    const bool close = node->as<ops::Map>() || node->as<ops::Transpose>() || node->as<ops::Reshape>();
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if ((is_float(node->inputs[i]->dtype()) || quantised) && (close || (loosely && node->op->moves(i)))) {
        reached.push_back(node->inputs[i]);
      }
    }
  }
  return nullptr;
}

class Walk {
 public:
  Walk(Builder& b, const Node& product, size_t side)
      : b_(b), pattern_{.axes = BatchAxes(leading_axes(product.output()))} {
    pattern_.swapped = side == 1;
    pattern_.v = Matrices::of(product.inputs[1 - side], pattern_.axes.sizes(), pattern_.swapped);
    at_ = Matrices::of(product.inputs[side], pattern_.axes.sizes(), pattern_.swapped);
    pattern_.queries = at_.value->dim(pattern_.swapped ? -1 : -2);
    pattern_.value_width = product.output()->dim(pattern_.swapped ? -2 : -1);
    pattern_.keys = at_.value->dim(pattern_.swapped ? -2 : -1);
  }

  Match run(const Node* softmax) {
    if (at_.value->dtype() != DType::F32)
      return {softmax, {}, fmt::format("it is in {}", at_.value->dtype())};
    if (softmax->parent != b_.region()) return {softmax, {}, "the softmax is outside the loop or branch"};
    if (!cross_weights() || !cross_scores()) return {softmax, {}, reason_};
    std::ranges::reverse(pattern_.biases);
    return {softmax, std::move(pattern_)};
  }

 private:
  bool miss(std::string reason) {
    reason_ = std::move(reason);
    return false;
  }

  bool miss_step(std::string_view what) {
    const Node* node = at_.value->producer;
    if (node == nullptr) return miss(fmt::format("the {} come from no product", what));
    if (node->as<ops::Reshape>() != nullptr) {
      return miss(fmt::format("the {} are reshaped from {} to {}", what, to_string(node->inputs[0]->shape()),
                              to_string(at_.value->shape())));
    }
    const std::optional<Applied> step = applied(b_, at_.value);
    return miss(fmt::format("the {} pass through {}", what, step ? name_of(step->fn) : node->op->name()));
  }

  bool cross_weights() {
    while (true) {
      const size_t uses = cross_nan_guard() ? 2 : 1;
      if (at_.value->users.size() != uses) return miss("the weights have another use");
      if (const auto* softmax = at_.value->made_by<ops::Softmax>()) {
        if (softmax->logarithm) return miss("the softmax is a logarithm");
        if (softmax->axis != at_.order.back()) return miss("the softmax does not run over the keys");
        at_.value = at_.value->producer->inputs[0];
        return true;
      }
      if (!at_.look_through_view(pattern_.axes)) return miss_step("weights");
    }
  }

  /// Where(IsNaN(p), 0, p)
  bool cross_nan_guard() {
    const std::optional<Applied> select = applied(b_, at_.value);
    if (!select || select->fn != Fn::Select || ops::uniform_value(select->operands[1]) != 0.0) return false;
    const std::optional<Applied> test = applied(b_, select->operands[0]);
    if (!test || test->fn != Fn::IsNan || test->operands[0] != select->operands[2]) return false;
    if (at_.value->users.size() != 1 || select->operands[0]->users.size() != 1) return false;
    pattern_.op.zero_rows = ops::ZeroRows::AnyNan;
    at_.value = select->operands[2];
    return true;
  }

  bool cross_scores() {
    while (at_.value->users.size() == 1) {
      if (at_.value->made_by<ops::MatMul>() != nullptr) return take_product();
      if (at_.look_through_view(pattern_.axes)) continue;
      const std::optional<Applied> step = applied(b_, at_.value);
      if (!step) return miss_step("scores");
      const size_t kept = scores_among(step->operands);
      if (!take_step(*step, kept)) return false;
      at_.value = step->operands[kept];
    }
    return miss("the scores have another use");
  }

  static size_t scores_among(const Values& operands) {
    for (const bool loosely : {false, true}) {
      for (size_t i = 0; i < operands.size(); ++i) {
        if (is_float(operands[i]->dtype()) && origin<ops::MatMul>(operands[i], loosely) != nullptr) return i;
      }
    }
    return operands.size() - 1;
  }

  bool take_step(const Applied& step, size_t kept) {
    const Values& operands = step.operands;
    if (pattern_.take_factor(step, kept, at_)) return true;
    if (step.fn == Fn::Tanh) return take_cap();
    if (step.fn == Fn::Add) return take_bias(operands[1 - kept], false);
    if (step.fn == Fn::Sub && kept == 0) return take_bias(ops::apply(b_, Fn::Neg, {operands[1]}), false);
    if (step.fn != Fn::Select) return miss_step("scores");
    const std::optional<double> fill = ops::uniform_value(operands[3 - kept]);
    if (!fill || *fill == 0) return miss("masked scores are not replaced by one constant other than zero");
    Values choice = {operands[0], ops::scalar(b_, DType::F32, 0), ops::scalar(b_, DType::F32, *fill)};
    if (kept == 2) std::swap(choice[1], choice[2]);
    return take_bias(ops::apply(b_, Fn::Select, choice), true);
  }

  /// The gain met so far is the cap.
  bool take_cap() {
    const auto cap = static_cast<float>(pattern_.gain);
    if (pattern_.op.soft_cap || !pattern_.factors.empty() || !std::isnormal(cap) || cap < 0)
      return miss_step("scores");
    pattern_.op.soft_cap = cap;
    pattern_.gain = 1;
    return true;
  }

  /// The factors met so far apply after this bias, and so to it as well.
  bool take_bias(Value* bias, bool replaces) {
    if (pattern_.op.soft_cap) return miss("the scores are capped after a bias");
    if (!pattern_.factors.empty()) return miss("the scores are scaled by a tensor after a bias");
    if (pattern_.biases.size() == ops::Attention::kMostBiases) return miss("the scores have too many biases");
    if (pattern_.gain != 1) bias = ops::apply(b_, Fn::Mul, bias, pattern_.gain);
    pattern_.biases.push_back({at_.beside(bias), replaces});
    return true;
  }

  bool take_product() {
    const int rank = at_.value->rank();
    const int key_axis = at_.order.back();
    if (key_axis < rank - 2 || at_.order[rank - 2] < rank - 2)
      return miss("a transpose mixes heads and positions");
    const Values& operands = at_.value->producer->inputs;
    const bool keys_first = key_axis == rank - 2;
    pattern_.q = at_.beside(operands[keys_first ? 1 : 0]);
    pattern_.k = at_.beside(operands[keys_first ? 0 : 1]);
    pattern_.width = operands[0]->dim(-1);
    std::swap(pattern_.k.order[rank - 1], pattern_.k.order[rank - 2]);
    return true;
  }

  Builder& b_;
  Pattern pattern_;
  /// As [..., queries, keys].
  Matrices at_;
  std::string reason_;
};

}  // namespace

Match match(Builder& b, const Node& product) {
  if (product.as<ops::ByteMatMul>() != nullptr) {
    const Node* softmax = origin<ops::Softmax>(product.inputs[0], true, true);
    return {softmax, {}, "its weights are quantised"};
  }
  Match result;
  for (size_t side = 0; side < 2 && !result.pattern; ++side) {
    const Node* softmax = origin<ops::Softmax>(product.inputs[side], true);
    const Node* first = softmax != nullptr ? origin<ops::MatMul>(softmax->inputs[0], true) : nullptr;
    if (softmax != nullptr && first == nullptr &&
        origin<ops::ByteMatMul>(softmax->inputs[0], true, true) != nullptr)
      return {softmax, {}, "its queries and keys are quantised"};
    // Between two layers of weights, a softmax is only an activation.
    if (first == nullptr || (first->inputs[1]->constant() && product.inputs[1]->constant())) continue;
    result = Walk(b, product, side).run(softmax);
  }
  return result;
}

Pattern pattern_of(const Node& attention) {
  const Dims frame = leading_axes(attention.output());
  const auto term = [&](size_t input) { return Matrices::of(attention.inputs[input], frame); };
  Pattern pattern{.axes = BatchAxes(frame),
                  .queries = attention.inputs[0]->dim(-2),
                  .keys = attention.inputs[1]->dim(-2),
                  .width = attention.inputs[0]->dim(-1),
                  .value_width = attention.inputs[2]->dim(-1),
                  .q = term(0),
                  .k = term(1),
                  .v = term(2),
                  .factors = {{term(3)}},
                  .op = *attention.as<ops::Attention>()};
  for (size_t i = 0; i < pattern.op.replaces.size(); ++i) {
    pattern.biases.push_back({term(ops::Attention::kFirstBias + i), pattern.op.replaces[i]});
  }
  return pattern;
}

}  // namespace unbent::passes::attention
