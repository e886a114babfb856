#include "passes/term.h"

#include "ops/map.h"

namespace unbent::passes {

Term::Term(Value* value) : value_(value) {
  const auto* map = value->made_by<ops::Map>();
  if (map == nullptr || map->formula.back().fn == Fn::Input) return;
  map_ = value->producer;
  index_ = static_cast<int>(map->formula.size()) - 1;
}

Term::Term(const Node* map, int index) : map_(map), index_(index) {
  if (step()->fn == Fn::Input) *this = Term(map->inputs[step()->args[0]]);
}

const Step* Term::step() const { return map_ != nullptr ? &map_->as<ops::Map>()->formula[index_] : nullptr; }

std::optional<double> Term::literal() const {
  return fn() == Fn::Literal && is_float(step()->dtype) ? std::optional(step()->real) : std::nullopt;
}

std::optional<std::pair<Term, double>> with_literal(const Term& term, Fn fn) {
  for (int side = 0; side < 2 && term.fn() == fn; ++side) {
    if (const std::optional<double> literal = term[side].literal())
      return std::pair(term[1 - side], *literal);
  }
  return std::nullopt;
}

}  // namespace unbent::passes
