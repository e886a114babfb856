#include "ops/custom.h"

#include "backends/cpu/lowering.h"

namespace unbent::cpu {
namespace {

unbent_tensor to_c(const View& view) {
  return {static_cast<int32_t>(view.dtype()), view.rank(), view.shape().data(), view.data};
}

std::optional<Lowered> lower_custom(const Node& node, Lowering& /*with*/) {
  const ops::CustomKernel& kernel = node.as<ops::Custom>()->kernel;
  const auto run = [kernel](Call& call) {
    auto& tensors = call.state<std::vector<unbent_tensor>>();
    tensors.clear();
    for (size_t i = 0; i < call.input_count(); ++i) tensors.push_back(to_c(call.input(i)));
    for (size_t i = 0; i < call.output_count(); ++i) tensors.push_back(to_c(call.output(i)));
    kernel.run(kernel.definition->run_cpu, std::span(tensors).first(call.input_count()),
               std::span(tensors).last(call.output_count()), call.pool());
  };
  return Lowered{.kernel = make_kernel(run),
                 .inputs = operands_of(node, Layout::Dense),
                 .name = fmt::format("plugin {}", kernel.definition->name)};
}

const Lowers<ops::Custom> kCustomLowering(lower_custom);

}  // namespace
}  // namespace unbent::cpu
