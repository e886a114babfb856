#include "backends/cpu/arrays.h"
#include "backends/cpu/lowering.h"
#include "kernels/cpu/norm/norm.h"
#include "kernels/cpu/norm/softmax.h"
#include "kernels/cpu/reduce/reduce.h"
#include "ops/norms.h"

namespace unbent::cpu {
namespace {

kernels::AxisSet set_of(const std::vector<int>& axes) {
  kernels::AxisSet set = 0;
  for (const int axis : axes) set |= 1U << axis;
  return set;
}

kernels::NormOptions::Kind kind_of(ops::NormKind kind) {
  using Kind = kernels::NormOptions::Kind;
  return kind == ops::NormKind::Layer ? Kind::Layer : kind == ops::NormKind::Rms ? Kind::Rms : Kind::L2;
}

bool is_float32(const Node& node) { return node.output()->dtype() == DType::F32; }

bool can_reduce(const Node& node) {
  return kernels::ReducePlan::supports(node.output()->dtype(), combine_of(node.as<ops::Reduce>()->reduction));
}

std::optional<Lowered> lower_reduce(const Node& node, Lowering& /*with*/) {
  const auto& op = *node.as<ops::Reduce>();
  if (!can_reduce(node)) return std::nullopt;
  return lowered_as(node, [combine = combine_of(op.reduction), axes = set_of(op.axes)](Call& call) {
    auto& plan = call.state<kernels::ReducePlan>();
    if (call.layout_changed()) plan.prepare(combine, strided(call.input(0)), strided(call.output()), axes);
    plan.run(strided(call.input(0)), strided(call.output()), call.pool());
  });
}

void find_extremes(kernels::ArgReducePlan::Choice choice, int axis, Call& call) {
  if (call.output().count() == 0) return;
  auto& plan = call.state<kernels::ArgReducePlan>();
  if (call.layout_changed()) plan.prepare(choice, strided(call.input(0)), call.output().strides(), axis);
  plan.run(call.input(0).data, call.output(0).data, call.output(1).as<int64_t>(), call.pool());
}

std::optional<Lowered> lower_arg_reduce(const Node& node, Lowering& /*with*/) {
  const auto& op = *node.as<ops::ArgReduce>();
  if (!kernels::ReducePlan::supports(node.inputs[0]->dtype(), kernels::Combine::Max)) return std::nullopt;
  const kernels::ArgReducePlan::Choice choice{.largest = op.reduction == ops::Reduction::Max,
                                              .last = op.last};
  return lowered_as(node, [choice, axis = op.axis](Call& call) { find_extremes(choice, axis, call); });
}

std::optional<Lowered> lower_prefix_scan(const Node& node, Lowering& /*with*/) {
  const auto& op = *node.as<ops::PrefixScan>();
  if (!kernels::is_native(node.output()->dtype())) return std::nullopt;
  const kernels::ScanOptions options{combine_of(op.reduction), op.exclusive, op.reverse};
  return lowered_as(node, [options, axis = op.axis](Call& call) {
    kernels::prefix_scan(options, strided(call.input(0)), strided(call.output()), axis, call.pool());
  });
}

std::optional<Lowered> lower_top_k(const Node& node, Lowering& /*with*/) {
  const auto& op = *node.as<ops::TopK>();
  if (!kernels::is_native(node.inputs[0]->dtype())) return std::nullopt;
  return lowered_as(node, [largest = op.largest, axis = op.axis](Call& call) {
    // A NaN is the least of all to ArgMin, but not here.
    if (call.output().dim(axis) == 1 && (largest || !is_float(call.output().dtype())))
      return find_extremes({.largest = largest, .last = false}, axis, call);
    kernels::top_k(largest, strided(call.input(0)), strided(call.output(0)), call.output(1).as<int64_t>(),
                   axis, call.pool());
  });
}

std::optional<Lowered> lower_softmax(const Node& node, Lowering& /*with*/) {
  const auto& op = *node.as<ops::Softmax>();
  if (!is_float32(node)) return std::nullopt;
  return lowered_as(node, [axis = op.axis, logarithm = op.logarithm](Call& call) {
    kernels::softmax(strided(call.input(0)), strided(call.output()), axis, logarithm, call.pool());
  });
}

std::optional<Lowered> lower_norm(const Node& node, Lowering& /*with*/) {
  const auto& op = *node.as<ops::Norm>();
  if (!is_float32(node)) return std::nullopt;
  const kernels::NormOptions options{kind_of(op.kind), op.epsilon};
  return lowered_as(node, [options, axes = set_of(op.axes)](Call& call) {
    kernels::normalise(
        options,
        {strided(call.input(0)), strided(call.input(1)), strided(call.input(2)), strided(call.output())},
        axes, call.pool());
  });
}

const Lowers<ops::Reduce> kReduceLowering(lower_reduce, nullptr, can_reduce);
const Lowers<ops::ArgReduce> kArgReduceLowering(lower_arg_reduce);
const Lowers<ops::PrefixScan> kPrefixScanLowering(lower_prefix_scan);
const Lowers<ops::TopK> kTopKLowering(lower_top_k);
const Lowers<ops::Softmax> kSoftmaxLowering(lower_softmax, nullptr, is_float32);
const Lowers<ops::Norm> kNormLowering(lower_norm, is_float32, is_float32);

}  // namespace
}  // namespace unbent::cpu
