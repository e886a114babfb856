#include "backends/cpu/product_weights.h"
#include "backends/cpu/tuner.h"
#include "backends/cpu/window.h"
#include "base/memory.h"
#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/conv/depthwise.h"
#include "kernels/cpu/conv/transposed.h"
#include "kernels/cpu/product/batched.h"
#include "kernels/cpu/product/formats/int8.h"
#include "kernels/cpu/product/formats/wide.h"
#include "kernels/cpu/product/product.h"
#include "ops/build.h"
#include "ops/matmul.h"
#include "passes/find_products.h"

namespace unbent::cpu {
namespace {

using kernels::LeftOperand;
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

int byte_of(const View& scalar) {
  return scalar.dtype() == DType::I8 ? int{*scalar.as<int8_t>()} : int{*scalar.as<uint8_t>()};
}

/// A product with constant weights of any format. Its inputs are x; its zero point and the factors, if it is
/// of bytes; and the epilogue's.
class ProductKernel final : public Kernel {
 public:
  ProductKernel(const Node& node, Lowering& with, Lowered& lowered) : tuner_(with.tuner) {
    const ops::FusedProduct& op = *ops::as_product(*node.op);
    if (const auto* conv = node.as<ops::FusedConv>()) {
      window_.emplace(node, conv->window, with.sizes);
      kind_ = conv->transposed ? Kind::Transposed : conv->groups > 1 ? Kind::Depthwise : Kind::Conv;
    }
    lowered.inputs = {{node.inputs[0], window_ ? Layout::Dense : Layout::Rows}};
    if (std::holds_alternative<ops::IntegerWeights>(op.format)) {
      lowered.inputs.push_back({node.inputs[ops::IntegerWeights::kZero]});
      lowered.inputs.push_back({node.inputs[ops::IntegerWeights::kFactors]});
    }
    epilogue_ = LoweredEpilogue(op.epilogue, node, lowered.inputs);
    weights_ = pack_weights(node, epilogue_, with);
    lowered.name = fmt::format("{}_{} {}x{} {}", kind(), kind_ == Kind::Depthwise ? "int8" : packed().name(),
                               packed().depth(), packed().columns(), op.attributes());
  }

  void run(Call& call) const override {
    const View& x = call.input(0);
    const int64_t rows = call.output().row_count();
    if (x.dtype() == DType::F32) return run_on(LeftOperand::of(rows_of(x), rows), call);

    const View& factors = call.input(2);
    const int64_t step = factors.count() == 1 ? 0 : factors.stride(0);
    const float* fixed = epilogue_.scales();
    const auto run_with = [&](const float* scales) {
      run_on(LeftOperand::of({x.as<uint8_t>(), window_ ? x.dim(-1) : x.row_stride()}, rows,
                             {x.dtype() == DType::I8, byte_of(call.input(1)), scales}),
             call);
    };
    if (step == 1 && fixed == nullptr && kind_ == Kind::Linear) return run_with(factors.as<float>());
    const Scratch scales(packed().columns() * sizeof(float));
    const int64_t channels = call.output().dim(-1);
    for (int64_t j = 0; j < channels; ++j)
      scales.as<float>()[j] = factors.as<float>()[j * step] * (fixed != nullptr ? fixed[j] : 1);
    // A transposed convolution has columns for each tap.
    for (int64_t j = channels; j < packed().columns(); ++j)
      scales.as<float>()[j] = scales.as<float>()[j - channels];
    run_with(scales.as<float>());
  }

  double flops(Call& call) const override {
    const int64_t rows = (kind_ == Kind::Transposed ? call.input(0) : call.output()).row_count();
    return 2 * static_cast<double>(rows) * static_cast<double>(packed().depth() * packed().columns());
  }

 private:
  enum class Kind : uint8_t { Linear, Conv, Depthwise, Transposed };

  const kernels::PackedWeights& packed() const { return *weights_; }
  std::string_view kind() const {
    constexpr std::string_view kNames[] = {"linear", "conv", "depthwise", "transposed_conv"};
    return kNames[static_cast<int>(kind_)];
  }

  void run_on(const LeftOperand& x, Call& call) const {
    if (!window_) return multiply_tuned(x, call);
    const kernels::Geometry geometry = geometry_of(*window_, call);
    if (kind_ == Kind::Conv) return multiply_tuned(x.patches(geometry, call.first_row()), call);
    if (x.rows == 0) return;
    if (kind_ == Kind::Transposed)
      return convolve_transposed(x, geometry, packed(), epilogue_.bind(call), call.pool());
    kernels::depthwise({x,
                        geometry,
                        dynamic_cast<const kernels::Float32Weights&>(packed()),
                        1,
                        1,
                        {call.first_row(), call.first_row() + x.rows},
                        epilogue_.bind(call).simplified()},
                       call.pool());
  }

  void multiply_tuned(const LeftOperand& a, Call& call) const {
    const auto by = [&](Tiling tiling) { multiply(a, packed(), epilogue_.bind(call), call.pool(), tiling); };
    // Few rows leave nothing to choose, and nor does one thread's tile of a chain.
    constexpr int64_t kFewRows = 12;
    if (!tuner_ || a.rows <= kFewRows || &call.pool() == &ThreadPool::serial()) return by(Tiling::Modelled);
    // Pairs change nothing in how a product is best cut.
    const std::string_view format = packed().name().substr(0, packed().name().find("_paired"));
    const std::string key =
        fmt::format("{} {} {}x{}x{}", kind(), format, a.rows, packed().depth(), packed().columns());
    const int64_t bytes = packed().depth() * packed().columns() * int64_t{sizeof(float)};
    using enum Tiling;
    by(tuner_->choose({key, bytes, call.pool()},
                      std::vector{Modelled, ByRows, ByColumns, ShortBlocks, TallBlocks}, name_of, by));
  }

  Kind kind_ = Kind::Linear;
  std::optional<LoweredWindow> window_;
  LoweredEpilogue epilogue_;
  std::shared_ptr<const kernels::PackedWeights> weights_;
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
      const int zero = input + 2 < call.input_count() ? byte_of(call.input(input + 2)) : 0;
      return kernels::MatrixBatch{view.data, Extents(strides[input], view.rank()), view.dtype(), zero};
    };
    const View& out = call.output();
    multiply_batches(batch(0), batch(1), out.shape(), call.input(0).dim(-1), out.data, call.pool());
  }

  double flops(Call& call) const override {
    return 2 * static_cast<double>(call.output().count()) * static_cast<double>(call.input(0).dim(-1));
  }
};

/// Whether it is of bytes, float64 or wider integers, and its right operand can be packed once.
bool has_one_constant_matrix(const Node& node) {
  const Tensor* right = node.inputs[1]->constant();
  if (right == nullptr || right->count() == 0 || right->count() != count_of(Extents(right->shape()).last(2)))
    return false;
  if (node.as<ops::ByteMatMul>() != nullptr) return right->is_dense() && ops::uniform_value(node.inputs[3]);
  // Tiny matrices are not packed at all.
  constexpr int64_t kTiny = 16;
  return kernels::is_native(right->dtype()) && right->dtype() != DType::F32 && right->count() > kTiny &&
         passes::multiplies_by_weights(node);
}

Lowered lower_by_packed_numbers(const Node& node, Lowering& with) {
  struct Packed {
    std::shared_ptr<std::byte> panels;
    kernels::WideWeights weights;
  };
  const auto packed = with.weights.get(*node.inputs[1]->constant(), "wide panels", [&](const Tensor& right) {
    const kernels::Strided matrix{right.data(), right.dtype(), Extents(right.shape()).last(2),
                                  Extents(right.strides()).last(2)};
    const auto panels =
        allocate(kernels::WideWeights::bytes_for(matrix.dtype, matrix.shape[0], matrix.shape[1]));
    return Packed{panels, {matrix, panels.get(), with.pool}};
  });
  const auto run = [packed](Call& call) {
    const View& x = call.input(0);
    const auto size = static_cast<int64_t>(size_of(x.dtype()));
    multiply(
        {.bytes = {x.data, x.row_stride() * size}, .rows = call.output().row_count(), .element_size = size},
        packed->weights, {.out = kernels::OutputRows{call.output().as<float>(), packed->weights.columns()}},
        call.pool());
  };
  return Lowered{.kernel = make_kernel(run),
                 .inputs = {{node.inputs[0], Layout::Rows}},
                 .name = fmt::format("matmul_{} by weights", node.output()->dtype())};
}

Lowered lower_by_packed_bytes(const Node& node, Lowering& with) {
  const auto zero = static_cast<int64_t>(ops::uniform_value(node.inputs[3]).value_or(0));
  const auto packed = with.weights.get(
      *node.inputs[1]->constant(), fmt::format("bytes less {}", zero), [&](const Tensor& codes) {
        const int64_t columns = codes.shape().back();
        const std::vector<int64_t> zeros(columns, zero);
        return kernels::Int8Weights({codes.data<uint8_t>(), columns, 1, codes.dtype() == DType::I8},
                                    zeros.data(), codes.count() / columns, columns, with.pool);
      });
  const auto run = [packed](Call& call) {
    const View& x = call.input(0);
    const View& out = call.output();
    multiply(LeftOperand::of({x.as<uint8_t>(), x.row_stride()}, out.row_count(),
                             {x.dtype() == DType::I8, byte_of(call.input(1))}),
             *packed, {.out = kernels::OutputRows{out.as<float>(), out.row_stride()}}, call.pool());
  };
  return Lowered{.kernel = make_kernel(run),
                 .inputs = {{node.inputs[0], Layout::Rows}, {node.inputs[2]}},
                 .name = "matmul_int8 by weights"};
}

std::optional<Lowered> lower_product(const Node& node, Lowering& with) {
  if (!can_pack_weights(node)) return std::nullopt;
  Lowered lowered;
  lowered.kernel = std::make_unique<ProductKernel>(node, with, lowered);
  return lowered;
}

bool has_native_sums(const Node& node) { return kernels::is_native(node.output()->dtype()); }

bool multiplies_slabs(const Node& node) { return has_native_sums(node) && !has_one_constant_matrix(node); }

std::optional<Lowered> lower_matmul(const Node& node, Lowering& with) {
  if (has_one_constant_matrix(node))
    return node.as<ops::MatMul>() != nullptr ? lower_by_packed_numbers(node, with)
                                             : lower_by_packed_bytes(node, with);
  const DType dtype = node.inputs[0]->dtype();
  if (!has_native_sums(node)) return std::nullopt;
  return Lowered{.kernel = std::make_unique<MatMulKernel>(),
                 .inputs = operands_of(node),
                 .name = dtype == DType::F32 ? "matmul" : fmt::format("matmul_{}", dtype)};
}

const Lowers<ops::Linear, ops::FusedConv> kProductLowering(lower_product, can_pack_weights);
const Lowers<ops::MatMul, ops::ByteMatMul> kMatmulLowering(lower_matmul, nullptr, multiplies_slabs);

}  // namespace
}  // namespace unbent::cpu
