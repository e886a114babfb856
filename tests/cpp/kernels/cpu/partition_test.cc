#include "kernels/cpu/product/partition.h"

#include <gtest/gtest.h>

#include "kernels/cpu/dice.h"

namespace unbent::kernels::dense_test {
namespace {

Workload floats(int64_t rows, int64_t depth, int64_t columns, int64_t panel) {
  return {rows, depth, columns, 6, panel, 48, 144, depth * 4, false, true};
}

/// The work of a perfect split, over that of the busiest thread if each keeps to its own tasks.
double balance(const Workload& work, int64_t threads) {
  const Partition partition(work, threads);
  std::vector<int64_t> loads(threads);
  for (int64_t task = 0; task < partition.tasks(); ++task) {
    const Share share = partition[task];
    loads[task * threads / partition.tasks()] +=
        share.rows.size() * share.columns.size() * share.depths.size();
  }
  return static_cast<double>(work.rows * work.depth * work.columns) /
         static_cast<double>(threads * std::ranges::max(loads));
}

TEST(Partition, CoversEachTermOnce) {
  for (int seed = 1; seed <= 300; ++seed) {
    Dice dice(seed);
    const auto size = [&](int64_t bits) { return dice.between(1, int64_t{1} << dice.between(0, bits)); };
    Workload work = floats(size(9), size(16), size(9), 16);
    work.prepares_rows = dice.one_in(2);
    const Partition partition(work, size(6), static_cast<Tiling>(seed % 5));
    std::vector<int64_t> summed(work.rows * work.columns);
    for (int64_t task = 0; task < partition.tasks(); ++task) {
      const Share share = partition[task];
      ASSERT_TRUE(share.rows.size() > 0 && share.columns.size() > 0 && share.columns.begin % 16 == 0) << seed;
      for (int64_t i = share.rows.begin; i < share.rows.end; ++i) {
        for (int64_t j = share.columns.begin; j < share.columns.end; ++j) {
          int64_t& depth = summed[i * work.columns + j];
          if (depth == share.depths.begin)
            depth = share.depths.end;
          else
            FAIL() << seed;
        }
      }
    }
    ASSERT_EQ(std::ranges::count(summed, work.depth), std::ssize(summed)) << seed;
  }
}

TEST(Partition, SharesOneRowOnAnyPool) {
  for (const int64_t threads : {16, 24, 25, 32, 64})
    EXPECT_GE(Partition(floats(1, 768, 768, 32), threads).tasks(), 12) << threads;
  EXPECT_EQ(Partition(floats(1, 1 << 20, 8, 32), 16).layers(), 16);
}

TEST(Partition, KeepsManyThreadsBusy) {
  for (const int64_t threads : {2, 3, 6, 8, 16, 24, 64}) {
    for (const Workload& work :
         {floats(128, 1536, 384, 32), floats(49, 768, 3072, 32), floats(3136, 256, 64, 32),
          floats(196, 1024, 256, 16), floats(512, 576, 3072, 16)}) {
      EXPECT_GE(balance(work, threads), 0.74) << threads << " threads, " << work.rows << " rows";
    }
  }
}

}  // namespace
}  // namespace unbent::kernels::dense_test
