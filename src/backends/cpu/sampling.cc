#include "ops/sampling.h"

#include "backends/cpu/arrays.h"
#include "backends/cpu/window.h"
#include "kernels/cpu/conv/patches.h"
#include "kernels/cpu/move/boxes.h"
#include "kernels/cpu/move/copy.h"
#include "kernels/cpu/move/deform.h"
#include "kernels/cpu/move/grid_sample.h"
#include "kernels/cpu/signal/fourier.h"
#include "ops/boxes.h"
#include "ops/numerics.h"
#include "ops/patches.h"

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

std::optional<Lowered> lower_pool_boxes(const Node& node, Lowering& /*with*/) {
  if (!ops::PoolBoxes::is_common(node.inputs)) return std::nullopt;
  const auto& op = *node.as<ops::PoolBoxes>();
  const kernels::BoxMode mode{.averages = op.kind == ops::BoxPooling::Average,
                              .takes_whole_pixels = op.kind == ops::BoxPooling::LargestPixel,
                              .rows = op.rows,
                              .columns = op.columns,
                              .scale = op.scale,
                              .samples = op.samples,
                              .half_pixel = op.half_pixel};
  const auto run = [mode](Call& call) {
    pool_boxes(mode, strided(call.input(0)), strided(call.input(1)), call.input(2).as<int64_t>(),
               call.output().as<float>(), call.pool());
  };
  return Lowered{.kernel = make_kernel(run), .inputs = operands_of(node, Layout::Dense)};
}

std::optional<Lowered> lower_deformed_patches(const Node& node, Lowering& with) {
  if (!ops::DeformedPatches::is_common(node.inputs)) return std::nullopt;
  const auto& op = *node.as<ops::DeformedPatches>();
  const auto run = [window = LoweredWindow(node, op.window, with.sizes), groups = op.groups](Call& call) {
    const View& x = call.input(0);
    const float* factors = call.input_count() > 2 ? call.input(2).as<float>() : nullptr;
    kernels::deform_patches({x.as<float>(), call.input(1).as<float>(), factors, geometry_of(window, call),
                             x.rank() - 2, x.dim(-1), groups, call.output().as<float>()},
                            call.pool());
  };
  return Lowered{.kernel = make_kernel(run), .inputs = operands_of(node, Layout::Dense)};
}

std::optional<Lowered> lower_join_patches(const Node& node, Lowering& with) {
  if (!ops::JoinPatches::is_common(node.inputs)) return std::nullopt;
  const auto run = [window =
                        LoweredWindow(node, node.as<ops::JoinPatches>()->window, with.sizes)](Call& call) {
    kernels::Geometry geometry = geometry_of(window, call);
    geometry.batch = call.output().dim(0);
    join_patches(call.input(0).as<float>(), geometry, call.output().as<float>(), call.pool());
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
const Lowers<ops::PoolBoxes> kPoolBoxesLowering(lower_pool_boxes);
const Lowers<ops::DeformedPatches> kDeformedPatchesLowering(lower_deformed_patches);
const Lowers<ops::JoinPatches> kJoinPatchesLowering(lower_join_patches);
const Lowers<ops::Frames> kFramesLowering(lower_frames);
const Lowers<ops::Fourier> kFourierLowering(lower_fourier);

}  // namespace
}  // namespace unbent::cpu
