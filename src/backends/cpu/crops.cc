#include "ops/crops.h"

#include "backends/cpu/arrays.h"
#include "kernels/cpu/move/crops.h"

namespace unbent::cpu {
namespace {

std::optional<Lowered> lower_crops(const Node& node, Lowering& /*with*/) {
  if (node.output()->dtype() != DType::F32) return std::nullopt;
  const auto& op = *node.as<ops::SampleCrops>();
  const auto run = [nearest = op.nearest, fill = op.fill](Call& call) {
    const kernels::Crops crops{call.input(1).as<int64_t>(), call.input(2).as<float>(),
                               call.input(3).as<float>(), nearest, fill};
    kernels::sample_crops(strided(call.input(0)), crops, strided(call.output()), call.pool());
  };
  Lowered lowered{.kernel = make_kernel(run), .inputs = operands_of(node, Layout::Dense)};
  lowered.inputs[0].layout = Layout::Any;
  return lowered;
}

const Lowers<ops::SampleCrops> kCropsLowering(lower_crops);

}  // namespace
}  // namespace unbent::cpu
