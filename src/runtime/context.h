#pragma once

#include "base/allowance.h"
#include "base/platform/fork.h"
#include "runtime/program.h"

namespace unbent {

/// The registers and memory of one caller of a program.
class Context {
 public:
  /// The contexts of a program share `running_once`.
  Context(const Program& program, WorkMutex& running_once);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  /// As Executable::run_into, where there may be no buffers at all. After an error the context is as good as
  /// before.
  std::vector<Datum> run(std::span<const Datum> inputs, std::span<const Tensor* const> buffers,
                         RunControl& control);

 private:
  /// The caller's buffer for one output.
  struct Offer {
    const Tensor* buffer = nullptr;
    /// Whether an input starts there too.
    bool holds_input = false;
    /// Whether a slot was given it, so that other outputs may still have to be read from there.
    bool taken = false;

    bool suits(const View& view) const;
  };

  /// Returns whether the shape differs from that of the last run.
  bool bind(View& view, const Datum& input);
  void plan_arena();
  void plan_rooms(std::vector<size_t> rooms);
  void plan_lasting_rooms(std::vector<size_t> sizes);
  void grow_arena(size_t bytes);
  std::vector<Datum> run_phases(std::span<const Datum> inputs, RunControl& control);
  void release_all();

  // In outputs.cc.
  /// Whether each element of the view lies where that of the buffer with its indices does.
  static bool lies_in(const View& view, const Tensor& buffer);
  void offer(std::span<const Datum> inputs, std::span<const Tensor* const> buffers);
  bool take_offer(int slot);
  bool can_grow_into(int slot, const Tensor& buffer) const;
  bool deliver(const View& view, const Offer& offer) const;
  Datum take_output(size_t index, const RunControl& control);
  Tensor export_tensor(View& view);

  // In once.cc.
  void run_once(RunControl& control);
  void publish_once();
  Tensor detach(const View& view) const;

  // In transfer.cc.
  void place(View& view, const Tensor& tensor);
  bool place_in_buffer(View& view, const Tensor& tensor);
  Tensor fetch(const View& view, const RunControl& control) const;
  std::vector<Datum> send_outputs(const RunControl& control);
  int64_t fetch_element(const View& view, int64_t index) const;

  // In execute.cc.
  void execute(Phase phase, RunControl& control);
  void execute(const std::vector<Instruction>& code, const Instruction*& current, RunControl& control);
  void run_profiled(int step, std::vector<KernelEvent>& events);
  void lay_out(int slot);
  void copy_dense(View& to, const View& from);

  const Program& program_;
  WorkMutex& running_once_;
  /// Null on the CPU.
  std::shared_ptr<const Queue> queue_;
  const Device& device_;
  BlockPool blocks_;
  MemoryAllowance temporaries_;
  std::vector<int64_t> scalars_;
  std::vector<int64_t> layouts_;
  std::vector<View> views_;
  std::vector<Call> calls_;
  /// For each output; empty in a run that has no buffers.
  std::vector<Offer> offers_;
  /// For each slot, the outputs that it is an origin of.
  std::multimap<int, size_t> outputs_from_;
  std::shared_ptr<std::byte> arena_;
  size_t arena_bytes_ = 0;
  /// For each reservation, the bytes that the plan has for it, and where.
  std::vector<size_t> rooms_, offsets_;
  /// On a queue: whether the rooms were planned for more than one shape.
  bool has_lasting_rooms_ = false;
  /// The first phase that has yet to run.
  Phase due_ = Phase::Once;
};

}  // namespace unbent
