#include "backends/cpu/row_tiles.h"

#include <gtest/gtest.h>

namespace unbent::cpu {
namespace {

/// From one attention of a transformer to the next.
constexpr ChainWork block_of(int64_t width) {
  return {.stages = 6, .weights = 12 * width * width, .depths = 7 * width, .widest = 6 * width};
}

constexpr Core kWide{.balance = 40, .level2_bytes = 1 << 20};
constexpr Core kNarrow{.balance = 24, .level2_bytes = 1 << 20};

TEST(RowTiles, ShortenUntilTheWeightsCannotKeepUp) {
  for (const int64_t width : {384, 768}) {
    for (const int64_t threads : {1, 2, 3})
      EXPECT_GE(count_row_tiles(block_of(width), 128, threads, kWide), threads);
    EXPECT_EQ(count_row_tiles(block_of(width), 128, 5, kWide), 0);
    EXPECT_EQ(count_row_tiles(block_of(width), 128, 5, kNarrow), 5);
    EXPECT_EQ(count_row_tiles(block_of(width), 128, 16, kNarrow), 0);
  }
}

TEST(RowTiles, AreShorterWhereTheWeightsAreFew) {
  EXPECT_EQ(count_row_tiles(block_of(64), 256, 16, kWide), 16);
  EXPECT_EQ(count_row_tiles(block_of(768), 256, 16, kWide), 0);
}

TEST(RowTiles, LeaveLittleWorkToOneThread) {
  for (const int64_t threads : {1, 2, 16, 1024}) {
    for (const int64_t rows : {0, 1, 12}) EXPECT_EQ(count_row_tiles(block_of(64), rows, threads, kNarrow), 0);
    EXPECT_EQ(count_row_tiles(block_of(4), 40, threads, kNarrow), 0);
  }
}

TEST(RowTiles, TakeAQuarterOfTheSecondLevelCache) {
  constexpr ChainWork kWork{.stages = 2, .weights = 128 * 128, .depths = 128, .widest = 256};
  EXPECT_EQ(count_row_tiles(kWork, 4096, 2, kWide), 4096 / 256);
  EXPECT_EQ(count_row_tiles(kWork, 4096, 2, {.balance = 40, .level2_bytes = 512 << 10}), 4096 / 128);
}

}  // namespace
}  // namespace unbent::cpu
