#pragma once

#include "runtime/executable.h"
#include "runtime/kernel.h"
#include "sym/dim.h"

namespace unbent {

/// Operands a, b, c and d are scalar registers (s), slots (v), or places in the program's tables.
enum class Opcode : uint8_t {
  /// s[a] = s[b] op s[c]
  Add,
  Subtract,
  Multiply,
  FloorDiv,
  Mod,
  Min,
  Max,
  Less,
  Equal,
  /// s[a] = s[b] ? s[c] : s[d]
  Select,
  /// s[a] = size c of v[b]
  ReadSize,
  /// s[a] = element c of v[b], in row-major order
  ReadElement,
  /// Throws failures[b] if s[a] is zero; unless s[a] < s[c]; or if s[a] < s[c].
  Require,
  RequireLess,
  RequireNotLess,
  /// Goes to instruction b: always, and with a look at whether to stop; or if s[a] is zero.
  Jump,
  JumpUnless,
  /// Gives v[a] a block for the shape that its slot states.
  Allocate,
  /// v[a] = v[b]; Move also releases v[b].
  Share,
  Move,
  /// v[a] = v[b], or a dense copy if that is not dense, or not rows.
  MakeDense,
  MakeRows,
  /// Replaces v[a] by a dense copy unless it is dense and nothing else sees its memory.
  MakeUnique,
  Release,
  /// Runs steps[a]; if b, after a look at whether to stop.
  Run,
};

struct Instruction {
  Opcode opcode;
  int32_t a = 0;
  int32_t b = 0;
  int32_t c = 0;
  int32_t d = 0;
  /// The node to name in an error, in `Program::sources`; negative for none.
  int32_t source = -1;
};

/// When code runs. What an earlier phase computes is kept for the later ones.
enum class Phase : uint8_t {
  /// Before the first run, in whichever context comes first. The others take its results.
  Once,
  /// Whenever the shapes of the inputs change.
  PerShape,
  PerRun,
};

/// A result of Phase::Once, which every program that computes the same value shares.
struct OnceResult {
  /// Set once, under a BriefLock.
  mutable std::optional<Tensor> tensor;
};

/// A compiled graph: flat code over scalar registers and slots for tensors. Immutable.
struct Program {
  struct Slot {
    DType dtype = DType::F32;
    int rank = 0;
    bool is_sequence = false;
    /// Whether its value outlives a run.
    bool persists = false;
    /// For slots that are allocated or planned.
    std::vector<Scalar> shape;
    std::vector<int> memory_order;
    std::optional<Tensor> constant;
    /// For a cache: the slot of the input whose memory it may take over. Else negative.
    int grown_from = -1;
  };

  /// A slot with a place in the arena, in use from one time to another, both included.
  struct Reservation {
    int slot;
    int first;
    int last;
  };

  struct Step {
    std::unique_ptr<const Kernel> kernel;
    std::vector<int> inputs;
    std::vector<int> outputs;
    std::string name;
    std::vector<int> sources;
    /// Whether the outputs may share the inputs' memory: as views, or for longer than can be told.
    bool aliases = false;
    bool keeps = false;
  };

  struct Failure {
    /// Has a "{}" for each of `sizes`.
    std::string message;
    std::vector<Scalar> sizes;
  };

  struct Output {
    int slot;
    /// Slots whose memory becomes the output's with no copy, so that they may be given the caller's buffer.
    std::vector<int> origins;
  };

  std::shared_ptr<const Device> device;
  std::array<std::vector<Instruction>, 3> code;
  /// The registers' first values.
  std::vector<int64_t> scalars;
  std::vector<Slot> slots;
  /// In order of their first times.
  std::vector<Reservation> reservations;
  std::vector<Step> steps;
  std::vector<Failure> failures;
  std::vector<std::string> sources;
  std::vector<int> inputs;
  std::vector<Output> outputs;
  /// What Phase::Once leaves for the later phases: in these slots and, if it sets any, in the registers.
  std::vector<std::pair<int, std::shared_ptr<const OnceResult>>> once_slots;
  std::shared_ptr<const OnceResult> once_scalars;
};

/// Runs the program, with a context for each concurrent caller.
std::shared_ptr<const Executable> make_executable(Program program);

}  // namespace unbent
