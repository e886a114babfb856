#include "ops/custom.h"

#include "base/thread_limits.h"

namespace unbent::ops {
namespace {

struct HostCall : unbent_call {
  ThreadPool* pool;
};

void parallel_for(const unbent_call* call, int64_t count, void (*task)(void*, int64_t), void* argument) {
  static_cast<const HostCall*>(call)->pool->for_each(count, [&](int64_t index) { task(argument, index); });
}

std::vector<unbent_tensor> to_c(const std::vector<Datum>& data) {
  std::vector<unbent_tensor> tensors;
  for (const Datum& datum : data) {
    const auto& tensor = std::get<Tensor>(datum);
    tensors.push_back(
        {static_cast<int32_t>(tensor.dtype()), tensor.rank(), tensor.shape().data(), tensor.data()});
  }
  return tensors;
}

}  // namespace

void CustomKernel::run(Entry entry, std::span<const unbent_tensor> inputs,
                       std::span<const unbent_tensor> outputs, ThreadPool& pool, void* stream) const {
  std::vector<unbent_tensor> with_gaps;
  if (inputs.size() < present.size()) {
    auto next = inputs.begin();
    for (const bool is_present : present) with_gaps.push_back(is_present ? *next++ : unbent_tensor{});
    inputs = with_gaps;
  }
  const HostCall call{{inputs.size(), inputs.data(), outputs.size() - 1, outputs.data(), outputs.back().data,
                       parallel_for, stream},
                      &pool};
  // A plugin relies on all its tasks having run, and no exception may pass through it.
  const ScopedLimits unlimited{ThreadLimits()};
  if (const char* message = entry(state.get(), &call)) fail("{}", message);
}

void Custom::fields(Fields& f) {
  f("", label).aside(checks);
  for (Fact& output : outputs) f.aside(output.shape);
}

Facts Custom::infer(Inference& in) const {
  for (size_t i = 0; i < in.size(); ++i) UNBENT_CHECK(in[i].dtype == input_dtypes.at(i));
  for (const Check& check : checks) in.require(check.condition, check.message, check.sizes);
  return outputs;
}

std::vector<Datum> Custom::evaluate(const Evaluation& call) const {
  std::vector<Datum> operands(call.inputs.size());
  std::vector<Datum> results(outputs.size());
  for (size_t i = 0; i < operands.size(); ++i) operands[i] = call.dense(i);
  for (size_t i = 0; i < results.size(); ++i) results[i] = call.allocate(i);
  kernel.run(kernel.definition->run_cpu, to_c(operands), to_c(results), ThreadPool::serial());
  return results;
}

}  // namespace unbent::ops
