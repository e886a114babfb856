#pragma once

#include <functional>

#include "base/check.h"
#include "base/narrow_float.h"
#include "dice.h"
#include "kernels/cpu/product/formats/half.h"
#include "kernels/cpu/product/formats/int8.h"
#include "kernels/cpu/product/formats/scaled.h"
#include "kernels/cpu/product/formats/weight_only.h"
#include "kernels/cpu/product/product.h"

namespace unbent::kernels::dense_test {

struct Sizes {
  int64_t rows;
  int64_t depth;
  int64_t columns;
};

/// Whether its format takes another tile for more than two or three rows.
inline bool is_for_few_rows(const Tile& tile) { return tile.left == Left::FewFloats; }

inline DType dtype_held(Right half) { return half == Right::Float16 ? DType::F16 : DType::BF16; }

inline bool rounds(const Tile& tile) { return is_int16(tile.left); }

/// Of a sum of products of floats from -1 to 1. In int16 that is six standard deviations of the error, which
/// is 1e-5 of the product of the two norms.
inline double tolerance_of(const Tile& tile, int64_t depth) {
  return rounds(tile) ? 6e-5 * static_cast<double>(depth) / 3 * 1.5 : 1e-7 * static_cast<double>(depth + 10);
}

/// Random operands in the formats that a tile reads. Tests and benchmarks of tiles start from this.
class ProductCase {
 public:
  /// What the depth must be a multiple of.
  static int64_t depth_unit(const Tile& tile) {
    return tile.left == Left::Runs ? RoundedRun::kLength : has_codes(tile) ? 8 : 1;
  }

  ProductCase(Dice& dice, const Tile& tile, Sizes sizes, ThreadPool& pool) : sizes_(sizes) {
    if (Int8Weights::suits(tile)) {
      make_bytes(dice, tile, pool);
      return;
    }
    floats = dice.floats(sizes.rows * sizes.depth);
    left = LeftOperand::of(Rows{floats.data(), sizes.depth}, sizes.rows);
    left_at_ = [this](int64_t i, int64_t k) { return floats[i * sizes_.depth + k]; };
    if (is_half(tile.right)) {
      make_halves(dice, tile, pool);
      return;
    }
    has_codes(tile) ? make_codes(dice, tile, pool) : make_floats(dice, tile, pool);
  }
  ProductCase(const ProductCase&) = delete;
  ProductCase& operator=(const ProductCase&) = delete;

  std::vector<double> sums() const {
    std::vector<double> sums(sizes_.rows * sizes_.columns);
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      for (int64_t k = 0; k < sizes_.depth; ++k)
        sums[i] += left_at_(i / sizes_.columns, k) * right_at_(k, i % sizes_.columns);
    }
    return sums;
  }

  /// The elements of a float32 left operand.
  std::vector<float> floats;
  LeftOperand left;
  std::unique_ptr<PackedWeights> weights;
  /// Of a sum.
  double tolerance = 0;

 private:
  static bool has_codes(const Tile& tile) {
    return tile.right == Right::Codes4 || tile.right == Right::Codes8;
  }

  void make_floats(Dice& dice, const Tile& tile, ThreadPool& pool) {
    const std::vector<float> b = dice.floats(sizes_.depth * sizes_.columns);
    right_at_ = [b, this](int64_t k, int64_t j) { return b[k * sizes_.columns + j]; };
    const JoinedColumns::Part parts[] = {{{b.data(), sizes_.columns}, sizes_.columns}};
    const JoinedColumns write{parts, sizes_.depth};
    const FloatSource source{write, sizes_.depth, sizes_.columns};
    weights = tile.right == Right::Scaled
                  ? std::unique_ptr<PackedWeights>(ScaledWeights::pack(source, tile, {}, pool))
                  : std::make_unique<Float32Weights>(source, pool);
    UNBENT_CHECK(weights != nullptr);
    tolerance = tolerance_of(tile, sizes_.depth);
  }

  /// In two parts, transposed or not, at an odd address.
  void make_halves(Dice& dice, const Tile& tile, ThreadPool& pool) {
    const auto [rows, depth, columns] = sizes_;
    const DType dtype = dtype_held(tile.right);
    std::vector<uint16_t> halves;
    for (const float x : dice.floats(depth * columns)) halves.push_back(encode_float(dtype, x, false));
    right_bytes_.resize(1 + halves.size() * kHalfBytes);
    std::memcpy(&right_bytes_[1], halves.data(), halves.size() * kHalfBytes);
    const auto* data = reinterpret_cast<const std::byte*>(&right_bytes_[1]);
    const int64_t split = dice.between(0, columns - 1);
    const HalfColumns first =
        dice.one_in(2) ? HalfColumns{data, columns, 1, split} : HalfColumns{data, 1, depth, split};
    const HalfColumns parts[] = {
        first, {first.at(0, split), first.row_stride, first.column_stride, columns - split}};
    if (dice.one_in(2)) scales_ = dice.floats(columns);
    weights =
        std::make_unique<HalfWeights>(parts, depth, scales_.empty() ? nullptr : scales_.data(), tile, pool);
    right_at_ = [=, this](int64_t k, int64_t j) {
      return decode_float(dtype, halves[k * first.row_stride + j * first.column_stride]) *
             (scales_.empty() ? 1 : scales_[j]);
    };
    tolerance = tolerance_of(tile, depth);
  }

  void make_bytes(Dice& dice, const Tile& tile, ThreadPool& pool) {
    const auto [rows, depth, columns] = sizes_;
    // Inputs at an end of their range, and weights of one sign, come closest to overflowing 16 bits.
    const int64_t extreme = dice.one_in(2) ? 127 : 254;
    left_bytes_ =
        dice.one_in(2) ? dice.bytes(rows * depth, extreme, extreme + 1) : dice.bytes(rows * depth, 0, 255);
    right_bytes_ = dice.bytes(depth * columns, 0, (32 << dice.between(0, 3)) - 1);
    const ByteMatrix a{left_bytes_.data(), depth, 1, dice.one_in(2)};
    const ByteMatrix b{right_bytes_.data(), columns, 1, dice.one_in(2)};
    const auto zero = static_cast<int>(dice.between(0, 127));
    std::vector<int64_t> zeros(columns);
    if (dice.one_in(2)) std::ranges::generate(zeros, [&] { return dice.between(0, 127); });
    // Powers of two keep the sums exact.
    scales_.resize(columns);
    std::ranges::generate(scales_, [&] { return 0x1p-24F * static_cast<float>(1 << dice.between(0, 2)); });
    left = LeftOperand::of({a.data, depth}, rows, {a.is_signed, zero, scales_.data()});
    weights = std::make_unique<Int8Weights>(b, zeros.data(), depth, columns, pool, tile);
    left_at_ = [=](int64_t i, int64_t k) { return a.at(i, k) - zero; };
    right_at_ = [=, this](int64_t k, int64_t j) {
      return static_cast<double>(b.at(k, j) - zeros[j]) * scales_[j];
    };
  }

  void make_codes(Dice& dice, const Tile& tile, ThreadPool& pool) {
    const int64_t columns = sizes_.columns;
    const int bits = tile.right == Right::Codes8 ? 8 : 2 << dice.between(0, 1);
    const int64_t unit = depth_unit(tile);
    const int64_t block = unit * dice.between(1, 4);
    right_bytes_ = dice.bytes(sizes_.depth * bits / 8 * columns, 0, 255);
    scales_ = dice.floats(sizes_.depth / unit * columns);
    std::vector<float> zeros = dice.floats(std::ssize(scales_));
    const int64_t varies = dice.between(0, 1);
    if (!dice.one_in(3)) zeros[0] = static_cast<float>(dice.between(0, (1 << bits) - 1));
    const ByteMatrix codes = dice.one_in(2) ? ByteMatrix{right_bytes_.data(), columns, 1}
                                            : ByteMatrix{right_bytes_.data(), 1, sizes_.depth * bits / 8};
    // Each run of these is already rounded.
    for (size_t i = 0; i < floats.size(); ++i)
      floats[i] = static_cast<float>(i % unit == 0 ? 127 : dice.between(-127, 127)) / 8192;
    const QuantisedBlocks source{
        codes, bits, bits < 8, block, {scales_.data(), columns}, {zeros.data(), columns * varies, varies}};
    weights = std::make_unique<WeightOnlyWeights>(source, sizes_.depth, columns, nullptr, tile, pool);
    right_at_ = [=, this](int64_t k, int64_t j) {
      const int code = (codes.at(k * bits / 8, j) >> (k * bits % 8)) % (1 << bits);
      const int64_t at = k / block * columns + j;
      return (code - static_cast<double>(zeros[at * varies])) * scales_[at];
    };
    tolerance = 2e-5;
  }

  Sizes sizes_;
  std::vector<uint8_t> left_bytes_;
  std::vector<uint8_t> right_bytes_;
  std::vector<float> scales_;
  std::function<double(int64_t, int64_t)> left_at_;
  std::function<double(int64_t, int64_t)> right_at_;
};

}  // namespace unbent::kernels::dense_test
