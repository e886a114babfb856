#include "base/formula.h"

#include "base/check.h"

namespace unbent {

std::string_view name_of(Fn fn) {
  static constexpr auto kNames =
      std::to_array<std::string_view>({"input",       "literal",    "cast",   "cast_unsaturated",
                                       "bitcast",     "neg",        "abs",    "sign",
                                       "floor",       "ceil",       "round",  "sqrt",
                                       "exp",         "log",        "erf",    "tanh",
                                       "sigmoid",     "softplus",   "gelu",   "gelu_tanh",
                                       "silu",        "hard_swish", "sin",    "cos",
                                       "tan",         "asin",       "acos",   "atan",
                                       "sinh",        "cosh",       "asinh",  "acosh",
                                       "atanh",       "not",        "is_nan", "add",
                                       "sub",         "mul",        "div",    "mod",
                                       "rem",         "pow",        "min",    "max",
                                       "and",         "or",         "xor",    "shift_left",
                                       "shift_right", "equal",      "less",   "less_equal",
                                       "select"});
  static_assert(kNames.size() == static_cast<size_t>(Fn::Select) + 1);
  return kNames[static_cast<size_t>(fn)];
}

std::string to_string(const Formula& formula) {
  std::vector<std::string> names;
  std::string text;
  for (const Step& step : formula) {
    if (step.fn == Fn::Input) {
      names.push_back(fmt::format("x{}", step.args[0]));
    } else if (step.fn == Fn::Literal) {
      const std::string value = step.dtype == DType::F32 ? fmt::format("{}", static_cast<float>(step.real))
                                : is_float(step.dtype)   ? fmt::format("{}", step.real)
                                                         : std::to_string(step.integer);
      names.push_back(step.dtype == DType::F32 ? value : fmt::format("{}:{}", value, step.dtype));
    } else {
      names.push_back(fmt::format("t{}", names.size()));
      text += fmt::format("{} = {}", names.back(), name_of(step.fn));
      if (step.fn <= Fn::Bitcast) text += fmt::format("<{}>", step.dtype);
      for (int i = 0; i < arity(step.fn); ++i) text += (i == 0 ? "(" : ", ") + names[step.args[i]];
      text += "); ";
    }
  }
  return names.empty() ? text : text + names.back();
}

}  // namespace unbent
