#include "ops/byte_scale.h"

#include "backends/cpu/arrays.h"
#include "kernels/cpu/map/byte_scale.h"

namespace unbent::cpu {
namespace {

std::optional<Lowered> lower_byte_scale(const Node& node, Lowering& /*with*/) {
  if (node.inputs[0]->dtype() != DType::F32) return std::nullopt;
  return lowered_as(node, [](Call& call) {
    const auto [scale, zero] = kernels::ByteScale(*call.input(0).as<float>(), *call.input(1).as<float>());
    *call.output(0).as<float>() = scale;
    *call.output(1).as<float>() = zero;
    *call.output(2).as<uint8_t>() = zero;
  });
}

const Lowers<ops::ByteScale> kByteScaleLowering(lower_byte_scale);

}  // namespace
}  // namespace unbent::cpu
