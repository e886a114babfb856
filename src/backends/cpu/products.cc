#include <algorithm>

#include "backends/cpu/epilogue.h"
#include "backends/cpu/lowering.h"
#include "backends/cpu/tuner.h"
#include "base/platform/mapped_file.h"
#include "kernels/cpu/gemm/batched_gemm.h"
#include "kernels/cpu/gemm/int16_gemm.h"
#include "ops/matmul.h"
#include "passes/shortcuts.h"

namespace unbent::cpu {
namespace {

using kernels::PackedMatrix;
using kernels::Tiling;

std::string_view name_of(Tiling tiling) {
  switch (tiling) {
    case Tiling::ByRows:
      return "by-rows";
    case Tiling::ByColumns:
      return "by-columns";
    case Tiling::ShortBlocks:
      return "short-blocks";
    case Tiling::TallBlocks:
      return "tall-blocks";
    case Tiling::Modelled:
      break;
  }
  return "modelled";
}

/// Reads the parts where they lie, aligned or not, so that loading copies each weight once.
PackedMatrix pack_side_by_side(std::span<Value* const> parts, const float* scales, ThreadPool& pool) {
  std::vector<PackedMatrix::Columns> columns;
  for (const Value* part : parts) {
    const Tensor& tensor = *part->constant();
    columns.push_back({{tensor.data<float>(), tensor.strides()[0], tensor.strides()[1]}, tensor.shape()[1]});
  }
  PackedMatrix packed(columns, parts[0]->dim(0).value(), pool, scales);
  for (const Value* part : parts) release_pages(*part->constant());
  return packed;
}

double product_flops(const Call& call) {
  return 2 * static_cast<double>(call.output().count()) * static_cast<double>(call.input(0).dim(-1));
}

struct LinearWeights {
  PackedMatrix exact;
  /// Present if the session allows half precision, and these weights suit it.
  std::optional<kernels::Int16Matrix> narrow;
};

class LinearKernel final : public Kernel {
 public:
  LinearKernel(std::shared_ptr<const LinearWeights> weights, LoweredEpilogue epilogue,
               std::shared_ptr<Tuner> tuner)
      : weights_(std::move(weights)), epilogue_(std::move(epilogue)), tuner_(std::move(tuner)) {}

  void run(Call& call) const override { multiply(call, tuner_ ? tuned_tiling(call) : Tiling::Modelled); }

  double flops(Call& call) const override { return product_flops(call); }

 private:
  void multiply(Call& call, Tiling tiling) const {
    const View& x = call.input(0);
    const auto by = [&](const auto& weights) {
      gemm(rows_of(x), x.row_count(), weights, epilogue_.bind(call), output_rows_of(call.output()),
           call.pool(), tiling);
    };
    weights_->narrow ? by(*weights_->narrow) : by(weights_->exact);
  }

  Tiling tuned_tiling(Call& call) const {
    // Few rows leave nothing to choose, and nor does one thread's tile of a chain.
    const int64_t rows = call.input(0).row_count();
    if (rows <= 2 * kernels::kTileRows || &call.pool() == &ThreadPool::serial()) return Tiling::Modelled;
    const PackedMatrix& exact = weights_->exact;
    const std::string key = fmt::format("linear {} {}x{}x{}", weights_->narrow ? "int16" : "float32", rows,
                                        exact.depth(), exact.columns());
    const int64_t bytes = exact.depth() * exact.columns() * int64_t{sizeof(float)};
    using enum Tiling;
    return tuner_->choose({key, bytes, call.pool()},
                          std::vector{Modelled, ByRows, ByColumns, ShortBlocks, TallBlocks}, name_of,
                          [&](Tiling tiling) { multiply(call, tiling); });
  }

  std::shared_ptr<const LinearWeights> weights_;
  LoweredEpilogue epilogue_;
  std::shared_ptr<Tuner> tuner_;
};

class MatMulKernel final : public Kernel {
 public:
  void run(Call& call) const override {
    int64_t strides[2][kMaxRank];
    const auto batch = [&](size_t input) {
      const View& view = call.input(input);
      for (int axis = 0; axis < view.rank(); ++axis)
        strides[input][axis] = view.dim(axis) == 1 ? 0 : view.stride(axis);
      return kernels::MatrixBatch{view.as<float>(), Extents(strides[input], view.rank())};
    };
    const View& out = call.output();
    batched_gemm(batch(0), batch(1), out.shape(), call.input(0).dim(-1), out.as<float>(), call.pool());
  }

  double flops(Call& call) const override { return product_flops(call); }
};

bool has_float_weights(const Node& node) {
  const auto& op = *node.as<ops::Linear>();
  return ops::format_of<ops::Float32Weights>(op) != nullptr &&
         std::ranges::all_of(std::span(node.inputs).subspan(1, op.weights(node.inputs).size() + 2),
                             &Value::constant);
}

std::optional<Lowered> lower_linear(const Node& node, Lowering& with) {
  if (!has_float_weights(node)) return std::nullopt;
  const auto& op = *node.as<ops::Linear>();
  const std::span<Value* const> parts = op.weights(node.inputs);
  const int64_t columns = node.output()->dim(-1).value();
  const int64_t depth = parts[0]->dim(0).value();
  Lowered lowered{.inputs = {{node.inputs[0], Layout::Rows}}};
  LoweredEpilogue epilogue(op.epilogue, node, lowered.inputs);

  const bool narrows = with.options.precision == Precision::Fp16 &&
                       kernels::Int16Matrix::pays_off(depth, columns) && passes::may_take_shortcuts(node);
  std::string recipe = fmt::format("linear {} {}", narrows, epilogue.recipe());
  for (const Value* part : parts) recipe += WeightCache::fingerprint(*part->constant());
  auto weights = with.weights.get(Tensor(), recipe, [&](const Tensor& /*none*/) {
    LinearWeights made{pack_side_by_side(parts, epilogue.scales(), with.pool)};
    if (narrows) made.narrow = kernels::Int16Matrix::narrow(made.exact, with.pool);
    return made;
  });
  lowered.name =
      fmt::format("linear{} {}x{} {}", weights->narrow ? "_int16" : "", depth, columns, op.attributes());
  lowered.kernel = std::make_unique<LinearKernel>(std::move(weights), std::move(epilogue), with.tuner);
  return lowered;
}

std::optional<Lowered> lower_matmul(const Node& node, Lowering& /*with*/) {
  if (node.output()->dtype() != DType::F32) return std::nullopt;
  return Lowered{.kernel = std::make_unique<MatMulKernel>(), .inputs = operands_of(node), .name = "matmul"};
}

const Lowers<ops::Linear> kLinearLowering(lower_linear, has_float_weights);
const Lowers<ops::MatMul> kMatmulLowering(lower_matmul);

}  // namespace
}  // namespace unbent::cpu
