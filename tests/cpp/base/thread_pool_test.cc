#include "base/thread_pool.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <chrono>
#include <thread>

#include "base/check.h"
#include "base/platform/machine.h"
#include "base/run_control.h"

namespace unbent {
namespace {

using namespace std::chrono_literals;

/// False if it has not come about after a long time.
bool comes_about(FunctionRef<bool()> condition) {
  for (const double start = now_seconds(); !condition(); std::this_thread::sleep_for(100us)) {
    if (now_seconds() - start > 20) return false;
  }
  return true;
}

/// A task that ends only when `count` threads are in it at once.
struct Meeting {
  int count;
  mutable std::atomic<int> arrived = 0;

  void operator()(int64_t /*task*/) const {
    ++arrived;
    EXPECT_TRUE(comes_about([&] { return arrived >= count; }));
  }
};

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

TEST(ThreadPool, MoreCallersThanSlotsNestAndFailApart) {
  ThreadPool pool(5);
  const Meeting meeting{40};
  std::vector<std::jthread> callers;
  callers.reserve(meeting.count);
  for (int caller = 0; caller < meeting.count; ++caller) {
    callers.emplace_back([&, caller] {
      pool.for_each(2, [&](int64_t i) { i == 0 ? meeting(i) : void(); });
      for (int count = 2; count < 30; ++count) {
        std::vector<int> runs(count * 3, 0);
        const auto job = [&] {
          pool.for_each(count, [&](int64_t i) {
            if (count % 4 == caller % 4 && i == count / 2) fail("half way");
            pool.for_each(3, [&](int64_t j) { ++runs[i * 3 + j]; });
          });
        };
        if (count % 4 == caller % 4) {
          EXPECT_THROW(job(), Error);
        } else {
          job();
          EXPECT_EQ(runs, std::vector<int>(count * 3, 1));
        }
      }
    });
  }
}

TEST(ThreadPool, SleepersWakeAndEachStartsOnItsOwnShare) {
  constexpr int kThreads = 70;
  ThreadPool pool(kThreads);
  for (int round = 0; round < 3; ++round) {
    const Meeting meeting{kThreads};
    std::vector<int64_t> first(kThreads, -1);
    pool.for_each_in_lanes(3 * kThreads, [&](int64_t task, int lane) {
      if (first.at(lane) >= 0) return;
      first[lane] = task;
      meeting(task);
    });
    for (int lane = 0; lane < kThreads; ++lane) EXPECT_EQ(first[lane], 3 * lane);
    std::this_thread::sleep_for(20ms);
  }
}

TEST(ThreadPool, RunningTasksNeverShareALane) {
  ThreadPool pool(4);
  const auto caller = [&] {
    for (int count = 0; count < 100; ++count) {
      std::vector<std::atomic<bool>> in_use(pool.size());
      pool.for_each_in_lanes(count % 10, [&](int64_t /*task*/, int lane) {
        EXPECT_FALSE(in_use.at(lane).exchange(true));
        std::this_thread::yield();
        in_use[lane] = false;
      });
    }
  };
  const std::jthread other(caller);
  caller();
}

TEST(ThreadPool, ASmallJobLeavesTheOtherWorkersAsleep) {
  constexpr int kThreads = 16;
  ThreadPool pool(kThreads);
  // A thread that sleeps gives up its core once each time.
  const auto count_sleeps = [&] {
    std::vector<int64_t> sleeps(kThreads);
    std::atomic<int> arrived = 0;
    pool.for_each_in_lanes(kThreads, [&](int64_t /*task*/, int lane) {
      for (++arrived; arrived < kThreads;) std::this_thread::yield();
      rusage usage{};
      getrusage(RUSAGE_THREAD, &usage);
      sleeps[lane] = usage.ru_nvcsw;
    });
    return sleeps;
  };
  const std::vector<int64_t> before = count_sleeps();
  constexpr int kJobs = 60;
  for (int job = 0; job < kJobs; ++job) {
    std::this_thread::sleep_for(2ms);
    pool.for_each(3, Meeting{3});
  }
  const std::vector<int64_t> after = count_sleeps();
  for (int lane = 3; lane < kThreads; ++lane) EXPECT_LT(after[lane] - before[lane], kJobs / 3) << lane;
}

TEST(ThreadPool, TwoCallersBothGetWorkers) {
  ThreadPool pool(5);
  const Meeting meeting{6};
  const std::jthread other([&] { pool.for_each(3, meeting); });
  pool.for_each(3, meeting);
}

TEST(ThreadPool, ALongJobGivesUpWorkersToALaterOne) {
  ThreadPool pool(3);
  std::atomic<bool> is_over = false;
  std::atomic<bool> has_begun = false;
  const std::jthread other([&] {
    const auto task = [&](int64_t /*task*/) {
      has_begun = true;
      if (is_over) fail("over");
      std::this_thread::sleep_for(1ms);
    };
    EXPECT_THROW(pool.for_each(int64_t{1} << 40, task), Error);
  });
  EXPECT_TRUE(comes_about([&] { return has_begun.load(); }));
  pool.for_each(2, Meeting{2});
  is_over = true;
}

TEST(ThreadPool, WorkersHaveTheLimitsOfTheCallerThatTheyHelp) {
  ThreadPool pool(3);
  const Meeting meeting{4};
  const auto caller = [&] {
    const RunOptions options;
    const RunControl control(options);
    pool.for_each(2, [&](int64_t task) {
      meeting(task);
      EXPECT_EQ(thread_limits().control, &control);
    });
  };
  const std::jthread other(caller);
  caller();
}

TEST(ThreadPool, TheDefaultSizeIsSharedWhileAnyoneHoldsIt) {
  std::shared_ptr<ThreadPool> pool = ThreadPool::open(0);
  EXPECT_EQ(pool->size(), usable_cores());
  EXPECT_EQ(ThreadPool::open(0), pool);
  EXPECT_EQ(ThreadPool::open(usable_cores()), pool);
  EXPECT_NE(ThreadPool::open(usable_cores() + 1), ThreadPool::open(usable_cores() + 1));
  const std::weak_ptr<ThreadPool> watched = std::exchange(pool, nullptr);
  EXPECT_TRUE(watched.expired());
}

}  // namespace
}  // namespace unbent
