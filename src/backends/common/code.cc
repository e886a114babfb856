#include "backends/common/code.h"

#include <algorithm>

namespace unbent {
namespace {

Opcode opcode_of(Dim::Kind kind) {
  switch (kind) {
    case Dim::Kind::Sum:
      return Opcode::Add;
    case Dim::Kind::Product:
      return Opcode::Multiply;
    case Dim::Kind::FloorDiv:
      return Opcode::FloorDiv;
    case Dim::Kind::Mod:
      return Opcode::Mod;
    case Dim::Kind::Min:
      return Opcode::Min;
    case Dim::Kind::Max:
      return Opcode::Max;
    case Dim::Kind::Less:
      return Opcode::Less;
    case Dim::Kind::Equal:
      return Opcode::Equal;
    default:
      return Opcode::Select;
  }
}

/// The `x` of `-1*x`.
const Dim* negated(const Dim& dim) {
  const std::span<const Dim> factors = dim.operands();
  return dim.kind() == Dim::Kind::Product && factors.size() == 2 && factors[0] == -1 ? &factors[1] : nullptr;
}

}  // namespace

int Code::emit(Opcode opcode, int a, int b, int c, int d) {
  program_.code[static_cast<size_t>(phase)].push_back({opcode, a, b, c, d, source});
  return here() - 1;
}

int Code::here() const { return static_cast<int>(program_.code[static_cast<size_t>(phase)].size()); }

void Code::land(int jump) { program_.code[static_cast<size_t>(phase)][jump].b = here(); }

int Code::new_register(int64_t first_value) {
  program_.scalars.push_back(first_value);
  return static_cast<int>(program_.scalars.size()) - 1;
}

int Code::bind(int symbol) { return (symbols_[symbol] = {new_register(), phase}).index; }

int Code::compute(const Dim& dim) {
  if (dim.kind() == Dim::Kind::Symbol) return symbols_.at(dim.symbol_id()).index;
  if (const auto found = computed_.find(dim.digest()); found != computed_.end()) return found->second;
  if (dim.is_constant()) return computed_[dim.digest()] = new_register(dim.value());

  // A sum adds its other terms first, and then subtracts the negated ones.
  std::vector<Dim> terms(dim.operands().begin(), dim.operands().end());
  const auto is_added = [&](const Dim& term) {
    return dim.kind() != Dim::Kind::Sum || negated(term) == nullptr;
  };
  const size_t added =
      std::max<size_t>(std::ranges::stable_partition(terms, is_added).begin() - terms.begin(), 1);
  std::vector<int> operands;
  operands.reserve(terms.size());
  for (size_t i = 0; i < terms.size(); ++i)
    operands.push_back(compute(i < added ? terms[i] : *negated(terms[i])));
  Phase earliest = Phase::Once;
  for (const int symbol : dim.symbols()) earliest = std::max(earliest, phase_of(symbol));
  if (earliest == phase) scope_.push_back(dim.digest());

  const Phase current = std::exchange(phase, earliest);
  const auto opcode = [&](size_t i) { return i < added ? opcode_of(dim.kind()) : Opcode::Subtract; };
  const int result = new_register();
  emit(opcode(1), result, operands[0], operands[1], operands.back());
  for (size_t i = 2; i < operands.size() && dim.kind() != Dim::Kind::Select; ++i)
    emit(opcode(i), result, result, operands[i]);
  phase = current;
  return computed_[dim.digest()] = result;
}

void Code::require(const Dim& condition, int failure) {
  if (!required_.emplace(phase, condition.digest()).second) return;
  required_in_order_.emplace_back(phase, condition.digest());
  if (condition.kind() == Dim::Kind::Min && condition.bounds().low >= 0) {
    for (const Dim& part : condition.operands()) require(part, failure);
    return;
  }
  const bool is_less = condition.kind() == Dim::Kind::Less;
  const Dim comparison = is_less ? condition : 1 - condition;
  if (comparison.kind() != Dim::Kind::Less) {
    emit(Opcode::Require, compute(condition), failure);
    return;
  }
  const int left = compute(comparison.operands()[0]);
  emit(is_less ? Opcode::RequireLess : Opcode::RequireNotLess, left, failure,
       compute(comparison.operands()[1]));
}

void Code::scoped(FunctionRef<void()> body) {
  const size_t outer = scope_.size();
  const size_t required = required_in_order_.size();
  body();
  for (; required_in_order_.size() > required; required_in_order_.pop_back())
    required_.erase(required_in_order_.back());
  for (; scope_.size() > outer; scope_.pop_back()) computed_.erase(scope_.back());
}

}  // namespace unbent
