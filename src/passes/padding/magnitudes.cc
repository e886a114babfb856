#include "passes/padding/magnitudes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/elements.h"
#include "base/platform/mapped_file.h"
#include "ops/linear.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/norms.h"
#include "ops/strided.h"

namespace unbent::passes::padding {
namespace {

constexpr double kAnything = std::numeric_limits<double>::infinity();

double capped(double bound) { return bound <= Magnitudes::kLargest ? bound : kAnything; }

double largest_integer(DType dtype) { return std::ldexp(1.0, bits_of(dtype)); }

double count_of(const Dim& size) { return static_cast<double>(size.bounds().high); }

/// As integers, the magnitudes of floats keep their order and NaN is above all.
template <class Bits>
double largest_float(const Tensor& tensor) {
  const std::span<const std::byte> bytes = extent_of(tensor);
  Bits largest = 0;
  for (size_t i = 0; i < bytes.size() / sizeof(Bits); ++i) {
    Bits bits;
    std::memcpy(&bits, bytes.data() + i * sizeof(Bits), sizeof(Bits));
    largest = std::max<Bits>(largest, bits & std::numeric_limits<Bits>::max());
  }
  double value = 0;
  load(tensor.dtype(), &largest, 1, std::span(&value, 1));
  return value;
}

double largest_in(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::F32) return largest_float<int32_t>(tensor);
  if (dtype == DType::F16 || dtype == DType::BF16) return largest_float<int16_t>(tensor);
  if (!is_float(dtype) && size_of(dtype) == 1) return largest_integer(dtype);
  double largest = 0;
  for (const double element : to_reals(ops::without_repeats(tensor)))
    largest = std::max(largest, capped(std::abs(element)));
  return largest;
}

/// What a bound becomes in a dtype, which may overflow.
double held_in(DType dtype, double bound) {
  if (is_float(dtype)) return capped(round_to(dtype, 1.01 * capped(bound), false));
  return is_signed_integer(dtype) && bound < largest_integer(dtype) / 2 ? bound : largest_integer(dtype);
}

double limit_of(const ops::Range& range) {
  return std::max(std::max<double>(range.low, 0), -std::min<double>(range.high, 0));
}

double of_product(const Node& node, KnownMagnitude known) {
  const ops::FusedProduct& op = *ops::as_product(*node.op);
  const ops::Epilogue& epilogue = op.epilogue;
  const auto operand = [&](size_t input) { return known(node.inputs[input]); };
  double terms = 0;
  if (op.may_have_parts()) {
    for (Value* part : op.weights(node.inputs)) terms = std::max(terms, capped(operand(0) * known(part)));
  } else if (std::holds_alternative<ops::IntegerWeights>(op.format)) {
    terms = 256 * 256 * operand(ops::IntegerWeights::kFactors);
  } else if (std::holds_alternative<ops::WeightOnly>(op.format)) {
    terms = operand(0) * (256 + operand(ops::WeightOnly::kZeros)) * operand(ops::WeightOnly::kScales);
  } else {
    return kAnything;
  }
  if (const auto* conv = node.as<ops::FusedConv>()) {
    for (const int64_t size : conv->window.size) terms *= static_cast<double>(size);
  }
  size_t next = node.inputs.size() - epilogue.operand_count();
  double bound = capped(count_of(node.inputs[0]->dim(-1)) * terms) * operand(next) + operand(next + 1);
  next += 2;
  bound = capped(bound * (1 + std::abs(epilogue.slope)) + 1 + limit_of(epilogue.bounds));
  if (epilogue.has_gate) bound *= operand(next++);
  if (epilogue.has_residual) bound += operand(next);
  return epilogue.conversion ? kAnything : bound + limit_of(epilogue.clamp);
}

double of_norm(const Node& node, KnownMagnitude known) {
  const ops::Norm& op = *node.as<ops::Norm>();
  if (known(node.inputs[0]) == kAnything || !(op.epsilon > 0)) return kAnything;
  double count = 1;
  for (const int axis : op.axes) count *= count_of(node.output()->dim(axis));
  return std::sqrt(count) * known(node.inputs[1]) + known(node.inputs[2]);
}

}  // namespace

double magnitude_of(const Tensor& constant) { return capped(largest_in(constant)); }

double magnitude_of_step(const Formula& formula, const Step& step, double a, double b, double c) {
  const Step& second = formula[step.args[1]];
  const double literal = second.fn == Fn::Literal ? second.real : 0;
  switch (step.fn) {
    case Fn::Cast:
    case Fn::Neg:
    case Fn::Abs:
    case Fn::Gelu:
    case Fn::GeluTanh:
    case Fn::Silu:
    case Fn::HardSwish:
      return a;
    case Fn::Floor:
    case Fn::Ceil:
    case Fn::Round:
    case Fn::Softplus:
      return a + 1;
    case Fn::Sign:
    case Fn::Erf:
    case Fn::Tanh:
    case Fn::Sigmoid:
    case Fn::Sin:
    case Fn::Cos:
      return a < kAnything ? 1 : a;
    case Fn::Exp:
      return std::exp(a);
    case Fn::Add:
    case Fn::Sub:
      return a + b;
    case Fn::Mul:
      return a * b;
    case Fn::Div:
      return a / std::abs(literal);
    case Fn::Pow:
      return literal >= 1 && literal == std::floor(literal) ? std::pow(a, literal) : kAnything;
    case Fn::Min:
    case Fn::Max:
      return std::max(a, b);
    case Fn::Select:
      return std::max(b, c);
    default:
      return kAnything;
  }
}

double Magnitudes::of(Value* value) {
  // In order, since a recursion would be as deep as the model.
  for (const auto& [node, role] : std::span(trunk_.nodes).subspan(reached_)) {
    if (!trunk_.values.contains(value) || known_.contains(value)) break;
    ++reached_;
    const bool is_checked =
        node->as<ops::Attention>() == nullptr || std::holds_alternative<Trunk::Attends>(role);
    const bool is_plain = is_checked && node->outputs.size() == 1 && node->regions.empty();
    for (const Value* output : node->outputs)
      known_[output] = held_in(output->dtype(), is_plain ? of_result(*node) : kAnything);
  }
  return known(value);
}

double Magnitudes::known(Value* value) {
  const auto [entry, is_new] = known_.try_emplace(value, kAnything);
  if (!is_new || value->is_sequence() || value->dtype() == DType::String) return entry->second;
  if (value->constant() != nullptr) return entry->second = magnitude_of(*value->constant());
  if (!is_float(value->dtype()) && size_of(value->dtype()) <= 2)
    return entry->second = largest_integer(value->dtype());
  assumed_.push_back(value);
  return entry->second = kAssumed;
}

double Magnitudes::of_step(const Node& map, int last) {
  for (Value* input : map.inputs) {
    if (trunk_.values.contains(input)) of(input);
  }
  return of_steps(map, last);
}

double Magnitudes::of_steps(const Node& map, int last) {
  const Formula& formula = map.as<ops::Map>()->formula;
  std::vector<double> bounds(formula.size());
  for (int i = 0; i <= last; ++i) {
    const Step& step = formula[i];
    const auto [a, b, c] = step.args;
    bounds[i] = step.fn == Fn::Input ? known(map.inputs[a])
                : step.fn == Fn::Literal
                    ? capped(std::abs(is_float(step.dtype) ? step.real : static_cast<double>(step.integer)))
                    : held_in(step.dtype, magnitude_of_step(formula, step, bounds[a], bounds[b], bounds[c]));
  }
  return bounds[last];
}

double Magnitudes::of_result(const Node& node) {
  if (const auto* map = node.as<ops::Map>()) return of_steps(node, static_cast<int>(map->formula.size()) - 1);
  if (node.as<ops::Attention>() != nullptr)
    return of_scores(node) < kAnything ? known(node.inputs[2]) : kAnything;
  return magnitude_of_result(node, [this](Value* input) { return known(input); });
}

double Magnitudes::of_scores(const Node& attention, bool closely) {
  return magnitude_of_scores(attention, [this](Value* input) { return known(input); }, closely);
}

double magnitude_of_result(const Node& node, KnownMagnitude known) {
  const Values& inputs = node.inputs;
  if (ops::as_product(*node.op) != nullptr) return of_product(node, known);
  if (node.as<ops::Norm>() != nullptr) return of_norm(node, known);
  if (node.as<ops::MatMul>() != nullptr)
    return count_of(inputs[0]->dim(-1)) * known(inputs[0]) * known(inputs[1]);
  if (node.as<ops::Rotary>() != nullptr) return known(inputs[0]) * (1 + known(inputs[1]) + known(inputs[2]));
  std::optional<double> moved;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (node.op->moves(i)) moved = std::max(moved.value_or(0), known(inputs[i]));
  }
  return moved.value_or(kAnything);
}

double magnitude_of_scores(const Node& attention, KnownMagnitude known, bool closely) {
  const ops::Attention& op = *attention.as<ops::Attention>();
  const Values& inputs = attention.inputs;
  double lengths = 1;
  for (Value* operand : {inputs[0], inputs[1]}) {
    const double length = std::sqrt(count_of(operand->dim(-1))) * known(operand);
    if (length == kAnything || (op.least_norm && !(*op.least_norm > 0))) return kAnything;
    if (!op.least_norm) lengths *= closely ? std::min(length, head_length(operand).value_or(length)) : length;
  }
  const double bound = capped(lengths * known(inputs[3]));
  return op.soft_cap && bound < kAnything ? *op.soft_cap : bound;
}

}  // namespace unbent::passes::padding
