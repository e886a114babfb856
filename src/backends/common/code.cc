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

  std::vector<int> operands;
  for (const Dim& operand : dim.operands()) operands.push_back(compute(operand));
  Phase earliest = Phase::Once;
  for (const int symbol : dim.symbols()) earliest = std::max(earliest, phase_of(symbol));
  if (earliest == phase) scope_.push_back(dim.digest());

  const Phase current = std::exchange(phase, earliest);
  const Opcode opcode = opcode_of(dim.kind());
  const int result = new_register();
  emit(opcode, result, operands[0], operands[1], operands.back());
  for (size_t i = 2; i < operands.size() && opcode != Opcode::Select; ++i)
    emit(opcode, result, result, operands[i]);
  phase = current;
  return computed_[dim.digest()] = result;
}

void Code::scoped(FunctionRef<void()> body) {
  const size_t outer = scope_.size();
  body();
  for (; scope_.size() > outer; scope_.pop_back()) computed_.erase(scope_.back());
}

}  // namespace unbent
