#include <gtest/gtest.h>

#include <random>

#include "base/memory.h"
#include "runtime/memory_plan.h"

namespace unbent {
namespace {

TEST(MemoryPlan, TensorsInUseTogetherNeverOverlap) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    std::vector<Program::Reservation> spans;
    std::vector<size_t> sizes;
    for (int time = 0; time < 40; ++time) {
      spans.push_back({time, time, time + static_cast<int>(random() % 6)});
      sizes.push_back(random() % 5000);
    }
    const MemoryPlan plan = plan_memory(spans, sizes);
    for (size_t a = 0; a < spans.size(); ++a) {
      ASSERT_LE(plan.offsets[a] + sizes[a], plan.bytes);
      for (size_t b = a + 1; b < spans.size() && spans[b].first <= spans[a].last; ++b) {
        ASSERT_TRUE(plan.offsets[a] + sizes[a] <= plan.offsets[b] ||
                    plan.offsets[b] + sizes[b] <= plan.offsets[a])
            << "seed " << seed;
      }
    }
    EXPECT_LT(plan.bytes, 12 * 5000);
  }
}

TEST(MemoryPlan, ServesSizesThatCreep) {
  std::vector<size_t> rooms;
  int plans = 0;
  for (size_t length = 1; length <= 4096; ++length) {
    const std::vector<size_t> sizes = {2304, length, 4 * length, 768 * length};
    if (!rooms_serve(rooms, sizes)) {
      rooms = rooms_for(sizes, rooms);
      ++plans;
    }
    ASSERT_TRUE(std::ranges::equal(sizes, rooms, std::less_equal()));
    ASSERT_EQ(rooms[0], sizes[0]);
  }
  EXPECT_LT(plans, 80);
  const std::vector<size_t> shorter = {2304, 1000, 4000, 768'000};
  EXPECT_FALSE(rooms_serve(rooms, shorter));
  EXPECT_EQ(rooms_for(shorter, rooms), shorter);
}

struct CountingDevice final : Device {
  std::shared_ptr<std::byte> allocate(size_t bytes) const override {
    ++allocations;
    return unbent::allocate(bytes);
  }
  void copy(const View& /*from*/, const View& /*to*/) const override { FAIL() << "the pool copies nothing"; }
  ThreadPool& pool() const override { return ThreadPool::serial(); }

  mutable int allocations = 0;
};

void allocate(BlockPool& blocks, View& view, int64_t count) {
  view.set_dense_layout(&count);
  blocks.allocate(view);
}

TEST(BlockPool, ALoanIsReusedOnlyOnceItIsDropped) {
  const CountingDevice device;
  BlockPool blocks(device);
  HeldView view(blocks, DType::F32, 1);
  allocate(blocks, view, 10000);
  std::optional<Tensor> kept = blocks.lend(view);
  blocks.begin_run(SIZE_MAX);
  allocate(blocks, view, 10000);
  EXPECT_NE(view.data, kept->data());
  const Tensor second = blocks.lend(view);
  kept.reset();
  blocks.begin_run(SIZE_MAX);
  allocate(blocks, view, 10000);
  EXPECT_EQ(device.allocations, 2);
}

TEST(BlockPool, ManyLoansAreReusedThoughTheCallerHoldsThoseOfTheLastRun) {
  constexpr int kOutputs = 100;
  const CountingDevice device;
  BlockPool blocks(device);
  std::vector<Tensor> held;
  for (int run = 0; run < 10; ++run) {
    blocks.begin_run(SIZE_MAX);
    std::vector<Tensor> outputs;
    for (int i = 0; i < kOutputs; ++i) {
      HeldView view(blocks, DType::F32, 1);
      allocate(blocks, view, 10000);
      outputs.push_back(blocks.lend(view));
    }
    blocks.end_run();
    held = std::move(outputs);
  }
  EXPECT_EQ(device.allocations, 2 * kOutputs);
}

TEST(BlockPool, GivesUpSpareBlocksBeforeItRefuses) {
  const CountingDevice device;
  BlockPool blocks(device);
  blocks.begin_run(1000);
  HeldView view(blocks, DType::U8, 1);
  allocate(blocks, view, 600);
  blocks.release(view);
  allocate(blocks, view, 800);
  EXPECT_THROW(blocks.acquire(300), Error);
}

}  // namespace
}  // namespace unbent
