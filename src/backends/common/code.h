#pragma once

#include <set>

#include "backends/common/lowered.h"
#include "runtime/program.h"

namespace unbent {

/// Appends instructions to a program, and turns sizes into scalar code. A size is computed once, in
/// the earliest phase that knows its symbols.
class Code final : public ScalarSource {
 public:
  explicit Code(Program& program) : program_(program) {}

  /// The place of the instruction in the current phase.
  int emit(Opcode opcode, int a = 0, int b = 0, int c = 0, int d = 0);
  int here() const;
  /// Points an earlier jump at the next instruction.
  void land(int jump);

  int new_register(int64_t first_value = 0);
  /// Gives a symbol its register, which code of the current phase must set.
  int bind(int symbol);
  Phase phase_of(int symbol) const { return symbols_.at(symbol).phase; }

  Scalar scalar(const Dim& dim) override { return Scalar{compute(dim)}; }
  Scalar symbol(int id) override { return Scalar{symbols_.at(id).index}; }
  int compute(const Dim& dim);
  /// Throws `Program::failures[failure]` unless the condition holds. No part of it is checked twice.
  void require(const Dim& condition, int failure);

  /// Runs `body`, whose code may be skipped or repeated, and forgets the sizes that it computed.
  void scoped(FunctionRef<void()> body);

  Phase phase = Phase::PerRun;
  /// The node that errors from the next instructions name.
  int source = -1;

 private:
  struct Register {
    int index;
    Phase phase;
  };

  Program& program_;
  std::map<int, Register> symbols_;
  std::map<Digest, int> computed_;
  std::vector<Digest> scope_;
  /// What the code of each phase has checked by now.
  std::set<std::pair<Phase, Digest>> required_;
  std::vector<std::pair<Phase, Digest>> required_in_order_;
};

}  // namespace unbent
