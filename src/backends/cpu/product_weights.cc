#include "backends/cpu/product_weights.h"

#include <algorithm>

#include "base/elements.h"
#include "base/platform/mapped_file.h"
#include "ir/core_ops.h"
#include "kernels/cpu/product/formats/choice.h"
#include "kernels/cpu/product/formats/int8.h"
#include "kernels/cpu/product/formats/weight_only.h"
#include "ops/strided.h"
#include "passes/shortcuts.h"
#include "passes/trained_weights.h"

namespace unbent::cpu {
namespace {

using ops::IntegerWeights;
using ops::WeightOnly;
using Packed = std::shared_ptr<const kernels::PackedWeights>;
using Made = std::unique_ptr<const kernels::PackedWeights>;

static_assert(WeightOnly::kRun == kernels::RoundedRun::kLength);

Packed get(Lowering& with, const Tensor& weights, const std::string& recipe,
           FunctionRef<Made(const Tensor&)> make) {
  const std::shared_ptr<const Made> made = with.weights.get(weights, recipe, make);
  return {made, made->get()};
}

bool can_pack(const ops::Float32Weights& /*format*/, const Node& node) {
  return node.as<ops::Linear>() != nullptr &&
         std::ranges::all_of(ops::as_product(*node.op)->weights(node.inputs), &Value::constant);
}

/// Rows whose number is open are taken to be many, but in a loop, where each turn is usually one token or
/// frame.
kernels::RowKind row_kind(const Node& node) {
  constexpr int64_t kFewRows = 12;
  const Dims& shape = node.output()->shape();
  const Bounds rows = product(std::span(shape).first(shape.size() - 1)).bounds();
  const Node* owner = node.parent->owner;
  while (owner != nullptr && owner->as<Loop>() == nullptr) owner = owner->parent->owner;
  return (owner != nullptr ? rows.low : rows.high) <= kFewRows ? kernels::RowKind::Few
                                                               : kernels::RowKind::Many;
}

/// Whether narrow weights are offered int16.
bool may_round(const Node& node, const Lowering& with) {
  return with.options.precision == Precision::Fp16 && !ops::as_product(*node.op)->reaches_jump &&
         row_kind(node) == kernels::RowKind::Many;
}

/// Reads the parts where they lie, aligned or not, so that loading copies each weight once.
Packed pack(const ops::Float32Weights& /*format*/, const Node& node, const LoweredEpilogue& epilogue,
            Lowering& with) {
  const std::span<Value* const> parts = ops::as_product(*node.op)->weights(node.inputs);
  const int64_t depth = parts[0]->dim(0).value();
  const int64_t columns = node.output()->dim(-1).value();
  const bool half = with.options.precision == Precision::Fp16;
  std::string recipe =
      fmt::format("linear {} {}", ops::as_product(*node.op)->reaches_jump, epilogue.recipe());
  std::vector<kernels::JoinedColumns::Part> sources;
  for (const Value* part : parts) {
    recipe += WeightCache::fingerprint(*part->constant());
    sources.push_back({floats_of(*part->constant()), part->dim(1).value()});
  }
  return get(with, Tensor(), recipe, [&](const Tensor& /*none*/) {
    auto packed = kernels::pack_floats(
        {kernels::JoinedColumns{sources, depth, epilogue.scales()}, depth, columns},
        {half, [&] { return passes::columns_as_written(node); }}, with.pool, row_kind(node));
    for (const Value* part : parts) release_pages(*part->constant());
    return packed;
  });
}

bool can_pack(const ops::HalfWeights& /*format*/, const Node& node) {
  return std::ranges::all_of(ops::as_product(*node.op)->weights(node.inputs), is_stored_whole);
}

Packed pack(const ops::HalfWeights& /*format*/, const Node& node, const LoweredEpilogue& epilogue,
            Lowering& with) {
  const std::span<Value* const> parts = ops::as_product(*node.op)->weights(node.inputs);
  std::string recipe = fmt::format("halves {} {}", may_round(node, with), epilogue.recipe());
  std::vector<kernels::HalfColumns> sources;
  for (const Value* part : parts) {
    recipe += WeightCache::fingerprint(*part->constant());
    sources.push_back(halves_of(*part->constant()));
  }
  return get(with, Tensor(), recipe, [&](const Tensor& /*none*/) {
    auto packed =
        std::make_unique<kernels::HalfWeights>(sources, parts[0]->dim(0).value(), epilogue.scales(),
                                               kernels::HalfWeights::tile_for(parts[0]->dtype()), with.pool);
    if (may_round(node, with))
      packed->offer_int16({true, [&] { return passes::columns_as_written(node); }}, with.pool);
    for (const Value* part : parts) release_pages(*part->constant());
    return packed;
  });
}

bool can_pack(const IntegerWeights& /*format*/, const Node& node) {
  constexpr int kHighestImageRank = 5;
  if (const auto* conv = node.as<ops::FusedConv>(); conv != nullptr && conv->groups > 1) {
    const bool is_depthwise =
        node.inputs[0]->dim(-1) == conv->groups && node.output()->dim(-1) == conv->groups;
    if (!is_depthwise || conv->transposed || count_of(conv->window.size) > IntegerWeights::kMostDepthwiseTaps)
      return false;
  }
  return is_stored_whole(node.inputs[IntegerWeights::kWeights]) &&
         node.inputs[IntegerWeights::kWeightZeros]->constant() != nullptr &&
         (node.as<ops::Linear>() != nullptr || node.output()->rank() <= kHighestImageRank);
}

/// A convolution's [outputs, channels, size...] as [taps * channels, outputs].
Tensor as_matrix(const Tensor& filter) {
  const int64_t outputs = filter.shape()[0];
  const int64_t depth = filter.count() / outputs;
  const Tensor by_taps = filter.reshaped({outputs, filter.shape()[1], depth / filter.shape()[1]});
  return by_taps.transposed(std::array{0, 2, 1}).reshaped({outputs, depth}).transposed(std::array{1, 0});
}

/// A transposed convolution's [channels, outputs, size...] as [channels, taps * outputs].
Tensor as_spreading_matrix(const Tensor& filter) {
  const int64_t channels = filter.shape()[0];
  const int64_t columns = filter.count() / channels;
  const Tensor by_taps = filter.reshaped({channels, filter.shape()[1], columns / filter.shape()[1]});
  return by_taps.transposed(std::array{0, 2, 1}).reshaped({channels, columns});
}

Made as_whole_floats(kernels::ByteMatrix codes, int64_t depth, std::span<const int64_t> zeros,
                     ThreadPool& pool) {
  const auto write = [&](int64_t first, int64_t count, kernels::OutputRows panel) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t j = 0; j < panel.stride; ++j)
        panel.row(k)[j] = j < count ? static_cast<float>(codes.at(k, first + j) - zeros[first + j]) : 0;
    }
  };
  return std::make_unique<kernels::Float32Weights>(kernels::FloatSource{write, depth, std::ssize(zeros)},
                                                   pool);
}

Packed pack(const IntegerWeights& /*format*/, const Node& node, const LoweredEpilogue& /*epilogue*/,
            Lowering& with) {
  const Tensor& zero_points = *node.inputs[IntegerWeights::kWeightZeros]->constant();
  const auto* conv = node.as<ops::FusedConv>();
  const bool is_transposed = conv != nullptr && conv->transposed;
  const bool is_depthwise = conv != nullptr && conv->groups > 1;
  const auto make = [&](const Tensor& weights) -> Made {
    const Tensor matrix = is_transposed     ? as_spreading_matrix(weights)
                          : conv != nullptr ? as_matrix(weights)
                                            : weights;
    const int64_t depth = matrix.shape()[0];
    std::vector<int64_t> zeros = to_integers(zero_points);
    for (size_t tap = 0; std::ssize(zeros) < matrix.shape()[1]; ++tap) zeros.push_back(int64_t{zeros[tap]});
    if (is_depthwise) return as_whole_floats(bytes_of(matrix), depth, zeros, with.pool);
    return std::make_unique<kernels::Int8Weights>(bytes_of(matrix), zeros.data(), depth, matrix.shape()[1],
                                                  with.pool);
  };
  return get(
      with, *node.inputs[IntegerWeights::kWeights]->constant(),
      fmt::format("integers {} {} {}", is_transposed, is_depthwise, WeightCache::fingerprint(zero_points)),
      make);
}

bool can_pack(const WeightOnly& /*format*/, const Node& node) {
  return is_stored_whole(node.inputs[WeightOnly::kCodes]) &&
         node.inputs[WeightOnly::kScales]->constant() != nullptr &&
         node.inputs[WeightOnly::kZeros]->constant() != nullptr;
}

Packed pack(const WeightOnly& format, const Node& node, const LoweredEpilogue& epilogue, Lowering& with) {
  const ops::Dequantise& blocks = format.blocks;
  const Tensor& codes = *node.inputs[WeightOnly::kCodes]->constant();
  const Tensor& scales = *node.inputs[WeightOnly::kScales]->constant();
  const Tensor& zeros = *node.inputs[WeightOnly::kZeros]->constant();
  const int bits = blocks.packed_bits != 0 ? blocks.packed_bits : bits_of(codes.dtype());
  const int64_t depth = codes.shape()[0] * (blocks.packed_bits != 0 ? 8 / bits : 1);
  const int64_t columns = codes.shape()[1];
  const int64_t block = blocks.block != 0 ? std::min(blocks.block, depth) : depth;
  const std::string recipe = fmt::format("weight-only {} {} {} {}{}{}", blocks.attributes(),
                                         format.rounds_input, may_round(node, with), epilogue.recipe(),
                                         WeightCache::fingerprint(scales), WeightCache::fingerprint(zeros));
  return get(with, codes, recipe, [&](const Tensor& /*codes*/) {
    const auto by_block = [&](const Tensor& some) {
      return floats_of(ops::expanded(some, {ceil_div(depth, block), columns}));
    };
    const kernels::QuantisedBlocks source{bytes_of(codes),  bits,           blocks.packed_bits != 0, block,
                                          by_block(scales), by_block(zeros)};
    auto packed = std::make_unique<kernels::WeightOnlyWeights>(
        source, depth, columns, epilogue.scales(),
        kernels::WeightOnlyWeights::tile_for(bits, format.rounds_input), with.pool);
    const auto is_zero = [&](int64_t row, int64_t column) { return source.is_zero(row, column); };
    const auto plain_columns = [&] { return passes::untrained_columns(scales, depth, columns, is_zero); };
    if (may_round(node, with)) packed->offer_int16({true, plain_columns}, with.pool);
    release_pages(scales);
    return packed;
  });
}

}  // namespace

kernels::StridedMatrix floats_of(const Tensor& matrix) {
  return {matrix.data<float>(), matrix.strides()[0], matrix.strides()[1]};
}

kernels::ByteMatrix bytes_of(const Tensor& matrix) {
  return {matrix.data<uint8_t>(), matrix.strides()[0], matrix.strides()[1],
          is_signed_integer(matrix.dtype())};
}

kernels::HalfColumns halves_of(const Tensor& matrix) {
  return {matrix.data(), matrix.strides()[0], matrix.strides()[1], matrix.shape()[1]};
}

bool is_stored_whole(const Value* weights) {
  const Tensor* tensor = weights->constant();
  return tensor != nullptr && tensor->count() > 0 && extent_of(*tensor).size() >= tensor->bytes();
}

bool can_pack_weights(const Node& node) {
  const ops::FusedProduct& op = *ops::as_product(*node.op);
  const auto scale_and_bias = std::span(node.inputs).last(op.epilogue.operand_count()).first(2);
  return std::ranges::all_of(scale_and_bias, &Value::constant) &&
         std::visit([&](const auto& format) { return can_pack(format, node); }, op.format);
}

Packed pack_weights(const Node& node, const LoweredEpilogue& epilogue, Lowering& with) {
  return std::visit([&](const auto& format) { return pack(format, node, epilogue, with); },
                    ops::as_product(*node.op)->format);
}

}  // namespace unbent::cpu
