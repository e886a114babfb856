#pragma once

#include "ir/graph.h"
#include "runtime/kernel.h"

namespace unbent {

/// What a kernel needs of an input. One that is otherwise at run time is copied first.
enum class Layout : uint8_t {
  Any,
  /// See View::has_rows.
  Rows,
  Dense,
};

struct KernelInput {
  Value* value = nullptr;
  Layout layout = Layout::Any;
};

/// Where a kernel's outputs come from.
enum class Placement : uint8_t {
  /// Allocated for it, dense, in the shapes of their facts. They never overlap an input.
  Fresh,
  /// The first input becomes the only output, dense and the kernel's to change; it is copied only
  /// if something else still needs it. The Call's inputs are the remaining ones. A sequence is never
  /// copied for the kernel, which must see whether its block is shared, and may keep the other inputs.
  InPlace,
  /// The kernel sets them, with Call::allocate for example: their shapes may depend on data.
  Own,
  /// As Own, and they may share the memory of the inputs.
  Alias,
  /// As Alias, for results that may outlive the inputs' places in the arena.
  Keep,
};

/// How one node runs.
struct Lowered {
  std::unique_ptr<const Kernel> kernel;
  /// What Call::input gives. Leave out constants that the kernel holds in packed form.
  std::vector<KernelInput> inputs;
  Placement placement = Placement::Fresh;
  /// For the first Fresh output: its axes in memory, outermost first. Empty means row-major.
  std::vector<int> memory_order;
  /// For profiles; the op's name if empty.
  std::string name;
};

/// Ends the name of a step that runs its op's plain definition.
inline constexpr std::string_view kPlainSuffix = " (plain)";

/// All the node's inputs.
std::vector<KernelInput> operands_of(const Node& node, Layout layout = Layout::Any);

/// Puts sizes in registers, ready for the node that is being lowered.
class ScalarSource {
 public:
  virtual ~ScalarSource() = default;
  virtual Scalar scalar(const Dim& dim) = 0;
  virtual Scalar symbol(int id) = 0;

  std::vector<Scalar> scalars(const Dims& dims);
};

}  // namespace unbent
