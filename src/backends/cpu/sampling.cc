#include "ops/sampling.h"

#include "backends/cpu/arrays.h"
#include "kernels/cpu/move/copy.h"
#include "kernels/cpu/move/grid_sample.h"
#include "kernels/cpu/signal/fourier.h"
#include "ops/numerics.h"

namespace unbent::cpu {
namespace {

std::optional<Lowered> lower_grid_sample(const Node& node, Lowering& /*with*/) {
  if (!ops::GridSample::is_common(node.inputs)) return std::nullopt;
  const auto& op = *node.as<ops::GridSample>();
  const kernels::GridMode mode{.taps = op.interpolation == ops::Interpolation::Nearest  ? 1
                                       : op.interpolation == ops::Interpolation::Linear ? 2
                                                                                        : 4,
                               .pads_with_zeros = op.outside == ops::Outside::Zeros,
                               .reflects = op.outside == ops::Outside::Reflection,
                               .align_corners = op.align_corners};
  const auto run = [mode](Call& call) {
    grid_sample(mode, strided(call.input(0)), strided(call.input(1)), call.output().as<float>(), call.pool());
  };
  return Lowered{.kernel = make_kernel(run), .inputs = operands_of(node, Layout::Dense)};
}

std::optional<Lowered> lower_frames(const Node& node, Lowering& /*with*/) {
  return lowered_as(node, [step = node.as<ops::Frames>()->step](Call& call) {
    const View& x = call.input(0);
    const int64_t strides[] = {x.stride(0), x.stride(1) * step, x.stride(1), x.stride(2)};
    copy({x.data, x.dtype(), call.output().shape(), strides}, strided(call.output()), call.pool());
  });
}

std::optional<Lowered> lower_fourier(const Node& node, Lowering& /*with*/) {
  if (node.output()->dtype() != DType::F32) return std::nullopt;
  const auto run = [inverse = node.as<ops::Fourier>()->inverse](Call& call) {
    const View& x = call.input(0);
    const View& out = call.output();
    if (out.count() == 0) return;
    auto& plan = call.state<std::optional<kernels::FourierPlan>>();
    if (!plan || plan->length() != x.dim(-2)) plan.emplace(x.dim(-2));
    plan->run(
        {x.as<float>(), x.dim(-1), out.count() / out.dim(-2) / 2, inverse, out.as<float>(), out.dim(-2)},
        call.pool());
  };
  return Lowered{.kernel = make_kernel(run), .inputs = operands_of(node, Layout::Dense)};
}

const Lowers<ops::GridSample> kGridSampleLowering(lower_grid_sample);
const Lowers<ops::Frames> kFramesLowering(lower_frames);
const Lowers<ops::Fourier> kFourierLowering(lower_fourier);

}  // namespace
}  // namespace unbent::cpu
