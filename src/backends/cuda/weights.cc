#include "backends/cuda/weights.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "backends/cuda/specialised.h"
#include "base/elements.h"
#include "base/platform/mapped_file.h"
#include "ops/strided.h"

namespace unbent::cuda {
namespace {

using ops::IntegerWeights;
using ops::WeightOnly;

int byte_at(const Tensor& matrix, int64_t row, int64_t column) {
  const auto byte =
      static_cast<uint8_t>(matrix.data()[row * matrix.strides()[0] + column * matrix.strides()[1]]);
  return is_signed_integer(matrix.dtype()) ? static_cast<int8_t>(byte) : byte;
}

/// Those of the format, then the scale and the bias.
Values constants_of(const ops::FusedProduct& op, const Values& inputs) {
  const size_t scale = inputs.size() - op.epilogue.operand_count();
  if (ops::format_of<IntegerWeights>(op) == nullptr) return {&inputs[1], &inputs[scale + 1] + 1};
  return {inputs[IntegerWeights::kWeights], inputs[IntegerWeights::kWeightZeros], inputs[scale],
          inputs[scale + 1]};
}

/// `arrange` gets the scale, and gives the weights and their table on the host. `recipe` spells out what else
/// than the constants that depends on.
std::shared_ptr<const PackedConstants> upload(const Values& constants, Rounding rounding, std::string recipe,
                                              Lowering& with,
                                              FunctionRef<PackedConstants(const Tensor& scale)> arrange) {
  recipe += rounding == Rounding::Half ? " half" : "";
  for (const Value* constant : constants) recipe += WeightCache::fingerprint(*constant->constant());
  return with.weights.get(Tensor(), recipe, [&](const Tensor& /*none*/) {
    PackedConstants made = arrange(constants[constants.size() - 2]->constant()->dense());
    if (const Tensor bias = constants.back()->constant()->dense(); largest_in(bias) != 0) made.bias = bias;
    if (rounding == Rounding::Half && made.weights.dtype() == DType::F32) {
      made.weights = ops::converted(made.weights, DType::F16);
      if (made.bias.count() > 0) made.half_bias = ops::converted(made.bias, DType::F16);
    }
    for (Tensor* tensor : {&made.weights, &made.table, &made.scale, &made.bias, &made.half_bias}) {
      if (tensor == &made.weights || tensor->count() > 0) *tensor = with.gpu.upload(tensor->dense());
    }
    for (const Value* constant : constants) release_pages(*constant->constant());
    return made;
  });
}

PackedConstants arrange_floats(std::span<Value* const> parts, const Tensor& scales, Rounding rounding) {
  const WeightsForm form{rounding == Rounding::Half ? WeightsForm::kHalves : WeightsForm::kFloats,
                         known(parts[0]->dim(0)), static_cast<i32>(scales.count())};
  const int64_t stride = int64_t{form.slabs()} * form.slab_depth();
  const Tensor arranged = Tensor::zeros(DType::F32, {form.columns, stride});
  auto* row = arranged.data<float>();
  const auto* scale = scales.data<float>();
  for (const Value* part : parts) {
    const Tensor source = ops::converted(part->constant()->transposed(std::array{1, 0}), DType::F32).dense();
    for (int64_t column = 0; column < source.shape()[0]; ++column, ++scale, row += stride) {
      for (int64_t k = 0; k < form.depth; ++k)
        row[k] = source.data<float>()[column * form.depth + k] * *scale;
    }
  }
  return {form, arranged};
}

PackedConstants arrange_codes(const Codes& codes, const Tensor& scale) {
  const WeightsForm form{codes.bits > 4 ? WeightsForm::kCodes8 : WeightsForm::kCodes4,
                         static_cast<i32>(codes.depth), static_cast<i32>(codes.columns),
                         static_cast<i32>(codes.block_depth)};
  const PackedConstants made{form, Tensor::zeros(DType::U8, {form.columns, form.column_bytes()}),
                             Tensor::zeros(DType::F32, {form.columns, form.blocks(), 2})};
  for (int64_t column = 0; column < codes.columns; ++column) {
    uint8_t* bytes = made.weights.data<uint8_t>() + column * form.column_bytes();
    for (int64_t k = 0; k < codes.depth; ++k)
      bytes[k * form.bits() / 8] |= static_cast<int>(codes.code(k, column)) << k * form.bits() % 8;
    float* entry = made.table.data<float>() + 2 * column * form.blocks();
    for (int64_t k = 0; k < codes.depth; k += codes.block_depth) {
      const Weights::Block block = codes.block(k, column);
      *entry++ = block.zero;
      *entry++ = block.scale * scale.data<float>()[column];
    }
  }
  return made;
}

PackedConstants arrange_bytes(const Tensor& bytes, const std::vector<int64_t>& zeros, const Tensor& scale) {
  WeightsForm form{WeightsForm::kBytes, static_cast<i32>(bytes.shape()[0]),
                   static_cast<i32>(bytes.shape()[1])};
  const Tensor weights = Tensor::zeros(DType::I8, {form.columns, form.column_bytes()});
  const Tensor table(DType::I32, {form.columns, 2});
  const int offset = is_signed_integer(bytes.dtype()) ? 0 : INT8_MIN;
  for (int64_t column = 0; column < form.columns; ++column) {
    int64_t sum = 0;
    for (int64_t k = 0; k < form.depth; ++k) {
      weights.data<int8_t>()[column * form.column_bytes() + k] =
          static_cast<int8_t>(byte_at(bytes, k, column) + offset);
      sum += byte_at(bytes, k, column) - zeros[column];
    }
    table.data<int32_t>()[2 * column] = static_cast<int32_t>(zeros[column] + offset);
    table.data<int32_t>()[2 * column + 1] = static_cast<int32_t>(sum);
    form.has_zeros |= static_cast<i32>(zeros[column] + offset != 0);
  }
  const bool scales = std::ranges::any_of(to_reals(scale), [](double factor) { return factor != 1; });
  return {form, weights, table, scales ? scale : Tensor()};
}

Tensor scaled_filter(const Tensor& constant, const ops::FusedConv& op, const float* scale) {
  Tensor weights = constant.clone();
  const Shape& shape = weights.shape();
  const int64_t taps = count_of(op.window.size);
  auto* next = weights.data<float>();
  for (int64_t i = 0; i < shape[0]; ++i) {
    for (int64_t j = 0; j < shape[1]; ++j) {
      const float factor = scale[op.transposed ? i / (shape[0] / op.groups) * shape[1] + j : i];
      for (int64_t tap = 0; tap < taps; ++tap) *next++ *= factor;
    }
  }
  return weights;
}

}  // namespace

float largest_in(const Tensor& tensor) {
  const Tensor dense = ops::converted(tensor, DType::F32).dense();
  float largest = 0;
  for (const float element : std::span(dense.data<float>(), dense.count()))
    largest = std::isnan(element) ? INFINITY : std::max(largest, std::abs(element));
  return largest;
}

bool has_packable_constants(const Node& node) {
  const ops::FusedProduct& op = *ops::as_product(*node.op);
  const Values constants = constants_of(op, node.inputs);
  // The scale is folded into the weights.
  if (!std::ranges::all_of(constants, &Value::constant) ||
      std::isinf(largest_in(*constants[constants.size() - 2]->constant())))
    return false;
  const bool has_floats =
      ops::format_of<WeightOnly>(op) == nullptr && ops::format_of<IntegerWeights>(op) == nullptr;
  if (!op.is_row_wise()) return has_floats;
  const auto fits = [&](const Dim& size) { return known(size) != 0 || (has_floats && size == 0); };
  if (!fits(node.output()->dim(-1)) || !fits(node.inputs[1]->dim(0))) return false;
  if (ops::format_of<WeightOnly>(op) == nullptr) return true;
  const Codes codes(node);
  return codes.depth % 8 == 0 && codes.block_depth % 8 == 0 && std::isfinite(codes.largest());
}

Weights PackedConstants::bind() const {
  return {weights.data(), reinterpret_cast<const Weights::Block*>(table.data()),
          reinterpret_cast<const Weights::Column*>(table.data())};
}

Codes::Codes(const WeightOnly& format, const Values& inputs)
    : codes_(*inputs[WeightOnly::kCodes]->constant()) {
  const ops::Dequantise& blocks = format.blocks;
  bits = blocks.packed_bits != 0 ? blocks.packed_bits : bits_of(codes_.dtype());
  per_byte_ = blocks.packed_bits != 0 ? 8 / bits : 1;
  offset_ = is_signed_integer(codes_.dtype()) ? 1 << (bits - 1) : 0;
  depth = codes_.shape()[0] * per_byte_;
  columns = codes_.shape()[1];
  block_depth = blocks.block != 0 ? std::min(blocks.block, depth) : depth;
  const auto by_block = [&](size_t input) {
    return ops::expanded(*inputs[input]->constant(), {ceil_div(depth, block_depth), columns}).dense();
  };
  scales_ = by_block(WeightOnly::kScales);
  zeros_ = by_block(WeightOnly::kZeros);
}

float Codes::code(int64_t row, int64_t column) const {
  const int byte = byte_at(codes_, row / per_byte_, column) + offset_;
  return static_cast<float>(byte >> row % per_byte_ * bits & ((1 << bits) - 1));
}

Weights::Block Codes::block(int64_t row, int64_t column) const {
  const int64_t index = row / block_depth * columns + column;
  return {zeros_.data<float>()[index] + static_cast<float>(offset_), scales_.data<float>()[index]};
}

float Codes::largest() const {
  return (static_cast<float>(1 << bits) + largest_in(zeros_)) * largest_in(scales_);
}

std::shared_ptr<const PackedConstants> pack_linear(const ops::Linear& op, const Values& inputs,
                                                   Rounding rounding, Lowering& with) {
  const Values constants = constants_of(op, inputs);
  const auto* quantised = ops::format_of<WeightOnly>(op);
  const std::string recipe = fmt::format("linear {} {}", op.format.index(),
                                         quantised != nullptr ? quantised->blocks.attributes() : "");
  return upload(constants, rounding, recipe, with, [&](const Tensor& scale) {
    if (quantised != nullptr) return arrange_codes(Codes(*quantised, inputs), scale);
    if (ops::format_of<IntegerWeights>(op) == nullptr)
      return arrange_floats(op.weights(inputs), scale, rounding);
    return arrange_bytes(*constants[0]->constant(), to_integers(*constants[1]->constant()), scale);
  });
}

std::shared_ptr<const PackedConstants> pack_filter(const Node& node, std::span<const int> order,
                                                   Lowering& with) {
  const auto& op = *node.as<ops::FusedConv>();
  const std::string recipe = fmt::format("filter {} {} {}", op.groups, op.transposed, fmt::join(order, " "));
  return upload(constants_of(op, node.inputs), with.rounding, recipe, with, [&](const Tensor& scale) {
    return PackedConstants{
        .weights =
            scaled_filter(*node.inputs[1]->constant(), op, scale.data<float>()).transposed(order).dense()};
  });
}

}  // namespace unbent::cuda
