#include "passes/padding/gate.h"

#include <algorithm>

#include "ops/map.h"

namespace unbent::passes::padding {
namespace {

/// A truth is one of these, or a Bool step.
constexpr int kAlways = -1;
constexpr int kNever = -2;

/// Adds to a formula the steps that tell where each of its own depends on the rows.
class Dependence {
 public:
  Dependence(const Formula& formula, std::span<const Operand> operands) : steps(formula) {
    for (const Step& step : formula) {
      Trait own{.depends = kNever};
      if (step.fn == Fn::Input) {
        const Operand operand = operands[step.args[0]];
        own = {operand == Operand::Rows ? kAlways : kNever,
               operand == Operand::Mask || operand == Operand::Early, operand == Operand::Mask};
      }
      for (const int arg : std::span(step.args).first(arity(step.fn))) {
        own.is_early &= traits_[arg].is_early;
        own.has_mask |= traits_[arg].has_mask;
      }
      if (arity(step.fn) > 0) own.depends = depends(step);
      traits_.push_back(own);
    }
  }

  int of_result() const { return traits_.back().depends; }

  Formula steps;
  std::vector<int> zeroed;

 private:
  struct Trait {
    int depends;
    bool is_early = true;
    bool has_mask = false;
  };

  bool is_mask(int step) const { return traits_[step].is_early && traits_[step].has_mask; }

  int add(Step step) {
    steps.push_back(step);
    return static_cast<int>(steps.size()) - 1;
  }
  int logic(Fn fn, int a, int b = 0) { return add({.fn = fn, .dtype = DType::Bool, .args = {a, b}}); }
  int only_if(int condition, int truth) {
    return truth == kNever ? kNever : truth == kAlways ? condition : logic(Fn::And, condition, truth);
  }
  int either(int a, int b) {
    if (a == kAlways || b == kAlways) return kAlways;
    return a == kNever ? b : b == kNever ? a : logic(Fn::Or, a, b);
  }

  int depends(const Step& step) {
    const auto of = [&](int arg) { return traits_[step.args[arg]].depends; };
    if (step.fn == Fn::Select && is_mask(step.args[0]))
      return either(only_if(step.args[0], of(1)), only_if(logic(Fn::Not, step.args[0]), of(2)));
    for (int kept = 0; step.fn == Fn::Mul && kept < 2; ++kept) {
      const int factor = step.args[1 - kept];
      if (of(kept) == kNever || !is_mask(factor)) continue;
      zeroed.push_back(step.args[kept]);
      const int zero = add({.fn = Fn::Literal, .dtype = step.dtype});
      return only_if(logic(Fn::Not, logic(Fn::Equal, factor, zero)), of(kept));
    }
    int any = kNever;
    for (int arg = 0; arg < arity(step.fn); ++arg) any = either(any, of(arg));
    return any;
  }

  std::vector<Trait> traits_;
};

}  // namespace

std::optional<Gate> find_gate(const Node& map, std::span<const Operand> operands) {
  const Dependence dependence(map.as<ops::Map>()->formula, operands);
  const int last = dependence.of_result();
  if (last < 0) return std::nullopt;
  std::vector<bool> needed(last + 1);
  needed[last] = true;
  for (int i = last; i >= 0; --i) {
    const Step& step = dependence.steps[i];
    for (int arg = 0; needed[i] && arg < arity(step.fn); ++arg) needed[step.args[arg]] = true;
  }
  Gate gate{.zeroed = dependence.zeroed};
  std::vector<int> places(last + 1);
  for (int i = 0; i <= last; ++i) {
    if (!needed[i]) continue;
    Step step = dependence.steps[i];
    for (int& arg : std::span(step.args).first(arity(step.fn))) arg = places[arg];
    if (step.fn == Fn::Input) {
      gate.operands.push_back(map.inputs[step.args[0]]);
      step.args[0] = static_cast<int>(gate.operands.size()) - 1;
    }
    places[i] = static_cast<int>(gate.open.size());
    gate.open.push_back(step);
  }
  return gate;
}

}  // namespace unbent::passes::padding
