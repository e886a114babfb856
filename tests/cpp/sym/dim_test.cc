#include "sym/dim.h"

#include <gtest/gtest.h>

#include <random>

namespace unbent {
namespace {

const Dim kBatch = Dim::symbol(0, "batch", {.low = 1});
const Dim kLength = Dim::symbol(1, "length", {.low = 0});
const Dim kData = Dim::symbol(2, "data", {});

TEST(Dim, ProvesWhatShapesNeed) {
  EXPECT_EQ(floor_div(kBatch * 4096 * 96, 64 * 96), kBatch * 64);
  EXPECT_EQ(floor_div(kBatch * (kLength + 1) * 384, kBatch * (kLength + 1) * 12), 32);
  EXPECT_EQ(min(kLength, INT64_MAX), kLength);
  EXPECT_EQ(less_equal(min(kLength, 512), kLength), 1);
  EXPECT_EQ(less_equal(floor_div(kLength, 2), kLength), 1);
  EXPECT_EQ(mod(kBatch * 8 + 3, 4), 3);
  EXPECT_EQ(equal(kBatch, -1), 0);
  EXPECT_EQ(broadcast(broadcast(kBatch, kLength), kBatch), broadcast(kLength, kBatch));
}

TEST(Dim, AssumesNothingOfDataThatMayOverflow) {
  EXPECT_FALSE(less(kData, kData + 1).is_constant());
  EXPECT_NE(floor_div(kData * 4, 4), kData);
}

struct Sample {
  Dim dim;
  int64_t value;
};

Sample combine(const Sample& a, const Sample& b, const Sample& c, unsigned choice) {
  using Kind = Dim::Kind;
  const bool divides = b.value != 0 && b.value != -1;
  switch (choice % 11) {
    case 0:
      return {a.dim - b.dim, apply(Kind::Sum, a.value, apply(Kind::Product, b.value, -1))};
    case 1:
      return {a.dim * b.dim, apply(Kind::Product, a.value, b.value)};
    case 2:
      return divides ? Sample{floor_div(a.dim, b.dim), apply(Kind::FloorDiv, a.value, b.value)} : a;
    case 3:
      return divides ? Sample{trunc_div(a.dim, b.dim), a.value / b.value} : a;
    case 4:
      return {mod(a.dim, b.dim), apply(Kind::Mod, a.value, b.value)};
    case 5:
      return {min(a.dim, b.dim), std::min(a.value, b.value)};
    case 6:
      return {max(a.dim, b.dim), std::max(a.value, b.value)};
    case 7:
      return {less(a.dim, b.dim), a.value < b.value ? 1 : 0};
    case 8:
      return {equal(a.dim, b.dim), a.value == b.value ? 1 : 0};
    case 9:
      return {select(c.dim, a.dim, b.dim), c.value != 0 ? a.value : b.value};
    default:
      return {a.dim + b.dim, apply(Kind::Sum, a.value, b.value)};
  }
}

TEST(Dim, SimplificationKeepsValuesAndBoundsHold) {
  for (unsigned seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int64_t>(random() % limit); };
    const std::array<int64_t, 3> values{1 + below(4), below(6),
                                        seed % 4 == 0 ? INT64_MAX - below(2) : below(9) - 4};
    std::vector<Sample> pool{{kBatch, values[0]}, {kLength, values[1]}, {kData, values[2]}};
    for (const int64_t constant : {below(3), below(9) - 4, below(7)}) pool.push_back({constant, constant});
    for (int step = 0; step < 12; ++step) {
      const auto pick = [&] { return pool[random() % pool.size()]; };
      const Sample made = combine(pick(), pick(), pick(), random());
      ASSERT_EQ(made.dim.evaluate([&](int id) { return values.at(id); }), made.value)
          << "seed " << seed << ": " << to_string(made.dim);
      ASSERT_TRUE(made.dim.bounds().low <= made.value && made.value <= made.dim.bounds().high)
          << "seed " << seed << ": " << to_string(made.dim);
      pool.push_back(made);
    }
  }
}

}  // namespace
}  // namespace unbent
