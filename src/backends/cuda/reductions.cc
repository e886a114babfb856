#include "backends/cuda/reductions.h"

#include <algorithm>
#include <bit>

#include "ops/norms.h"

namespace unbent::cuda {
namespace {

/// `axes` has a bit for each axis along the lines.
Lines plan_lines(Extents shape, uint32_t axes, const Strided (&operands)[3], bool variant) {
  constexpr int64_t kElementsPerThread = 8;
  const SplitShape split(shape, axes);
  Lines lines{walk_of(split.outer(), operands), walk_of(split.inner(), {operands[0], operands[1]})};
  lines.variant = variant;
  // Adjacent threads should read adjacent elements.
  lines.interleaved = lines.across.arrays[0].strides[0] == 1 && lines.across.space.sizes[0] >= kWarps;
  const uint64_t wanted = ceil_div(lines.along.space.count, kElementsPerThread);
  lines.team = std::min<int64_t>(std::bit_ceil(wanted), lines.interleaved != 0 ? kWarp : kThreads);
  return lines;
}

enum class Writes : uint8_t { Result, Line };

/// Long lines are cut into parts, until there are enough blocks.
void launch_lines(const Call& call, const Function& function, Lines lines, Writes writes) {
  constexpr int64_t kMostOfThread = 32;
  constexpr int64_t kEnoughBlocks = 1024;
  const int64_t count = lines.across.space.count;
  const int64_t length = lines.along.space.count;
  if (count == 0) return;
  const auto launch = [&](Lines::Stage stage, int64_t teams) {
    lines.stage = stage;
    lines.teams = teams;
    stream_of(call).launch(function, for_threads(teams * lines.team), bytes_of(lines));
  };
  const int64_t wanted =
      std::min(ceil_div(length, kMostOfThread * lines.team), kEnoughBlocks / for_threads(count * lines.team));
  lines.part_length = ceil_div(length, std::max<int64_t>(wanted, 1));
  lines.parts = wanted > 1 ? ceil_div(length, lines.part_length) : 1;
  if (lines.parts == 1) return launch(Lines::kWhole, count);
  const Temporary summaries(call, DType::U8, count * lines.parts * Lines::kSummaryBytes);
  lines.summaries = summaries.data;
  launch(Lines::kSumUp, count * lines.parts);
  launch(Lines::kJoin, count * (writes == Writes::Line ? lines.parts : 1));
}

Lines plan_lines(const Call& call, uint32_t axes, bool variant) {
  const Strided second = call.output_count() > 1 ? strided(call.output(1)) : Strided();
  return plan_lines(call.input(0).shape(), axes, {strided(call.input(0)), strided(call.output()), second},
                    variant);
}

std::shared_ptr<const Function> generate(std::string_view kernel, ops::Reduction reduction, const Node& node,
                                         Lowering& with) {
  return with.module.add({"lines", "Lines", call_text(kernel, type_name(node.output()->dtype()), reduction),
                          kThreads, Lines::kSharedBytes});
}

Lowered lower_lines(const Node& node, std::shared_ptr<const Function> function, uint32_t axes, bool variant) {
  return lowered_as(node, [function = std::move(function), axes, variant](Call& call) {
    launch_lines(call, *function, plan_lines(call, axes, variant), Writes::Result);
  });
}

void reverse(Strided& operand, const View& view, int axis) {
  const int64_t last = (view.dim(axis) - 1) * operand.strides[axis];
  operand.data = view.data + last * static_cast<int64_t>(size_of(view.dtype()));
  operand.strides[axis] *= -1;
}

}  // namespace

std::string call_text(std::string_view kernel, std::string_view type, ops::Reduction reduction) {
  constexpr std::string_view kNames[] = {"kNone", "kSum", "kProduct", "kMax", "kMin", "kMean"};
  static_assert(static_cast<size_t>(ops::Reduction::Mean) + 1 == std::size(kNames));
  return fmt::format("{}<{}, {}>(arguments)", kernel, type, kNames[static_cast<size_t>(reduction)]);
}

void scan_counts(const Call& call, const View& counts) {
  const Lines lines = plan_lines(counts.shape(), 1, {strided(counts), strided(counts), {}}, true);
  launch_lines(call, stream_of(call).gpu().builtin(Builtin::ScanCounts), lines, Writes::Line);
}

Lowered lower_reduce(const Node& node, Lowering& with) {
  const auto& op = *node.as<ops::Reduce>();
  uint32_t axes = 0;
  for (const int axis : op.axes) axes |= 1U << axis;
  return lower_lines(node, generate("reduce", op.reduction, node, with), axes, false);
}

Lowered lower_arg_reduce(const Node& node, Lowering& with) {
  const auto& op = *node.as<ops::ArgReduce>();
  return lower_lines(node, generate("arg_reduce", op.reduction, node, with), 1U << op.axis, op.last);
}

Lowered lower_prefix_scan(const Node& node, Lowering& with) {
  const auto& op = *node.as<ops::PrefixScan>();
  return lowered_as(node, [op, function = generate("prefix_scan", op.reduction, node, with)](Call& call) {
    if (call.output().count() == 0) return;
    Strided operands[] = {strided(call.input(0)), strided(call.output()), {}};
    if (op.reverse) {
      reverse(operands[0], call.input(0), op.axis);
      reverse(operands[1], call.output(), op.axis);
    }
    const Lines lines = plan_lines(call.output().shape(), 1U << op.axis, operands, op.exclusive);
    launch_lines(call, *function, lines, Writes::Line);
  });
}

Lowered lower_softmax(const Node& node, Lowering& /*with*/) {
  return lowered_as(node, [op = *node.as<ops::Softmax>()](Call& call) {
    if (call.output().count() == 0) return;
    const Lines lines = plan_lines(call, 1U << op.axis, op.logarithm);
    launch_lines(call, stream_of(call).gpu().builtin(Builtin::Softmax), lines, Writes::Line);
  });
}

}  // namespace unbent::cuda
