#include "ops/quantised.h"

#include <algorithm>

#include "backends/cpu/epilogue.h"
#include "backends/cpu/lowerings.h"
#include "backends/cpu/window.h"
#include "base/elements.h"
#include "base/memory.h"
#include "base/platform/mapped_file.h"
#include "kernels/cpu/quantised/integer_gemm.h"
#include "kernels/cpu/quantised/narrow_gemm.h"
#include "ops/sliding.h"
#include "ops/strided.h"

namespace unbent::cpu {
namespace {

using kernels::IntegerMatrix;
using kernels::NarrowMatrix;
using ops::IntegerProduct;
using ops::NarrowLinear;

static_assert(NarrowLinear::kRun == kernels::kRoundedRun);

kernels::ByteMatrix bytes_of(const Tensor& matrix) {
  return {matrix.data<uint8_t>(), matrix.strides()[0], matrix.strides()[1],
          is_signed_integer(matrix.dtype())};
}

double product_flops(const Call& call, int64_t depth) {
  return 2 * static_cast<double>(call.output().count()) * static_cast<double>(depth);
}

/// A convolution's [outputs, channels, size...] as [taps * channels, outputs].
Tensor as_matrix(const Tensor& filter) {
  const int64_t outputs = filter.shape()[0];
  const int64_t depth = filter.count() / outputs;
  const Tensor by_taps = filter.reshaped({outputs, filter.shape()[1], depth / filter.shape()[1]});
  return by_taps.transposed(std::array{0, 2, 1}).reshaped({outputs, depth}).transposed(std::array{1, 0});
}

class IntegerKernel final : public Kernel {
 public:
  IntegerKernel(const Node& node, const IntegerProduct& op, Lowering& with, std::vector<Operand>& inputs) {
    inputs = {{node.inputs[IntegerProduct::kX],
               op.window && !ops::is_pointwise(*op.window) ? Layout::Dense : Layout::Rows},
              {node.inputs[IntegerProduct::kZero]},
              {node.inputs[IntegerProduct::kFactors]}};
    epilogue_ = LoweredEpilogue(op.epilogue, node, inputs);
    if (op.window && !ops::is_pointwise(*op.window)) window_.emplace(node, *op.window, with.sizes);
    const Tensor& zeros = *node.inputs[IntegerProduct::kWeightZeros]->constant();
    const std::string recipe = "integers " + WeightCache::fingerprint(zeros);
    weights_ = with.weights.get(*node.inputs[IntegerProduct::kWeights]->constant(), recipe,
                                [&](const Tensor& weights) {
                                  const Tensor matrix = op.window ? as_matrix(weights) : weights;
                                  return IntegerMatrix(bytes_of(matrix), to_integers(zeros).data(),
                                                       matrix.shape()[0], matrix.shape()[1], with.pool);
                                });
  }

  void run(Call& call) const override {
    const View& x = call.input(0);
    const View& factors = call.input(2);
    const Scratch scales(weights_->columns() * sizeof(float));
    const int64_t step = factors.count() == 1 ? 0 : factors.stride(0);
    const float* fixed = epilogue_.scales();
    for (int64_t j = 0; j < weights_->columns(); ++j) {
      scales.as<float>()[j] = factors.as<float>()[j * step] * (fixed != nullptr ? fixed[j] : 1);
    }
    const bool is_signed = x.dtype() == DType::I8;
    const kernels::Geometry geometry = window_ ? geometry_of(*window_, call) : kernels::Geometry();
    const kernels::ByteRows rows{
        .bytes = {x.as<uint8_t>(), window_ ? x.dim(-1) : x.row_stride()},
        .count = call.output().row_count(),
        .is_signed = is_signed,
        .zero = kernels::ByteMatrix{call.input(1).as<uint8_t>(), 0, 0, is_signed}.at(0, 0),
        .windows = window_ ? &geometry : nullptr,
        .first_pixel = call.first_row()};
    integer_gemm(rows, *weights_, scales.as<float>(), epilogue_.bind(call), output_rows_of(call.output()),
                 call.pool());
  }

  double flops(Call& call) const override { return product_flops(call, weights_->depth()); }

 private:
  std::optional<LoweredWindow> window_;
  LoweredEpilogue epilogue_;
  std::shared_ptr<const IntegerMatrix> weights_;
};

NarrowMatrix pack_narrow(const Node& node, const ops::Dequantise& format, const float* scales,
                         ThreadPool& pool) {
  const Tensor& codes = *node.inputs[NarrowLinear::kCodes]->constant();
  const int bits = format.packed_bits != 0 ? format.packed_bits : bits_of(codes.dtype());
  const int64_t depth = codes.shape()[0] * (format.packed_bits != 0 ? 8 / bits : 1);
  const int64_t columns = codes.shape()[1];
  const int64_t block = format.block != 0 ? std::min(format.block, depth) : depth;
  const auto by_block = [&](size_t input) {
    const Tensor all = ops::expanded(*node.inputs[input]->constant(), {ceil_div(depth, block), columns});
    return kernels::StridedMatrix{all.data<float>(), all.strides()[0], all.strides()[1]};
  };
  NarrowMatrix packed({bytes_of(codes), bits, format.packed_bits != 0, block, by_block(NarrowLinear::kScales),
                       by_block(NarrowLinear::kZeros)},
                      depth, columns, scales, pool);
  release_pages(*node.inputs[NarrowLinear::kScales]->constant());
  return packed;
}

class NarrowKernel final : public Kernel {
 public:
  NarrowKernel(const Node& node, const NarrowLinear& op, Lowering& with, std::vector<Operand>& inputs)
      : multiply_(op.rounds_input ? kernels::rounded_gemm : kernels::narrow_gemm) {
    inputs = {{node.inputs[NarrowLinear::kX], Layout::Rows}};
    epilogue_ = LoweredEpilogue(op.epilogue, node, inputs);
    const std::string recipe = "narrow " + op.format.attributes() + epilogue_.recipe() +
                               WeightCache::fingerprint(*node.inputs[NarrowLinear::kScales]->constant()) +
                               WeightCache::fingerprint(*node.inputs[NarrowLinear::kZeros]->constant());
    weights_ = with.weights.get(
        *node.inputs[NarrowLinear::kCodes]->constant(), recipe,
        [&](const Tensor& /*codes*/) { return pack_narrow(node, op.format, epilogue_.scales(), with.pool); });
  }

  void run(Call& call) const override {
    const View& x = call.input(0);
    multiply_(rows_of(x), x.row_count(), *weights_, epilogue_.bind(call), output_rows_of(call.output()),
              call.pool());
  }

  double flops(Call& call) const override { return product_flops(call, weights_->depth()); }

 private:
  decltype(&kernels::narrow_gemm) multiply_;
  LoweredEpilogue epilogue_;
  std::shared_ptr<const NarrowMatrix> weights_;
};

}  // namespace

std::optional<Lowered> lower_integer_product(const Node& node, Lowering& with) {
  const auto& op = *node.as<IntegerProduct>();
  Lowered lowered{.name = fmt::format("integer_{} {}", op.window ? "conv" : "linear",
                                      to_string(node.inputs[IntegerProduct::kWeights]->shape()))};
  lowered.kernel = std::make_unique<IntegerKernel>(node, op, with, lowered.inputs);
  return lowered;
}

std::optional<Lowered> lower_narrow_linear(const Node& node, Lowering& with) {
  const auto& op = *node.as<NarrowLinear>();
  const auto weights = std::span(node.inputs).subspan(NarrowLinear::kCodes, NarrowLinear::kBias);
  if (!std::ranges::all_of(weights, &Value::constant)) return std::nullopt;
  // Broadcast weights could be far larger than the model, once packed.
  if (extent_of(*weights[0]->constant()).size() < weights[0]->constant()->bytes()) return std::nullopt;
  Lowered lowered{.name = fmt::format("{}_linear {}x{}", op.rounds_input ? "rounded" : "narrow",
                                      node.inputs[NarrowLinear::kX]->dim(-1), node.output()->dim(-1))};
  lowered.kernel = std::make_unique<NarrowKernel>(node, op, with, lowered.inputs);
  return lowered;
}

}  // namespace unbent::cpu
