#include "ops/byte_fields.h"

#include <algorithm>

#include "ir/storable.h"
#include "ops/expr.h"
#include "ops/inference.h"

namespace unbent::ops {
namespace {

constexpr int kSpan = DecodeRows::kSpan;

void check_bits(const CodeBits& bits, int64_t count, int block_bytes) {
  UNBENT_CHECK(bits.width >= 1 && bits.width <= 8 && std::ssize(bits.places) == count);
  for (const int place : bits.places)
    UNBENT_CHECK(place >= 0 && place / 8 < block_bytes && place % 8 + bits.width <= 8);
  for (int64_t start = 0; start < count; start += kSpan) {
    const auto [first, last] =
        std::ranges::minmax(std::span(bits.places).subspan(start, std::min<int64_t>(kSpan, count - start)));
    UNBENT_CHECK(last / 8 - first / 8 < kSpan);
  }
}

Expr unpacked(const Expr& bytes, const CodeBits& bits) {
  const int64_t count = std::ssize(bits.places);
  std::vector<int64_t> places(count);
  std::vector<uint8_t> shifts(count);
  for (int64_t code = 0; code < count; ++code) {
    places[code] = bits.places[code] / 8;
    shifts[code] = bits.places[code] % 8;
  }
  Builder& b = bytes.builder();
  const Expr holders = bytes.gather(b.constant(Tensor::of({count}, places)), 1);
  if (bits.width == 8) return holders.convert(Fn::Bitcast, DType::I8);
  return combine(Fn::ShiftRight, holders, bytes.with(b.constant(Tensor::of({count}, shifts)))) &
         ((1 << bits.width) - 1);
}

/// How many a row has.
int64_t checked_blocks(const Fact& bytes, int block_bytes) {
  UNBENT_CHECK(bytes.dtype == DType::U8 && rank_of(bytes) == 2 && bytes.shape[1].is_constant());
  UNBENT_CHECK(block_bytes > 0 && bytes.shape[1].value() > 0 && bytes.shape[1].value() % block_bytes == 0);
  return bytes.shape[1].value() / block_bytes;
}

int checked_size(DType dtype) {
  UNBENT_CHECK(dtype == DType::F16 || dtype == DType::BF16 || dtype == DType::F32);
  return static_cast<int>(size_of(dtype));
}

}  // namespace

Facts JoinBytes::infer(Inference& in) const {
  expect_tensors(in, 1);
  const int64_t blocks = checked_blocks(in[0], block_bytes);
  UNBENT_CHECK(offset >= 0 && offset <= block_bytes - checked_size(dtype));
  return {tensor_fact(dtype, {in[0].shape[0], blocks})};
}

Values JoinBytes::decompose(Builder& b, const Values& inputs) const {
  const auto byte = [&](int index) {
    return Expr(b, inputs[0])
        .slice(1, offset + index, floor_div(inputs[0]->dim(1), block_bytes), block_bytes)
        .to(dtype == DType::F32 ? DType::U32 : DType::U16);
  };
  Expr sum = byte(0);
  for (int i = 1; i < checked_size(dtype); ++i) sum = sum | combine(Fn::ShiftLeft, byte(i), 8 * i);
  return {sum.convert(Fn::Bitcast, dtype)};
}

Facts LookUpBytes::infer(Inference& in) const {
  expect_tensors(in, 2);
  const int64_t width = checked_blocks(in[0], dtype == DType::U8 ? 1 : checked_size(dtype));
  UNBENT_CHECK(in[1].dtype == DType::I64 && rank_of(in[1]) == 2 && in[1].shape[1] == 1);
  in.require(less(0, in[0].shape[0]), "expected a table of 1 or more rows");
  UNBENT_CHECK(!widens || dtype == DType::F16 || dtype == DType::BF16);
  return {tensor_fact(widens ? DType::F32 : dtype, {in[1].shape[0], width})};
}

Values LookUpBytes::decompose(Builder& b, const Values& inputs) const {
  const Expr table(b, inputs[0]);
  const Expr indices = table.with(inputs[1]).squeeze(1);
  const Expr rows = table.gather(where((indices >= 0) & (indices < table->dim(0)), indices, 0), 0);
  if (dtype == DType::U8) return {rows};
  return {rows.with(JoinBytes(dtype, checked_size(dtype), 0).decompose(b, {rows})[0])
              .to(widens ? DType::F32 : dtype)};
}

Facts DecodeRows::infer(Inference& in) const {
  expect_tensors(in, in.size() > kMinima ? 3 : 2);
  const auto& [low, high, levels, zero] = codes;
  const int64_t count = std::ssize(low.places);
  const int64_t blocks = checked_blocks(in[kBytes], block_bytes);
  UNBENT_CHECK(block_bytes >= kSpan && zero >= 0 && zero <= UINT8_MAX);
  check_bits(low, count, block_bytes);
  if (high) check_bits(*high, count, block_bytes);
  const int width = low.width + (high ? high->width : 0);
  UNBENT_CHECK((!high || width < 8) && (levels.empty() || (width <= 4 && std::ssize(levels) == 1 << width)));
  UNBENT_CHECK(std::ranges::all_of(levels, std::in_range<int8_t, int>));
  const Dims& scales = in[kScales].shape;
  UNBENT_CHECK(in[kScales].dtype == DType::F32 && scales.size() == 2 && scales[1].is_constant());
  const int64_t groups = scales[1].value() / blocks;
  UNBENT_CHECK(scales[1] == groups * blocks && groups > 0 && groups <= count);
  UNBENT_CHECK(groups == 1 || count % (groups * kSpan) == 0);
  UNBENT_CHECK(in.size() <= kMinima || (in[kMinima].dtype == DType::F32 && in[kMinima].shape == scales));
  const Dim rows = agree(in, in[kBytes].shape[0], scales[0], "the rows of scales");
  return {tensor_fact(DType::F32, {rows, Dim(blocks) * count})};
}

Values DecodeRows::decompose(Builder& b, const Values& inputs) const {
  const auto& [low, high, levels, zero] = codes;
  const Dim& rows = inputs[kBytes]->dim(0);
  const Dim blocks = floor_div(inputs[kBytes]->dim(1), block_bytes);
  const Dim count = blocks * std::ssize(low.places);
  const Expr bytes = Expr(b, inputs[kBytes]).reshape({rows * blocks, block_bytes});
  Expr x = unpacked(bytes, low);
  if (high) x = x | combine(Fn::ShiftLeft, unpacked(bytes, *high), low.width);
  if (!levels.empty()) x = bytes.with(b.constant(Tensor::of({std::ssize(levels)}, levels))).gather(x, 0);
  const Dim& groups = inputs[kScales]->dim(1);
  const auto by_group = [&](Input input) { return bytes.with(inputs[input]).unsqueeze(2); };
  const Expr y =
      (x.reshape({rows, groups, floor_div(count, groups)}).to(DType::F32) - zero) * by_group(kScales);
  return {(inputs.size() > kMinima ? y - by_group(kMinima) : y).reshape({rows, count})};
}

const Storable kStorable{JoinBytes(DType::F32, 0, 0), LookUpBytes(DType::U8), DecodeRows({}, 0)};

}  // namespace unbent::ops
