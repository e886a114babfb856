#include "kernels/cpu/map/program.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/elements.h"
#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/map/quantisation.h"

namespace unbent::kernels {
namespace {

/// The dtype to compute in when `dtype` has no loop for some function.
std::optional<DType> wider(DType dtype) {
  if (dtype == DType::F64 || dtype == DType::I64 || dtype == DType::U64) return std::nullopt;
  if (dtype == DType::F32) return DType::F64;
  if (is_float(dtype)) return DType::F32;
  return size_of(dtype) == 4 ? DType::I64 : DType::I32;
}

bool gives_bool(Fn fn) { return fn == Fn::IsNan || fn == Fn::Equal || fn == Fn::Less || fn == Fn::LessEqual; }

/// Rewrites a formula into one in which each step has a loop, if it can.
class Legaliser {
 public:
  explicit Legaliser(const Formula& formula) {
    std::vector<int> places;
    for (Step step : formula) {
      for (int i = 0; i < arity(step.fn); ++i) step.args[i] = places[step.args[i]];
      places.push_back(add(step));
    }
    // The last step writes the output, so it must do some work.
    const int result = places.back();
    if (result + 1 != std::ssize(steps_) || arity(steps_.back().fn) == 0) {
      append({Fn::Bitcast, steps_[result].dtype, {result}});
    }
  }

  const Formula& steps() const { return steps_; }

 private:
  int append(const Step& step) {
    steps_.push_back(step);
    return static_cast<int>(steps_.size()) - 1;
  }

  int cast(int value, DType dtype) {
    const DType from = steps_[value].dtype;
    if (from == dtype) return value;
    // Only float32 has quick loops to and from halves. It holds them, and every integer in float16's range.
    const bool by_float32 = from == DType::F16 || from == DType::BF16 ||
                            (dtype == DType::F16 && !is_float(from) && from != DType::U64);
    return append({Fn::Cast, dtype, {by_float32 && dtype != DType::F32 ? cast(value, DType::F32) : value}});
  }

  int add(Step step) {
    if (arity(step.fn) == 0) return append(step);
    if (step.fn == Fn::Cast || (step.fn == Fn::CastUnsaturated && size_of(step.dtype) > 1)) {
      return cast(step.args[0], step.dtype);
    }
    const DType from = steps_[step.args[arity(step.fn) - 1]].dtype;
    if (step.fn == Fn::Pow && is_native(from)) {
      if (const auto product = small_power(step)) return *product;
    }
    if (const Step operand = steps_[step.args[0]];
        step.fn == Fn::Tanh && operand.fn == Fn::Softplus && from == DType::F32) {
      return tanh_of_softplus(operand.args[0]);
    }
    const auto wide = wider(from);
    if (find_loop(step.fn, from, step.dtype) != nullptr || !wide || step.fn == Fn::CastUnsaturated)
      return append(step);
    const DType result = step.dtype;
    for (int i = 0; i < arity(step.fn); ++i) step.args[i] = cast(step.args[i], *wide);
    if (!gives_bool(step.fn)) step.dtype = *wide;
    return cast(add(step), result);
  }

  /// The gate of Mish, with one exponential: n / (n + 2), where n = e^x (e^x + 2).
  int tanh_of_softplus(int x) {
    const auto apply = [&](Fn fn, int a, int b = 0) { return add({fn, DType::F32, {a, b}}); };
    const int two = append({Fn::Literal, DType::F32, {}, 2.0});
    const int e = apply(Fn::Exp, apply(Fn::Min, x, append({Fn::Literal, DType::F32, {}, 20.0})));
    const int n = apply(Fn::Mul, e, apply(Fn::Add, e, two));
    return apply(Fn::Div, n, apply(Fn::Add, n, two));
  }

  std::optional<int> small_power(const Step& step) {
    const Step literal = steps_[step.args[1]];
    if (literal.fn != Fn::Literal) return std::nullopt;
    const double exponent = is_float(literal.dtype) ? literal.real : static_cast<double>(literal.integer);
    const int x = step.args[0];
    const auto times = [&](int a, int b) { return append({Fn::Mul, step.dtype, {a, b}}); };
    if (exponent == 1) return x;
    if (exponent == 2) return times(x, x);
    if (exponent == 3) return times(times(x, x), x);
    if (exponent == 4) return times(times(times(x, x), x), x);
    if (exponent == -1 && is_float(step.dtype))
      return append({Fn::Div, step.dtype, {append({Fn::Literal, step.dtype, {}, 1.0}), x}});
    return std::nullopt;
  }

  Formula steps_;
};

/// A clamp, and a product that is added, each become one step of three operands where that has a loop.
void join_pairs(Formula& steps, std::map<size_t, JoinedStep>& joined) {
  const auto is_bound = [&](const Step& step, Fn fn) {
    return step.fn == fn && steps[step.args[1]].fn == Fn::Literal && !std::isnan(steps[step.args[1]].real);
  };
  for (size_t i = steps.size(); i-- > 0;) {
    const Step second = steps[i];
    if (joined.contains(i) || arity(second.fn) != 2) continue;
    const int side = second.fn == Fn::Add && steps[second.args[0]].fn != Fn::Mul ? 1 : 0;
    const Step first = steps[second.args[side]];
    if (joined.contains(second.args[side])) continue;
    const StepLoop loop = second.fn == Fn::Add && first.fn == Fn::Mul ? multiply_add_loop(second.dtype)
                          : is_bound(second, Fn::Min) && is_bound(first, Fn::Max) ? clamp_loop(second.dtype)
                                                                                  : nullptr;
    if (loop == nullptr) continue;
    joined[i] = {loop};
    steps[i] = {Fn::Select, second.dtype, {first.args[0], first.args[1], second.args[1 - side]}};
  }
}

/// For each step, the last one that reads it, or -1 if the result does not depend on it.
std::vector<int> last_readers(const Formula& steps) {
  const int count = static_cast<int>(steps.size());
  std::vector<int> readers(count, -1);
  readers.back() = count;
  for (int i = count - 1; i >= 0; --i) {
    for (int arg = 0; readers[i] >= 0 && arg < arity(steps[i].fn); ++arg) {
      readers[steps[i].args[arg]] = std::max(readers[steps[i].args[arg]], i);
    }
  }
  return readers;
}

/// The column of each step that is needed, literals apart. A temporary is reused once its last reader
/// is done, and never by that reader, whose operand may be uniform or narrower than its result.
std::vector<size_t> assign_columns(const Formula& steps, const std::vector<int>& readers, size_t inputs) {
  std::vector<size_t> columns(steps.size(), inputs);
  std::vector<int> busy_until;
  for (int i = 0; i + 1 < std::ssize(steps); ++i) {
    if (steps[i].fn == Fn::Input) columns[i] = steps[i].args[0];
    if (readers[i] < 0 || arity(steps[i].fn) == 0) continue;
    auto free = std::find_if(busy_until.begin(), busy_until.end(), [i](int reader) { return reader < i; });
    if (free == busy_until.end()) free = busy_until.insert(free, 0);
    *free = readers[i];
    columns[i] = inputs + 1 + (free - busy_until.begin());
  }
  return columns;
}

std::array<uint64_t, kUniformCopies> copies_of(const Step& literal) {
  std::array<uint64_t, kUniformCopies> copies{};
  if (is_float(literal.dtype)) {
    store(literal.dtype, std::vector<double>(kUniformCopies, literal.real), copies.data(), false);
  } else {
    store(literal.dtype, std::vector<int64_t>(kUniformCopies, literal.integer), copies.data());
  }
  return copies;
}

int64_t cost_of(const Step& step) {
  const bool transcendental = (step.fn >= Fn::Exp && step.fn <= Fn::Atanh) || step.fn == Fn::Pow;
  if (step.dtype == DType::F32) return transcendental ? 12 : 2;
  return transcendental ? 256 : static_cast<int64_t>(size_of(step.dtype));
}

}  // namespace

StepLoop find_loop(Fn fn, DType from, DType to) {
  if (const StepLoop loop = vector_loop(fn, from, to)) return loop;
  if (fn == Fn::Cast) return cast_loop(from, to);
  const StepLoop loop = simple_loop(fn, from);
  return loop != nullptr ? loop : plain_loop(fn, from);
}

std::optional<MapProgram> MapProgram::compile(const Formula& formula, std::span<const DType> inputs) {
  if (std::any_of(formula.begin(), formula.end(),
                  [](const Step& step) { return step.dtype == DType::String; })) {
    return std::nullopt;
  }
  Formula steps = Legaliser(formula).steps();
  std::map<size_t, JoinedStep> joined = join_quantisation(steps);
  join_pairs(steps, joined);
  const std::vector<int> readers = last_readers(steps);
  std::vector<size_t> columns = assign_columns(steps, readers, inputs.size());

  MapProgram program;
  for (const DType dtype : inputs) program.element_sizes.push_back(static_cast<int64_t>(size_of(dtype)));
  program.element_sizes.push_back(static_cast<int64_t>(size_of(steps.back().dtype)));
  for (const int64_t size : program.element_sizes) program.cost += size;
  program.first_literal = *std::max_element(columns.begin(), columns.end()) + 1;
  int64_t widest = *std::max_element(program.element_sizes.begin(), program.element_sizes.end());
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    if (readers[i] < 0 || step.fn == Fn::Input) continue;
    if (step.fn == Fn::Literal) {
      columns[i] = program.first_literal + program.literals.size();
      program.literals.push_back(copies_of(step));
      continue;
    }
    const auto column = [&](int arg) {
      return static_cast<uint8_t>(columns[step.args[arg < arity(step.fn) ? arg : 0]]);
    };
    const DType from = steps[step.args[arity(step.fn) - 1]].dtype;
    const StepLoop loop = joined[i].loop != nullptr ? joined[i].loop : find_loop(step.fn, from, step.dtype);
    if (loop == nullptr) return std::nullopt;
    program.steps.push_back({loop,
                             {column(0), column(1), column(2)},
                             static_cast<uint8_t>(columns[i]),
                             step.fn,
                             from,
                             step.dtype,
                             joined[i].quantisation});
    widest = std::max(widest, static_cast<int64_t>(size_of(step.dtype)));
    program.cost += cost_of(step);
  }

  // The gap keeps buffers from lying a multiple of 4 KB apart, which would stall loads behind stores.
  constexpr int64_t kGap = 64;
  constexpr int64_t kBlockBytes = 4096;
  const int64_t room = kWorkspaceBytes / static_cast<int64_t>(program.first_literal) - kGap;
  program.block = std::min(kBlockBytes / std::min<int64_t>(widest, sizeof(float)),
                           room / widest / kUniformCopies * kUniformCopies);
  program.buffer_bytes = program.block * widest + kGap;
  if (program.block <= 0 || program.first_literal + program.literals.size() > kMostColumns)
    return std::nullopt;
  return program;
}

}  // namespace unbent::kernels
