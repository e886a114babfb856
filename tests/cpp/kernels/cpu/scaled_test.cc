#include "kernels/cpu/dense_support.h"
#include "kernels/cpu/product_case.h"

namespace unbent::kernels::dense_test {
namespace {

/// Operands that a test may alter before it checks their product.
struct Operands {
  Operands(const Tile& tile, int seed, Sizes sizes)
      : tile(tile),
        dice(seed),
        sizes(sizes),
        a(dice.floats(sizes.rows * sizes.depth)),
        b(dice.floats(sizes.depth * sizes.columns)) {}

  std::unique_ptr<ScaledWeights> pack() const {
    const JoinedColumns::Part parts[] = {{{b.data(), sizes.columns}, sizes.columns}};
    return ScaledWeights::pack({JoinedColumns{parts, sizes.depth}, sizes.depth, sizes.columns}, tile, odd,
                               ThreadPool::serial());
  }

  LeftOperand left() const { return LeftOperand::of(Rows{a.data(), sizes.depth}, sizes.rows); }

  std::vector<double> sums() const {
    std::vector<double> sums(sizes.rows * sizes.columns);
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      for (int64_t k = 0; k < sizes.depth; ++k)
        sums[i] += double{a[i / sizes.columns * sizes.depth + k]} * b[k * sizes.columns + i % sizes.columns];
    }
    return sums;
  }

  std::vector<float> product(const PackedWeights& weights, ThreadPool& pool = ThreadPool::serial()) const {
    std::vector<float> out(sizes.rows * sizes.columns);
    multiply(left(), weights, {.out = OutputRows{out.data(), sizes.columns}}, pool);
    return out;
  }

  testing::AssertionResult is_within(double tolerance, ThreadPool& pool = ThreadPool::serial()) {
    const std::unique_ptr<ScaledWeights> weights = pack();
    if (!weights) return testing::AssertionFailure() << "the weights were refused";
    CheckedOutput out(dice, sizes.rows, sizes.columns, 2);
    multiply(left(), *weights, out.epilogue, pool);
    return out.matches(sums(), tolerance);
  }

  const Tile& tile;
  Dice dice;
  Sizes sizes;
  std::vector<float> a;
  std::vector<float> b;
  ScaledWeights::Odd odd;
};

void for_each_scaled_tile(FunctionRef<void(const Tile&)> check) {
  if (scaled_tile(Left::Int16) == nullptr) GTEST_SKIP() << "the target has no such tile";
  for (const Tile& tile : usable_tiles()) {
    SCOPED_TRACE(tile.name);
    if (tile.right == Right::Scaled) check(tile);
  }
}

double distance(const std::vector<float>& found, const std::vector<double>& expected) {
  double squares = 0;
  for (size_t i = 0; i < found.size(); ++i) squares += std::pow(found[i] - expected[i], 2);
  return std::sqrt(squares);
}

TEST(ScaledProduct, IsWithinItsRoundingError) {
  ThreadPool pool(2);
  for_each_scaled_tile([&](const Tile& tile) {
    Dice dice(5);
    for (int seed = 1; seed <= 30; ++seed) {
      const Sizes sizes{dice.between(1, seed % 10 == 0 ? 200 : 14), dice.between(8, 300),
                        dice.between(8, 90)};
      EXPECT_TRUE(Operands(tile, seed, sizes).is_within(tolerance_of(tile, sizes.depth), pool)) << seed;
    }
    EXPECT_TRUE(Operands(tile, 1, {13, 2300, 70}).is_within(tolerance_of(tile, 2300), pool));
  });
}

TEST(ScaledProduct, PairsRoundAboutAsPlainSumsDoEvenIfRowsArePositive) {
  for_each_scaled_tile([](const Tile& tile) {
    if (rounds(tile)) return;
    for (const float offset : {0.0F, 1.0F}) {
      Operands operands(tile, 1, {12, 768, 64});
      for (float& x : operands.a) x = 1000 * (x + offset);
      const Float32Weights plain({operands.b.data(), 64}, 768, 64, ThreadPool::serial());
      const std::vector<double> sums = operands.sums();
      EXPECT_LT(distance(operands.product(*operands.pack()), sums),
                1.5 * distance(operands.product(plain), sums))
          << offset;
    }
  });
}

TEST(ScaledProduct, DoesNotOverflowOnParallelOrPeakedOperands) {
  for_each_scaled_tile([](const Tile& tile) {
    for (const int64_t depth : {1, 2, 4, 5, 777, 8192}) {
      Operands operands(tile, 1, {2, depth, 3});
      std::ranges::fill(operands.a, -1.0F);
      std::ranges::fill(operands.b, 1.0F / static_cast<float>(depth));
      EXPECT_TRUE(operands.is_within(2.5e-3)) << depth;
    }
    // Whichever depths are paired, the largest input meets the largest weight in some row and column.
    Operands peaked(tile, 1, {48, 48, 48});
    for (int64_t i = 0; i < 48; ++i) peaked.a[i * 49] = peaked.b[i * 49] = 20;
    EXPECT_TRUE(peaked.is_within(0.05));
  });
}

TEST(ScaledProduct, BalancesHugeChannelsThatMeetTinyWeights) {
  for_each_scaled_tile([](const Tile& tile) {
    Operands operands(tile, 2, {12, 128, 40});
    for (size_t i = 3; i < operands.a.size(); i += 32) operands.a[i] *= 1000;
    for (size_t i = 0; i < operands.b.size(); ++i) operands.b[i] /= i / 40 % 32 == 3 ? 1000 : 1;
    EXPECT_TRUE(operands.is_within(rounds(tile) ? 3e-3 : 1e-5));
  });
}

TEST(ScaledProduct, ComputesOddRowsPlainly) {
  for_each_scaled_tile([](const Tile& tile) {
    for (const int64_t rows : {1, 20}) {
      for (const float odd : {NAN, INFINITY, 1e5F, 1e30F}) {
        Operands operands(tile, 3, {rows, 128, 100});
        // Beside the odd element, the rest of its row would be lost. Most columns see only that rest.
        operands.a[rows / 2 * 128] = odd;
        std::fill_n(operands.b.begin(), 100, 0.0F);
        operands.b[0] = 0x1p-3F;
        operands.b[70] = -0x1p-40F;
        for (int64_t k = 1; k < 128; ++k) operands.b[k * 100] = operands.b[k * 100 + 70] = 0;
        operands.b[170] = 1;
        operands.a[rows / 2 * 128 + 1] = 0;
        EXPECT_TRUE(operands.is_within(rounds(tile) ? 3e-3 : 1e-5)) << rows << " " << odd;
      }
    }
  });
}

TEST(ScaledProduct, GivesZeroForRowsAndColumnsOfZerosAndKeepsTinyColumnsAccurate) {
  for_each_scaled_tile([](const Tile& tile) {
    Operands operands(tile, 4, {7, 100, 70});
    std::fill_n(operands.a.begin() + 300, 100, 0.0F);
    for (int64_t k = 0; k < 100; ++k) {
      operands.b[k * 70 + 66] = 0;
      operands.b[k * 70 + 5] *= 1e-25F;
      operands.b[k * 70 + 6] *= 1e-42F;
    }
    const std::vector<float> out = operands.product(*operands.pack());
    const std::vector<double> sums = operands.sums();
    for (size_t i = 0; i < out.size(); ++i) {
      const double size = sums[i] == 0 ? 0 : i % 70 == 5 ? 1e-25 : i % 70 == 6 ? 1e-29 : 1;
      EXPECT_LE(std::abs(out[i] - sums[i]), size * tolerance_of(tile, 100)) << i;
    }
  });
}

TEST(ScaledProduct, GivesEqualRowsAndColumnsEqualBitsBesideRefusedRows) {
  ThreadPool pool(3);
  for_each_scaled_tile([&](const Tile& tile) {
    Operands operands(tile, 5, {101, 90, 150});
    for (int64_t i = 90; i < std::ssize(operands.a); ++i) operands.a[i] = operands.a[i % 90];
    for (int64_t row = 1; row < 60; ++row) operands.a[row * 90] = 1e9F;
    for (size_t i = 0; i < operands.b.size(); i += 150) operands.b[i + 149] = operands.b[i];
    const std::vector<float> out = operands.product(*operands.pack(), pool);
    for (int64_t row = 0; row < 101; ++row) {
      EXPECT_TRUE(std::equal(&out[row * 150], &out[row * 150 + 149], &out[row >= 1 && row < 60 ? 150 : 0]))
          << row;
      EXPECT_EQ(out[row * 150], out[row * 150 + 149]) << row;
    }
  });
}

TEST(ScaledProduct, TakesAFewHugeInputsApartAndTheRestOfTheirRowsAsUsual) {
  ThreadPool pool(3);
  for_each_scaled_tile([&](const Tile& tile) {
    Operands operands(tile, 6, {30, 200, 150});
    for (int64_t row = 0; row < 30; row += 2) {
      for (const int64_t k : {row % 7, 100 + row % 3}) operands.a[row * 200 + k] = 3e6F;
    }
    for (int64_t k = 0; k < 200; ++k) {
      for (int64_t j = 0; j < 150; j += 2) operands.b[k * 150 + j] *= k % 100 < 7 ? 0 : 1;
    }
    const std::vector<float> out = operands.product(*operands.pack(), pool);
    const std::vector<double> sums = operands.sums();
    for (size_t i = 0; i < out.size(); ++i)
      EXPECT_NEAR(out[i], sums[i], tolerance_of(tile, 200) * (i % 2 == 1 && i / 150 % 2 == 0 ? 1e5 : 1)) << i;
  });
}

TEST(ScaledProduct, ComputesOddColumnsPlainly) {
  ThreadPool pool(3);
  for_each_scaled_tile([&](const Tile& tile) {
    Operands operands(tile, 7, {9, 300, 400});
    for (int64_t column = 3; column < 400; column += 11) operands.odd.columns.push_back(column);
    operands.odd.most = 40;
    operands.b[7 * 400 + 391] = INFINITY;
    operands.a[300] = NAN;
    const std::unique_ptr<ScaledWeights> weights = operands.pack();
    ASSERT_EQ(weights->odd_columns().size(), operands.odd.columns.size() + 1);
    const std::vector<float> found = operands.product(*weights, pool);
    const std::vector<float> plain =
        operands.product(Float32Weights({operands.b.data(), 400}, 300, 400, pool));
    for (int64_t i = 0; i < std::ssize(found); ++i) {
      const bool is_odd = std::ranges::binary_search(weights->odd_columns(), i % 400);
      EXPECT_TRUE(i / 400 == 1 ? std::isnan(found[i])
                  : is_odd     ? found[i] == plain[i]
                               : std::abs(found[i] - plain[i]) < 2 * tolerance_of(tile, 300))
          << i;
    }
  });
}

TEST(ScaledProduct, RefusesWeightsThatItCannotHold) {
  for_each_scaled_tile([](const Tile& tile) {
    for (const float odd : {NAN, INFINITY, 1e30F}) {
      for (const int64_t column : {17, 999}) {
        Operands operands(tile, 4, {1, 64, 1000});
        operands.b[3000 + column] = odd;
        EXPECT_FALSE(operands.pack()) << odd << " " << column;
      }
    }
    Operands peaked(tile, 4, {1, 64, 20});
    for (size_t i = 20; i < peaked.b.size(); i += 20) peaked.b[i] *= 1e-5F;
    EXPECT_FALSE(peaked.pack());
  });
}

}  // namespace
}  // namespace unbent::kernels::dense_test
