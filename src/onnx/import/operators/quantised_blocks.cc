// Products and tables whose weights are quantised in blocks.

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/cancellation.h"
#include "base/platform/mapped_file.h"
#include "onnx/import/operators/quantising.h"
#include "ops/linear.h"
#include "ops/strided.h"

namespace unbent::onnx {
namespace {

int bits_attribute(const Context& c) {
  const int64_t bits = c.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail("attribute bits must be 2, 4 or 8, found {}", bits);
  return static_cast<int>(bits);
}

int64_t block_attribute(const Context& c, int64_t fallback) {
  const int64_t block = positive(c, "block_size", fallback);
  if (block >= 16 && std::has_single_bit(static_cast<uint64_t>(block))) return block;
  fail("attribute block_size must be a power of two from 16 up, found {}", block);
}

/// The order of the depth in which each block's elements are adjacent, if the blocks that "g_idx" gives are
/// constant and, but for the last, full.
std::optional<std::vector<int64_t>> order_by_block(const Context& c, const Expr& block_of, int64_t block) {
  if (block_of->constant() == nullptr) return std::nullopt;
  const Tensor known = c.concrete(block_of);
  const auto block_at = [blocks = known.data<int64_t>()](int64_t index) { return blocks[index]; };
  std::vector<int64_t> order(known.count());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, block_at);
  for (int64_t i = 0; i < std::ssize(order); ++i) {
    if (block_at(order[i]) != i / block) return std::nullopt;
  }
  return order;
}

/// Rows of packed codes, each put in this order.
Tensor reordered_codes(const Tensor& codes, int bits, std::span<const int64_t> order) {
  const Tensor result(DType::U8, codes.shape());
  std::fill_n(result.data<uint8_t>(), result.count(), 0);
  for (int64_t start = 0; start < codes.count(); start += codes.shape()[1]) {
    poll_cancellation();
    const uint8_t* from = codes.data<uint8_t>() + start;
    uint8_t* to = result.data<uint8_t>() + start;
    for (size_t i = 0; i < order.size(); ++i) {
      const size_t bit = order[i] * bits;
      to[i * bits / 8] |= (from[bit / 8] >> bit % 8 & ((1 << bits) - 1)) << i * bits % 8;
    }
  }
  release_pages(codes);
  return result;
}

void matmul_n_bits(Context& c) {
  const int bits = bits_attribute(c);
  const int64_t block = block_attribute(c, 0);
  const int64_t columns = positive(c, "N");
  const int64_t depth = positive(c, "K");
  const int64_t blocks = (depth + block - 1) / block;
  const auto by_column = [&](size_t index) {
    return input(c, index).reshape({columns, floor_div(product(c.input(index)->shape()), columns)});
  };
  if (c.input(1)->dtype() != DType::U8) fail("expected uint8 weights, found {}", c.input(1)->dtype());
  Expr codes = input(c, 1).reshape({columns, blocks * block * bits / 8});
  const Expr scales = input(c, 2).reshape({columns, blocks}).to(DType::F32);
  const Expr zeros = c.has_input(3) ? unpacked_zeros(c, by_column(3), bits, blocks) : middle_code(c, bits, 2);
  Expr x = input_of_rank_from(c, 0, 1).to(DType::F32);
  c.b.require(equal(x->dim(-1), depth), "expected inputs of width {}, found {}", {depth, x->dim(-1)});
  const auto finish = [&](const Expr& sums) {
    const Expr y = sums.to(c.input(0)->dtype());
    c.set_output(c.has_input(5) ? y + input(c, 5) : y);
  };

  if (c.has_input(4)) {
    const Expr block_of = input(c, 4, 1).slice(0, 0, depth).to(DType::I64);
    const auto order = codes->constant() != nullptr ? order_by_block(c, block_of, block) : std::nullopt;
    if (!order) {
      const Expr whole = dequantised(codes, ExprOrNumber(1).beside(x).with_rank(2),
                                     zero(c.b, DType::U8).with_rank(2), ops::Dequantise(1, 0, bits % 8));
      const Expr centred = whole.slice(1, 0, depth) - (c.has_input(3) ? zeros.gather(block_of, 1) : zeros);
      return finish(x.matmul((centred * scales.gather(block_of, 1)).transpose({1, 0})));
    }
    if (!std::ranges::is_sorted(*order)) {
      codes = codes.with(c.b.constant(reordered_codes(c.concrete(codes), bits, *order)));
      x = x.gather(c.b.constant(Tensor::of({depth}, *order)), x->rank() - 1);
    }
  }

  // Level 4 is the model's consent to int8 inputs. ONNX Runtime makes no use of it beside "g_idx".
  const bool rounds =
      c.integer("accuracy_level", 0) == 4 && block % ops::WeightOnly::kRun == 0 && !c.has_input(4);
  const Values operands{x.pad(x->rank() - 1, 0, blocks * block - depth), codes.transpose({1, 0}),
                        scales.transpose({1, 0}), zeros.transpose({1, 0})};
  finish(x.with(c.b.add(ops::Linear(ops::WeightOnly{ops::Dequantise(0, block, bits % 8), rounds}),
                        ops::with_neutral_epilogue(c.b, operands, columns))));
}

/// bitsandbytes' FP4 (0) or NF4 (1), as float32 [rows, width]. A byte's high bits come first, and blocks run
/// on from one row into the next.
Tensor decoded_floats(const Tensor& codes, const Tensor& largest, int64_t type, int64_t block, Shape shape) {
  static constexpr float kLevels[2][16] = {
      {0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F, 0, -1.0F / 192, -2.0F / 3, -1, -1.0F / 3,
       -0.5F, -1.0F / 6, -0.25F},
      {-1, -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.184773430F, -0.0910500363F, 0,
       0.0795802996F, 0.160930201F, 0.246112302F, 0.337915242F, 0.440709829F, 0.562617004F, 0.722956836F, 1}};
  if (type != 0 && type != 1) fail("attribute quant_type must be 0 (FP4) or 1 (NF4), found {}", type);
  const Tensor weights(DType::F32, std::move(shape));
  const uint8_t* from = codes.data<uint8_t>();
  float* to = weights.data<float>();
  WorkMeter meter;
  for (int64_t start = 0; start < weights.count(); start += block) {
    meter.add(block);
    const float scale = largest.data<float>()[start / block];
    for (int64_t i = start, end = std::min(start + block, weights.count()); i < end; ++i)
      to[i] = kLevels[type][i % 2 == 0 ? from[i / 2] / 16 : from[i / 2] % 16] * scale;
  }
  release_pages(codes);
  return weights;
}

/// The weights are decoded here, so that they are packed in a branch too, where merged decoders have them.
void matmul_bnb4(Context& c) {
  const int64_t block = block_attribute(c, 0);
  const Shape shape = {positive(c, "N"), positive(c, "K")};
  const auto vector_input = [&](size_t index, int64_t expected, DType dtype) {
    const Tensor found = c.concrete(c.input(index));
    expect_count(fmt::format("input {}", index), found.count(), expected);
    return ops::converted(found, dtype);
  };
  if (c.input(1)->dtype() != DType::U8) fail("expected uint8 weights, found {}", c.input(1)->dtype());
  if (!is_float(c.input(2)->dtype())) fail("expected scales of floats, found {}", c.input(2)->dtype());
  const Tensor codes = vector_input(1, ceil_div(shape[0] * shape[1], 2), DType::U8);
  const Tensor largest = vector_input(2, ceil_div(shape[0] * shape[1], block), DType::F32);
  const Expr weights(c.b,
                     c.b.constant(decoded_floats(codes, largest, c.integer("quant_type"), block, shape)));
  const Expr x = input_of_rank_from(c, 0, 1);
  c.set_output(
      x.to(DType::F32).matmul(c.flag("transB", true) ? weights.transpose({1, 0}) : weights).to(x->dtype()));
}

void gather_block_quantized(Context& c) {
  const Expr codes = input(c, 0);
  const Expr scales = input(c, 2, codes->rank());
  const int axis = ops::normal_axis(c.integer("quantize_axis", 1), codes->rank());
  const bool has_bytes = codes->dtype() == DType::U8;
  const int bits = has_bytes ? bits_attribute(c) : 8;
  if (bits != 8 && axis != codes->rank() - 1)
    fail("expected packed codes to be quantised along their last axis, found axis {}", axis);
  const int64_t block = c.integer("block_size", 1) == 0 ? 0 : block_attribute(c, 128);
  const Expr zeros = c.has_input(3) ? unpacked_zeros(c, input(c, 3, codes->rank()), bits, scales->dim(-1))
                     : has_bytes    ? middle_code(c, bits, codes->rank())
                                    : zero(c.b, DType::F32).with_rank(codes->rank());
  const Expr table = dequantised(codes, scales.to(DType::F32), zeros, ops::Dequantise(axis, block, bits % 8));
  c.set_output(table.gather(c.input(1), ops::normal_axis(c.integer("gather_axis", 0), codes->rank()))
                   .to(scales->dtype()));
}

constexpr Operator kTable[] = {
    {"GatherBlockQuantized",
     gather_block_quantized,
     {4, "bits block_size gather_axis quantize_axis"},
     1,
     kMicrosoft},
    {"MatMulBnb4", matmul_bnb4, {3, "K N block_size quant_type transB"}, 1, kMicrosoft},
    {"MatMulNBits", matmul_n_bits, {6, "K N accuracy_level bits block_size"}, 1, kMicrosoft},
};

}  // namespace

Operators quantised_block_operators() { return kTable; }

}  // namespace unbent::onnx
