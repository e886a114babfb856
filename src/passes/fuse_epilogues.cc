// The element-wise work after a FusedProduct moves into its epilogue, one step at a time.

#include <algorithm>
#include <cmath>

#include "ops/build.h"
#include "ops/linear.h"
#include "ops/map.h"
#include "ops/views.h"
#include "passes/passes.h"
#include "passes/shortcuts.h"

namespace unbent::passes {
namespace {

using Columns = std::vector<float>;

Columns elements_of(const Value* constant) {
  const Tensor dense = constant->constant()->dense();
  return {dense.data<float>(), dense.data<float>() + dense.count()};
}

/// Such a factor changes no rounding, wherever it is applied.
bool is_power_of_two(float factor) {
  int exponent = 0;
  return std::frexp(factor, &exponent) == 0.5F;
}

/// The other operand of a step: a literal, or a value.
struct OtherSide {
  std::optional<float> literal;
  Value* value = nullptr;

  /// Its elements, if it is a constant that varies only along the last axis.
  std::optional<Columns> per_column(size_t columns) const {
    if (literal) return Columns(columns, *literal);
    if (value->constant() == nullptr || value->dim(-1) != value->constant()->count()) return std::nullopt;
    Columns elements = elements_of(value);
    return elements.size() == columns ? elements : Columns(columns, elements.at(0));
  }
};

/// A product with its epilogue taken apart, so that it can grow.
class Product {
 public:
  /// The product that gives `value`, perhaps through a Reshape of its rows, and is used for nothing else.
  static std::optional<Product> behind(const Value* value) {
    const bool reshaped = value->made_by<ops::Reshape>() != nullptr;
    const Value* source = reshaped ? value->producer->inputs[0] : value;
    const auto* op = source->producer != nullptr ? ops::as_product(*source->producer->op) : nullptr;
    if (op == nullptr) return std::nullopt;
    if (reshaped) {
      if (!op->is_row_wise() || sole_user(source) == nullptr) return std::nullopt;
      if (value->rank() == 0 || value->dim(-1) != source->dim(-1)) return std::nullopt;
    }
    return Product(*source->producer, op->epilogue, value->shape());
  }

  bool add_activation(ops::Activation activation, float slope = 0) {
    if (epilogue_ != ops::Epilogue()) return false;
    epilogue_.activation = activation;
    epilogue_.slope = slope;
    return true;
  }

  bool add_unary(Fn fn) {
    if (fn == Fn::Neg) return add_scale({-1.0F}, false);
    const auto* found =
        std::ranges::find(ops::kPlainActivations, fn, &std::pair<ops::Activation, Fn>::second);
    return found != std::end(ops::kPlainActivations) && add_activation(found->first);
  }

  bool add_binary(Fn fn, const OtherSide& other, bool other_is_first) {
    switch (fn) {
      case Fn::Add:
        return add_bias(other, 1) || add_tensor(other, false);
      case Fn::Sub:
        return other_is_first ? add_unary(Fn::Neg) && add_bias(other, 1) : add_bias(other, -1);
      case Fn::Mul:
        return add_scale(other, false) || add_tensor(other, true);
      case Fn::Div:
        return !other_is_first && add_scale(other, true);
      case Fn::Max:
      case Fn::Min:
        return other.literal && add_limit(*other.literal, fn == Fn::Max);
      default:
        return false;
    }
  }

  Value* build(Builder& b) const {
    Values inputs = operands_;
    const auto in_new_rows = [&](Value* value) {
      Dims shape = shape_;
      shape.back() = value->dim(-1);
      return ops::reshape(b, value, shape);
    };
    const auto op = ops::as_product(*node_->op)->clone();
    op->epilogue = epilogue_;
    if (op->is_row_wise()) inputs[0] = in_new_rows(inputs[0]);
    for (const Columns* each : {&scale_, &bias_})
      inputs.push_back(b.constant(Tensor::of({std::ssize(*each)}, *each)));
    if (epilogue_.has_gate) inputs.push_back(in_new_rows(gate_));
    if (epilogue_.has_residual) inputs.push_back(in_new_rows(residual_));
    return b.add_all(op, inputs)[0];
  }

 private:
  Product(const Node& node, const ops::Epilogue& epilogue, Dims shape)
      : node_(&node), epilogue_(epilogue), shape_(std::move(shape)) {
    const auto own = node.inputs.end() - static_cast<ptrdiff_t>(epilogue.operand_count());
    operands_.assign(node.inputs.begin(), own);
    scale_ = elements_of(own[0]);
    bias_ = elements_of(own[1]);
    if (epilogue.has_gate) gate_ = own[2];
    if (epilogue.has_residual) residual_ = node.inputs.back();
  }

  bool add_bias(const OtherSide& other, float sign) {
    if (epilogue_ != ops::Epilogue{.has_residual = epilogue_.has_residual}) return false;
    const std::optional<Columns> added = other.per_column(bias_.size());
    if (!added) return false;
    const bool is_first_addend =
        !epilogue_.has_residual && std::ranges::count(bias_, 0.0F) == std::ssize(bias_);
    if (!is_first_addend && !may_take_shortcuts(*node_)) return false;
    for (size_t i = 0; i < bias_.size(); ++i) bias_[i] += sign * (*added)[i];
    return true;
  }

  bool add_scale(const OtherSide& other, bool divides) {
    if (epilogue_ != ops::Epilogue()) return false;
    std::optional<Columns> factors = other.per_column(scale_.size());
    if (!factors) return false;
    if (!std::ranges::all_of(*factors, is_power_of_two) && !may_take_shortcuts(*node_)) return false;
    // The scale goes into the weights, which it must not push out of range.
    constexpr float kLargest = 0x1p40F;
    for (size_t i = 0; i < scale_.size(); ++i) {
      float& factor = (*factors)[i];
      if (divides) factor = 1 / factor;
      const float size = std::abs(scale_[i] * factor);
      if (!(size <= kLargest) || (size < 1 / kLargest && factor != 0 && scale_[i] != 0)) return false;
    }
    for (size_t i = 0; i < scale_.size(); ++i) {
      scale_[i] *= (*factors)[i];
      bias_[i] *= (*factors)[i];
    }
    return true;
  }

  bool add_limit(float limit, bool is_lower) {
    if (std::isnan(limit)) return false;
    for (float* bound : {&epilogue_.clamp.low, &epilogue_.clamp.high}) {
      *bound = is_lower ? std::max(*bound, limit) : std::min(*bound, limit);
    }
    return true;
  }

  bool add_tensor(const OtherSide& other, bool is_gate) {
    if (other.literal || other.value->shape() != shape_) return false;
    if (epilogue_.has_residual || (is_gate && epilogue_.has_gate)) return false;
    // A product of values from outside a loop can leave it, unless it is tied to one from inside.
    if (operands_[0]->region != node_->parent && other.value->region == node_->parent) return false;
    if (epilogue_.clamp != ops::Range()) {
      if (epilogue_ != ops::Epilogue{.clamp = epilogue_.clamp}) return false;
      epilogue_ = {.activation = ops::Activation::Clamp, .bounds = epilogue_.clamp};
    }
    (is_gate ? epilogue_.has_gate : epilogue_.has_residual) = true;
    (is_gate ? gate_ : residual_) = other.value;
    return true;
  }

  const Node* node_;
  ops::Epilogue epilogue_;
  Dims shape_;
  Values operands_;
  Columns scale_;
  Columns bias_;
  Value* gate_ = nullptr;
  Value* residual_ = nullptr;
};

/// Whether the whole formula is a chain of steps from `start`, each of which the product takes in.
bool absorb(Product& product, const Node& node, const Formula& formula, const Value* start) {
  const auto is_start = [&](const Step& step) {
    return step.fn == Fn::Input && node.inputs[step.args[0]] == start;
  };
  int current = static_cast<int>(std::ranges::find_if(formula, is_start) - formula.begin());
  for (int index = 0; index < std::ssize(formula); ++index) {
    const Step& step = formula[index];
    if (step.dtype != DType::F32 || arity(step.fn) > 2) return false;
    if (arity(step.fn) == 0) continue;
    if (arity(step.fn) == 1 && (step.args[0] != current || !product.add_unary(step.fn))) return false;
    if (arity(step.fn) == 2) {
      const bool other_is_first = step.args[1] == current;
      const Step& other = formula[step.args[other_is_first ? 0 : 1]];
      if ((!other_is_first && step.args[0] != current) || arity(other.fn) != 0 || is_start(other))
        return false;
      const OtherSide operand = other.fn == Fn::Literal ? OtherSide{static_cast<float>(other.real)}
                                                        : OtherSide{std::nullopt, node.inputs[other.args[0]]};
      if (!product.add_binary(step.fn, operand, other_is_first)) return false;
    }
    current = index;
  }
  return current + 1 == std::ssize(formula);
}

Values fuse_map(Builder& b, const Node& node) {
  const auto* map = node.as<ops::Map>();
  if (map == nullptr) return {};
  // The latest product first: its result is the one that would still be in cache.
  Values candidates = node.inputs;
  std::ranges::stable_sort(candidates, std::greater(), [](const Value* value) {
    return value->producer != nullptr ? value->producer->order : 0;
  });
  for (const Value* input : candidates) {
    if (sole_user(input) != &node || input->shape() != node.output()->shape()) continue;
    std::optional<Product> product = Product::behind(input);
    if (product && absorb(*product, node, map->formula, input)) return {product->build(b)};
  }
  return {};
}

/// The literal, if `value` is fn(x, literal) and has one user.
std::optional<double> literal_applied(const Value* value, Fn fn, const Value* x) {
  const auto* map = value->made_by<ops::Map>();
  if (map == nullptr || map->formula.size() != 3 || value->users.size() != 1) return std::nullopt;
  const Step& last = map->formula.back();
  if (last.fn != fn || map->formula[last.args[1]].fn != Fn::Literal) return std::nullopt;
  const Step& first = map->formula[last.args[0]];
  if (first.fn != Fn::Input || value->producer->inputs[first.args[0]] != x) return std::nullopt;
  return map->formula[last.args[1]].real;
}

/// x < 0 ? x * slope : x
Values fuse_leaky(Builder& b, const Node& node) {
  const auto* map = node.as<ops::Map>();
  if (map == nullptr || map->formula.back().fn != Fn::Select) return {};
  Values choices;
  for (const int arg : map->formula.back().args) {
    if (map->formula[arg].fn != Fn::Input) return {};
    choices.push_back(node.inputs[map->formula[arg].args[0]]);
  }
  const Value* x = choices[2];
  const std::optional<double> slope = literal_applied(choices[1], Fn::Mul, x);
  if (!slope || literal_applied(choices[0], Fn::Less, x) != 0.0) return {};
  if (x->users.size() != 3 || x->region != node.parent) return {};
  std::optional<Product> product = Product::behind(x);
  if (!product || !product->add_activation(ops::Activation::Leaky, static_cast<float>(*slope))) return {};
  return {product->build(b)};
}

}  // namespace

void fuse_epilogues(Rewriter& rewriter) {
  rewriter.apply({{"fuse epilogue", fuse_map}, {"fuse leaky activation", fuse_leaky}});
}

}  // namespace unbent::passes
