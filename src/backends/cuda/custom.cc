#include "ops/custom.h"

#include "backends/cuda/lowering.h"

namespace unbent::cuda {

Lowered lower_custom(const Node& node, Lowering& /*with*/) {
  const ops::CustomKernel& kernel = node.as<ops::Custom>()->kernel;
  const auto run = [kernel](Call& call) {
    auto& tensors = call.state<std::vector<unbent_tensor>>();
    tensors.clear();
    for (size_t i = 0; i < call.input_count() + call.output_count(); ++i) {
      const View& view = i < call.input_count() ? call.input(i) : call.output(i - call.input_count());
      tensors.push_back({static_cast<int32_t>(view.dtype()), view.rank(), view.shape().data(), view.data});
    }
    // A plugin has not promised to do only what a capture allows.
    const Stream& stream = stream_of(call);
    stream.flush();
    const Gpu::Current current(stream.gpu());
    kernel.run(kernel.definition->run_cuda, std::span(tensors).first(call.input_count()),
               std::span(tensors).last(call.output_count()), call.pool(), stream.handle());
  };
  return {.kernel = make_kernel(run),
          .inputs = operands_of(node, Layout::Dense),
          .name = fmt::format("plugin {}", kernel.definition->name)};
}

}  // namespace unbent::cuda
