#include "ops/grouped_linear.h"

#include <algorithm>
#include <array>

#include "backends/cpu/product_weights.h"
#include "base/platform/mapped_file.h"
#include "kernels/cpu/experts/grouped.h"
#include "kernels/cpu/product/formats/weight_only.h"
#include "ops/strided.h"

namespace unbent::cpu {
namespace {

using enum ops::GroupedLinear::Input;

/// One group's matrix, which the constant may broadcast.
Tensor matrix_of(const Tensor& all, int64_t group, int64_t rows, int64_t columns) {
  const Tensor own = ops::expanded(ops::sliced(all, 0, group, 1), {1, rows, columns});
  return own.reshaped({rows, columns});
}

std::unique_ptr<const kernels::PackedWeights> pack_group(const Node& node, const Tensor& weights,
                                                         int64_t group, ThreadPool& pool) {
  const auto& op = *node.as<ops::GroupedLinear>();
  const int64_t columns = weights.shape()[2];
  const Tensor matrix = matrix_of(weights, group, weights.shape()[1], columns);
  if (ops::HalfWeights::holds(matrix.dtype())) {
    return std::make_unique<kernels::HalfWeights>(std::array{halves_of(matrix)}, matrix.shape()[0], nullptr,
                                                  kernels::HalfWeights::tile_for(matrix.dtype()), pool);
  }
  if (!op.is_quantised)
    return std::make_unique<kernels::Float32Weights>(floats_of(matrix), matrix.shape()[0], columns, pool);
  const ops::Dequantise& blocks = op.format.blocks;
  const int bits = blocks.packed_bits != 0 ? blocks.packed_bits : 8;
  const int64_t depth = matrix.shape()[0] * (8 / bits);
  const int64_t block = blocks.block != 0 ? std::min(blocks.block, depth) : depth;
  const Tensor scales = matrix_of(*node.inputs[kScales]->constant(), group, ceil_div(depth, block), columns);
  const Tensor zeros = matrix_of(*node.inputs[kZeros]->constant(), group, ceil_div(depth, block), columns);
  return std::make_unique<kernels::WeightOnlyWeights>(
      kernels::QuantisedBlocks{bytes_of(matrix), bits, bits != 8, block, floats_of(scales), floats_of(zeros)},
      depth, columns, nullptr, kernels::WeightOnlyWeights::tile_for(bits, op.format.rounds_input), pool);
}

class GroupedKernel final : public Kernel {
 public:
  explicit GroupedKernel(std::shared_ptr<const kernels::WeightGroups> groups) : groups_(std::move(groups)) {}

  void run(Call& call) const override {
    const View& x = call.input(kX);
    const View& y = call.output();
    kernels::multiply_grouped({x.as<float>(), x.stride(0)},
                              {call.input(kChoices).as<int64_t>(), static_cast<size_t>(y.dim(0))}, *groups_,
                              {y.as<float>(), y.dim(1)}, call.pool());
  }

  double flops(Call& call) const override {
    return 2 * static_cast<double>(call.output().count()) * static_cast<double>(call.input(kX).dim(1));
  }

 private:
  std::shared_ptr<const kernels::WeightGroups> groups_;
};

std::optional<Lowered> lower_grouped_linear(const Node& node, Lowering& with) {
  const auto parameters = std::span(node.inputs).subspan(kScales);
  if (!is_stored_whole(node.inputs[kWeights]) || !std::ranges::all_of(parameters, &Value::constant))
    return std::nullopt;
  std::string recipe = "grouped " + node.op->attributes();
  for (const Value* each : parameters) recipe += WeightCache::fingerprint(*each->constant());
  auto groups = with.weights.get(*node.inputs[kWeights]->constant(), recipe, [&](const Tensor& weights) {
    kernels::WeightGroups packed;
    for (int64_t group = 0; group < weights.shape()[0]; ++group)
      packed.push_back(pack_group(node, weights, group, with.pool));
    for (const Value* each : parameters) release_pages(*each->constant());
    return packed;
  });
  std::string name = fmt::format("grouped {}", groups->front()->name());
  return Lowered{.kernel = std::make_unique<GroupedKernel>(std::move(groups)),
                 .inputs = {{node.inputs[kX], Layout::Rows}, {node.inputs[kChoices], Layout::Dense}},
                 .name = std::move(name)};
}

const Lowers<ops::GroupedLinear> kGroupedLinearLowering(lower_grouped_linear);

}  // namespace
}  // namespace unbent::cpu
