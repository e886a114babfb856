#pragma once

#include <unbent/plugin.h>

#include "base/thread_pool.h"
#include "ir/op.h"

namespace unbent::ops {

/// A plugin's operator, prepared for one node.
struct CustomKernel {
  using Entry = const char* (*)(const void* state, const unbent_call* call);

  const unbent_operator* definition = nullptr;
  std::shared_ptr<void> state;
  /// For each of the node's inputs; the op takes only those that are.
  std::vector<bool> present;

  /// Takes the op's own operands, dense, with the workspace as the last output. Throws Error with
  /// the plugin's message.
  void run(Entry entry, std::span<const unbent_tensor> inputs, std::span<const unbent_tensor> outputs,
           ThreadPool& pool, void* stream = nullptr) const;
};

/// Gives the outputs that its plugin said, and then the workspace, as bytes.
struct Custom final : Op {
  std::string_view name() const override { return "Custom"; }
  void fields(Fields& f) override;
  Facts infer(Inference& in) const override;
  Sensitivity sensitivity(const Values& /*inputs*/, size_t /*input*/) const override {
    return Sensitivity::Jumps;
  }
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool can_fail() const override { return true; }

  /// Unique in a graph, since states cannot be compared.
  std::string label;
  CustomKernel kernel;
  std::vector<DType> input_dtypes;
  std::vector<Check> checks;
  Facts outputs;
};

}  // namespace unbent::ops
