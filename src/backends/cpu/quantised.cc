#include <algorithm>

#include "backends/cpu/epilogue.h"
#include "backends/cpu/lowering.h"
#include "backends/cpu/window.h"
#include "base/elements.h"
#include "base/memory.h"
#include "base/platform/mapped_file.h"
#include "kernels/cpu/quantised/integer_gemm.h"
#include "kernels/cpu/quantised/narrow_gemm.h"
#include "ops/strided.h"

namespace unbent::cpu {
namespace {

using kernels::IntegerMatrix;
using kernels::NarrowMatrix;
using ops::IntegerWeights;
using ops::WeightOnly;

static_assert(WeightOnly::kRun == kernels::kRoundedRun);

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
  IntegerKernel(const Node& node, Lowering& with, std::vector<KernelInput>& inputs) {
    const auto* conv = node.as<ops::FusedConv>();
    inputs = {{node.inputs[IntegerWeights::kX], conv != nullptr ? Layout::Dense : Layout::Rows},
              {node.inputs[IntegerWeights::kZero]},
              {node.inputs[IntegerWeights::kFactors]}};
    epilogue_ = LoweredEpilogue(ops::as_product(*node.op)->epilogue, node, inputs);
    if (conv != nullptr) window_.emplace(node, conv->window, with.sizes);
    const Tensor& zeros = *node.inputs[IntegerWeights::kWeightZeros]->constant();
    const std::string recipe = "integers " + WeightCache::fingerprint(zeros);
    weights_ = with.weights.get(*node.inputs[IntegerWeights::kWeights]->constant(), recipe,
                                [&](const Tensor& weights) {
                                  const Tensor matrix = conv != nullptr ? as_matrix(weights) : weights;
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

NarrowMatrix pack_blocks(const Node& node, const ops::Dequantise& format, const float* scales,
                         ThreadPool& pool) {
  const Tensor& codes = *node.inputs[WeightOnly::kCodes]->constant();
  const int bits = format.packed_bits != 0 ? format.packed_bits : bits_of(codes.dtype());
  const int64_t depth = codes.shape()[0] * (format.packed_bits != 0 ? 8 / bits : 1);
  const int64_t columns = codes.shape()[1];
  const int64_t block = format.block != 0 ? std::min(format.block, depth) : depth;
  const auto by_block = [&](size_t input) {
    const Tensor all = ops::expanded(*node.inputs[input]->constant(), {ceil_div(depth, block), columns});
    return kernels::StridedMatrix{all.data<float>(), all.strides()[0], all.strides()[1]};
  };
  NarrowMatrix packed({bytes_of(codes), bits, format.packed_bits != 0, block, by_block(WeightOnly::kScales),
                       by_block(WeightOnly::kZeros)},
                      depth, columns, scales, pool);
  release_pages(*node.inputs[WeightOnly::kScales]->constant());
  return packed;
}

class WeightOnlyKernel final : public Kernel {
 public:
  WeightOnlyKernel(const Node& node, const WeightOnly& format, Lowering& with,
                   std::vector<KernelInput>& inputs)
      : multiply_(format.rounds_input ? kernels::rounded_gemm : kernels::narrow_gemm) {
    inputs = {{node.inputs[WeightOnly::kX], Layout::Rows}};
    epilogue_ = LoweredEpilogue(ops::as_product(*node.op)->epilogue, node, inputs);
    const std::string recipe = "weight-only " + format.blocks.attributes() + epilogue_.recipe() +
                               WeightCache::fingerprint(*node.inputs[WeightOnly::kScales]->constant()) +
                               WeightCache::fingerprint(*node.inputs[WeightOnly::kZeros]->constant());
    weights_ =
        with.weights.get(*node.inputs[WeightOnly::kCodes]->constant(), recipe, [&](const Tensor& /*codes*/) {
          return pack_blocks(node, format.blocks, epilogue_.scales(), with.pool);
        });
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

/// Broadcast weights could be far larger than the model, once packed.
bool is_packable(const Value* weights) {
  const Tensor* tensor = weights->constant();
  return tensor != nullptr && tensor->count() > 0 && extent_of(*tensor).size() >= tensor->bytes();
}

bool has_integer_weights(const Node& node) {
  constexpr int kHighestImageRank = 5;
  if (ops::format_of<IntegerWeights>(*node.op) == nullptr) return false;
  return is_packable(node.inputs[IntegerWeights::kWeights]) &&
         node.inputs[IntegerWeights::kWeightZeros]->constant() != nullptr &&
         (node.as<ops::Linear>() != nullptr || node.output()->rank() <= kHighestImageRank);
}

bool has_weight_only_blocks(const Node& node) {
  return ops::format_of<WeightOnly>(*node.op) != nullptr && is_packable(node.inputs[WeightOnly::kCodes]) &&
         std::ranges::all_of(std::span(node.inputs).subspan(WeightOnly::kCodes, WeightOnly::kBias),
                             &Value::constant);
}

std::optional<Lowered> lower_integer_product(const Node& node, Lowering& with) {
  if (!has_integer_weights(node)) return std::nullopt;
  Lowered lowered{.name = fmt::format("integer_{} {}", node.as<ops::Linear>() != nullptr ? "linear" : "conv",
                                      to_string(node.inputs[IntegerWeights::kWeights]->shape()))};
  lowered.kernel = std::make_unique<IntegerKernel>(node, with, lowered.inputs);
  return lowered;
}

std::optional<Lowered> lower_weight_only(const Node& node, Lowering& with) {
  if (!has_weight_only_blocks(node)) return std::nullopt;
  const WeightOnly& format = *ops::format_of<WeightOnly>(*node.op);
  Lowered lowered{.name = fmt::format("{}_linear {}x{}", format.rounds_input ? "rounded" : "weight_only",
                                      node.inputs[WeightOnly::kX]->dim(-1), node.output()->dim(-1))};
  lowered.kernel = std::make_unique<WeightOnlyKernel>(node, format, with, lowered.inputs);
  return lowered;
}

const Lowers<ops::Linear, ops::FusedConv> kIntegerProductLowering(lower_integer_product, has_integer_weights);
const Lowers<ops::Linear> kWeightOnlyLowering(lower_weight_only, has_weight_only_blocks);

}  // namespace
}  // namespace unbent::cpu
