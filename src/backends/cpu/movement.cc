#include "ops/movement.h"

#include "backends/cpu/arrays.h"
#include "backends/cpu/lowering.h"
#include "kernels/cpu/move/gather.h"
#include "kernels/cpu/move/resample.h"
#include "kernels/cpu/move/scatter.h"
#include "ops/window.h"

namespace unbent::cpu {
namespace {

bool can_scatter(const Node& node, ops::Reduction reduction) {
  return reduction == ops::Reduction::None ||
         (reduction != ops::Reduction::Mean && kernels::is_native(node.output()->dtype()));
}

std::optional<Lowered> lower_gather(const Node& node, Lowering& /*with*/) {
  return lowered_as(node, [axis = node.as<ops::Gather>()->axis](Call& call) {
    kernels::gather(strided(call.input(0)), strided(call.input(1)), axis, call.output().data, call.pool());
  });
}

std::optional<Lowered> lower_gather_rows(const Node& node, Lowering& /*with*/) {
  Lowered lowered = lowered_as(node, [](Call& call) {
    const View& rows = call.input(1);
    kernels::gather_rows(strided(call.input(0)), {rows.as<int64_t>(), static_cast<size_t>(rows.count())},
                         call.input(2).data, call.output().data, call.pool());
  });
  lowered.inputs[1].layout = Layout::Dense;
  return lowered;
}

std::optional<Lowered> lower_gather_elements(const Node& node, Lowering& /*with*/) {
  return lowered_as(node, [axis = node.as<ops::GatherElements>()->axis](Call& call) {
    kernels::gather_elements(strided(call.input(0)), strided(call.input(1)), axis, call.output().data,
                             call.pool());
  });
}

std::optional<Lowered> lower_gather_nd(const Node& node, Lowering& /*with*/) {
  return lowered_as(node, [batch_rank = node.as<ops::GatherND>()->batch_axes](Call& call) {
    kernels::gather_nd(strided(call.input(0)), strided(call.input(1)), batch_rank, call.output().data,
                       call.pool());
  });
}

std::optional<Lowered> lower_scatter_elements(const Node& node, Lowering& /*with*/) {
  const auto& op = *node.as<ops::ScatterElements>();
  if (!can_scatter(node, op.reduction)) return std::nullopt;
  const auto run = [axis = op.axis, combine = combine_of(op.reduction)](Call& call) {
    kernels::scatter_elements(strided(call.output()), strided(call.input(0)), strided(call.input(1)), axis,
                              combine, call.pool());
  };
  return lowered_as(node, run, Placement::InPlace);
}

std::optional<Lowered> lower_scatter_nd(const Node& node, Lowering& /*with*/) {
  const auto& op = *node.as<ops::ScatterND>();
  if (!can_scatter(node, op.reduction)) return std::nullopt;
  const auto run = [combine = combine_of(op.reduction)](Call& call) {
    kernels::scatter_nd(strided(call.output()), strided(call.input(0)), strided(call.input(1)), combine,
                        call.pool());
  };
  return lowered_as(node, run, Placement::InPlace);
}

std::optional<Lowered> lower_resample(const Node& node, Lowering& /*with*/) {
  if (node.output()->dtype() != DType::F32) return std::nullopt;
  return lowered_as(node, [axis = node.as<ops::Resample>()->axis](Call& call) {
    kernels::resample(strided(call.input(0)), strided(call.input(1)), strided(call.input(2)), axis,
                      call.output().as<float>(), call.pool());
  });
}

const Lowers<ops::Gather> kGatherLowering(lower_gather);
const Lowers<ops::GatherRows> kGatherRowsLowering(lower_gather_rows, always);
const Lowers<ops::GatherElements> kGatherElementsLowering(lower_gather_elements);
const Lowers<ops::GatherND> kGatherNdLowering(lower_gather_nd);
const Lowers<ops::ScatterElements> kScatterElementsLowering(lower_scatter_elements);
const Lowers<ops::ScatterND> kScatterNdLowering(lower_scatter_nd);
const Lowers<ops::Resample> kResampleLowering(lower_resample);

}  // namespace
}  // namespace unbent::cpu
