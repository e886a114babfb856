#include "kernels/cpu/map/quantisation.h"

#include <optional>

namespace unbent::kernels {
namespace {

bool is_byte(DType dtype) { return dtype == DType::U8 || dtype == DType::I8; }

/// If step `at` is fn(x, literal) in float32, moves `at` on to x and gives the literal.
std::optional<float> peel(const Formula& steps, int& at, Fn fn) {
  const Step& step = steps[at];
  if (step.fn != fn || step.dtype != DType::F32 || steps[step.args[1]].fn != Fn::Literal) return std::nullopt;
  at = step.args[0];
  return static_cast<float>(steps[step.args[1]].real);
}

/// Both give the operand of the run that ends at `at`, and fill in their half of `q`.
std::optional<int> quantised(const Formula& steps, int at, Quantisation& q) {
  if (steps[at].fn != Fn::Cast || !is_byte(steps[at].dtype)) return std::nullopt;
  q.lowest = steps[at].dtype == DType::I8 ? INT8_MIN : 0;
  at = steps[at].args[0];
  // Adding zero turns -0 into 0, as the cast would.
  q.added = peel(steps, at, Fn::Add).value_or(0) + 0.0F;
  if (steps[at].fn != Fn::Round || steps[at].dtype != DType::F32) return std::nullopt;
  if (!Quantisation::can_add(q.added)) return std::nullopt;
  at = steps[at].args[0];
  q.divisor = peel(steps, at, Fn::Div).value_or(1);
  return at;
}

std::optional<int> dequantised(const Formula& steps, int at, Quantisation& q) {
  const std::optional<float> factor = peel(steps, at, Fn::Mul);
  q.subtracted = peel(steps, at, Fn::Sub).value_or(0);
  const Step& cast = steps[at];
  if (!factor || cast.fn != Fn::Cast || !is_byte(steps[cast.args[0]].dtype)) return std::nullopt;
  q.factor = *factor;
  return cast.args[0];
}

/// The operands of cast(round(x / divisor) + added), to bytes from float32.
std::optional<std::array<int, 3>> quantised_by_operands(const Formula& steps, const Step& cast) {
  if (cast.fn != Fn::Cast || !is_byte(cast.dtype)) return std::nullopt;
  const Step& sum = steps[cast.args[0]];
  if (sum.fn != Fn::Add || sum.dtype != DType::F32 || steps[sum.args[0]].fn != Fn::Round) return std::nullopt;
  const Step& ratio = steps[steps[sum.args[0]].args[0]];
  if (ratio.fn != Fn::Div) return std::nullopt;
  return std::array{ratio.args[0], ratio.args[1], sum.args[1]};
}

/// A sum whose second term is an input's bytes, dequantised, becomes one of those bytes and the first term.
std::optional<JoinedStep> join_sum_with_codes(const Formula& steps, Step& sum) {
  if (sum.fn != Fn::Add || sum.dtype != DType::F32) return std::nullopt;
  Quantisation q;
  const std::optional<int> codes = dequantised(steps, sum.args[1], q);
  const StepLoop loop =
      codes && steps[*codes].fn == Fn::Input ? dequantising_sum_loop(steps[*codes].dtype) : nullptr;
  if (loop == nullptr) return std::nullopt;
  sum.args = {*codes, sum.args[0]};
  return JoinedStep{loop, q};
}

}  // namespace

std::map<size_t, JoinedStep> join_quantisation(Formula& steps) {
  std::map<size_t, JoinedStep> joined;
  // Backwards, so that the steps of a run are still as they were.
  for (int i = static_cast<int>(steps.size()); i-- > 0;) {
    if (const std::optional<JoinedStep> sum = join_sum_with_codes(steps, steps[i])) {
      joined[i] = *sum;
      continue;
    }
    Quantisation q;
    const std::optional<int> codes = dequantised(steps, i, q);
    std::optional<int> operand = quantised(steps, codes.value_or(i), q);
    if (!operand) operand = codes;
    const StepLoop loop =
        operand ? quantisation_loop(steps[*operand].dtype, steps[i].dtype, q.divisor != 1) : nullptr;
    if (loop == nullptr && operand) continue;
    // With a literal zero point, the division is all that was left out.
    const bool divides_first = operand && steps[*operand].fn == Fn::Div;
    if (const auto operands =
            !operand || divides_first ? quantised_by_operands(steps, steps[i]) : std::nullopt) {
      if (quantising_loop() == nullptr) continue;
      joined[i] = {quantising_loop(), {.lowest = steps[i].dtype == DType::I8 ? float{INT8_MIN} : 0}};
      steps[i] = {Fn::Select, steps[i].dtype, *operands};
    } else if (operand) {
      joined[i] = {loop, q};
      steps[i] = {Fn::Cast, steps[i].dtype, {*operand}};
    }
  }
  return joined;
}

}  // namespace unbent::kernels
