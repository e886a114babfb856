#include <numeric>

#include "kernels/cpu/dense_support.h"
#include "kernels/cpu/product_case.h"

namespace unbent::kernels::dense_test {
namespace {

constexpr Right kHalves[] = {Right::Float16, Right::Bfloat16};

TEST(NarrowWeights, WidenEveryHalfExactly) {
  std::vector<uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  const HalfColumns parts[] = {{reinterpret_cast<const std::byte*>(all.data()), 0, 1, std::ssize(all)}};
  for (const Right right : kHalves) {
    const HalfWeights weights(parts, 1, nullptr, best_tile(Left::Floats, right), ThreadPool::serial());
    for (const int64_t rows : {1, 33}) {
      const std::vector<float> ones(rows, 1);
      std::vector<float> out(rows * all.size());
      multiply(LeftOperand::of(Rows{ones.data(), 1}, rows), weights,
               {.out = OutputRows{out.data(), std::ssize(all)}}, ThreadPool::serial());
      for (const uint16_t bits : all) {
        const double expected = decode_float(dtype_held(right), bits);
        ASSERT_TRUE(out[bits] == expected || (std::isnan(out[bits]) && std::isnan(expected))) << bits;
      }
    }
  }
}

TEST(NarrowWeights, HalvesMatchPlainLoopsWhenDeepOrCutIntoLayers) {
  ThreadPool pool(5);
  Dice dice(1);
  for (const Right right : kHalves) {
    for (const Sizes sizes : {Sizes{1, 30001, 3}, {5, 9000, 20}, {9, 8200, 40}, {34, 8300, 5}}) {
      const ProductCase product(dice, best_tile(Left::Floats, right), sizes, pool);
      const std::vector<double> sums = product.sums();
      for (ThreadPool* threads : {&pool, &ThreadPool::serial()}) {
        CheckedOutput out(dice, sizes.rows, sizes.columns, 3);
        multiply(product.left, *product.weights, out.epilogue, *threads);
        EXPECT_TRUE(out.matches(sums, product.tolerance));
      }
    }
  }
}

TEST(NarrowWeights, GiveEqualRowsEqualBitsOnAnyPool) {
  Dice dice(7);
  for (const int threads : {1, 16}) {
    ThreadPool pool(threads);
    for (const Right right : {Right::Float16, Right::Codes4, Right::Codes8}) {
      ProductCase product(dice, best_tile(Left::Floats, right), {1, 2048, 40}, pool);
      product.floats = dice.floats(2048);
      for (int64_t rows = 2; rows <= 34; ++rows) {
        std::vector<float> out(rows * 40);
        multiply(LeftOperand::of(Rows{product.floats.data(), 0}, rows), *product.weights,
                 {.out = OutputRows{out.data(), 40}}, pool);
        EXPECT_TRUE(std::equal(out.begin() + 40, out.end(), out.begin())) << threads << " " << rows;
      }
    }
  }
}

}  // namespace
}  // namespace unbent::kernels::dense_test
