#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <thread>

#include "base/check.h"

namespace unbent {
namespace {

TEST(ThreadPool, RunsEachTaskOnceForSeveralCallers) {
  ThreadPool pool(3);
  const auto caller = [&] {
    for (int count = 0; count < 200; ++count) {
      std::vector<int> runs(count, 0);
      pool.for_ranges(count, 3, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) ++runs[i];
      });
      EXPECT_EQ(runs, std::vector<int>(count, 1));
    }
  };
  const std::jthread other(caller);
  caller();
}

TEST(ThreadPool, RethrowsAndStaysUsable) {
  ThreadPool pool(2);
  EXPECT_THROW(pool.for_each(8,
                             [](int64_t i) {
                               if (i == 6) fail("six");
                             }),
               Error);
  std::atomic<int64_t> sum = 0;
  pool.for_each(8, [&](int64_t i) { sum += i; });
  EXPECT_EQ(sum, 28);
}

}  // namespace
}  // namespace unbent
