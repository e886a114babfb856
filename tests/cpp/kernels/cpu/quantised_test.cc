#include <algorithm>

#include "kernels/cpu/dense_support.h"
#include "kernels/cpu/quantised/integer_gemm.h"
#include "kernels/cpu/quantised/narrow_gemm.h"

namespace unbent::kernels {
namespace {

using dense_test::CheckedOutput;
using dense_test::Dice;

std::vector<uint8_t> bytes_between(Dice& dice, int64_t count, int64_t low, int64_t high) {
  std::vector<uint8_t> bytes(count);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(dice.between(low, high));
  return bytes;
}

TEST(IntegerGemm, IsExactForWeightsOfAnySize) {
  ThreadPool pool(3);
  for (int seed = 1; seed <= 60; ++seed) {
    Dice dice(seed);
    const int64_t rows = dice.between(0, seed % 10 == 0 ? 110 : 9);
    const int64_t depth = dice.between(1, 90);
    const int64_t columns = dice.between(1, 70);
    // Inputs near 255 and weights of one sign come closest to overflowing 16 bits.
    const std::vector<uint8_t> left = bytes_between(dice, rows * depth, dice.one_in(2) ? 254 : 0, 255);
    const std::vector<uint8_t> right =
        bytes_between(dice, depth * columns, 0, (32 << dice.between(0, 3)) - 1);
    const ByteMatrix a{left.data(), depth, 1, dice.one_in(3)};
    const ByteMatrix b{right.data(), columns, 1, dice.one_in(2)};
    const auto zero = static_cast<int>(dice.between(0, 127));
    const std::vector<int64_t> zeros(columns, dice.one_in(2) ? 0 : dice.between(0, 127));

    std::vector<double> sums(rows * columns);
    for (int64_t i = 0; i < rows * columns; ++i) {
      for (int64_t k = 0; k < depth; ++k) {
        sums[i] += (a.at(i / columns, k) - zero) * static_cast<double>(b.at(k, i % columns) - zeros[0]);
      }
    }
    CheckedOutput out(dice, rows, columns, 3);
    out.epilogue = {};
    integer_gemm({{left.data(), depth}, rows, a.is_signed, zero},
                 IntegerMatrix(b, zeros.data(), depth, columns, pool), std::vector(columns, 1.0F).data(),
                 out.epilogue, out.rows(), pool);
    ASSERT_TRUE(out.matches(sums, 0)) << "seed " << seed;
  }
}

TEST(NarrowGemm, MatchesDequantisedWeights) {
  ThreadPool pool(3);
  for (int seed = 1; seed <= 60; ++seed) {
    Dice dice(seed);
    const int bits = 2 << dice.between(0, 2);
    const bool rounds = bits < 8 && dice.one_in(2);
    const int64_t unit = rounds ? kRoundedRun : 8;
    const int64_t rows = dice.between(0, seed % 10 == 0 ? 60 : 7);
    const int64_t depth = unit * dice.between(1, 5);
    const int64_t columns = dice.between(1, 50);
    const int64_t block = unit * dice.between(1, 3);
    const std::vector<uint8_t> codes = bytes_between(dice, depth * bits / 8 * columns, 0, 255);
    const std::vector<float> scales = dice.floats(depth / unit * columns);
    const std::vector<float> zeros = dice.floats(depth / unit * columns);
    const int64_t varies = dice.between(0, 1);
    // Each run of these is already rounded.
    std::vector<float> a(rows * depth);
    for (size_t i = 0; i < a.size(); ++i)
      a[i] = static_cast<float>(i % unit == 0 ? 127 : dice.between(-127, 127)) / 8192;

    std::vector<double> sums(rows * columns);
    for (int64_t i = 0; i < rows * columns; ++i) {
      for (int64_t k = 0; k < depth; ++k) {
        const int code = (codes[k * bits / 8 * columns + i % columns] >> (k * bits % 8)) % (1 << bits);
        const int64_t at = k / block * columns + i % columns;
        sums[i] += a[i / columns * depth + k] * (code - static_cast<double>(zeros[at * varies])) * scales[at];
      }
    }
    const NarrowSource source{{codes.data(), columns},
                              bits,
                              bits < 8,
                              block,
                              {scales.data(), columns},
                              {zeros.data(), columns * varies, varies}};
    CheckedOutput out(dice, rows, columns, 3);
    (rounds ? rounded_gemm : narrow_gemm)({a.data(), depth}, rows,
                                          NarrowMatrix(source, depth, columns, nullptr, pool), out.epilogue,
                                          out.rows(), pool);
    ASSERT_TRUE(out.matches(sums, 2e-5)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace unbent::kernels
