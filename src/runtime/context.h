#pragma once

#include "base/allowance.h"
#include "runtime/program.h"

namespace unbent {

/// The registers and memory of one caller of a program.
class Context {
 public:
  explicit Context(const Program& program);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  /// After an error the context is as good as before.
  std::vector<Datum> run(std::span<const Datum> inputs, RunControl& control);

 private:
  /// Returns whether the shape differs from that of the last run.
  bool bind(View& view, const Datum& input);
  void plan_arena();
  Datum take_output(int slot, const RunControl& control);
  std::vector<Datum> run_phases(std::span<const Datum> inputs, RunControl& control);
  Tensor export_tensor(View& view);
  void release_all();

  // In transfer.cc.
  void place(View& view, const Tensor& tensor);
  Tensor fetch(const View& view, const RunControl& control) const;
  int64_t fetch_element(const View& view, int64_t index) const;

  // In execute.cc.
  void execute(Phase phase, RunControl& control);
  void execute(const std::vector<Instruction>& code, const Instruction*& current, RunControl& control);
  void run_profiled(int step, std::vector<KernelEvent>& events);
  void lay_out(int slot);
  void copy_dense(View& to, const View& from);

  const Program& program_;
  /// Null on the CPU.
  std::shared_ptr<const Queue> queue_;
  const Device& device_;
  BlockPool blocks_;
  MemoryAllowance temporaries_;
  std::vector<int64_t> scalars_;
  std::vector<int64_t> layouts_;
  std::vector<View> views_;
  std::vector<Call> calls_;
  std::shared_ptr<std::byte> arena_;
  size_t arena_bytes_ = 0;
  /// The first phase that has yet to run.
  Phase due_ = Phase::Once;
};

}  // namespace unbent
