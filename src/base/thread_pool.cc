#include "base/thread_pool.h"

#include <algorithm>
#include <map>

#include "base/cancellation.h"
#include "base/check.h"
#include "base/crew.h"
#include "base/platform/fork.h"
#include "base/platform/machine.h"
#include "base/shape.h"

namespace unbent {

ThreadPool::ThreadPool(int threads) : size_(std::clamp(threads, 1, kMostThreads)) {}

ThreadPool::~ThreadPool() {
  // The threads of an inherited crew do not exist here, so it can never be joined.
  const Crew* crew = crew_;
  if (crew != nullptr && !crew->is_inherited()) delete crew;
}

ThreadPool& ThreadPool::serial() {
  static ThreadPool pool(1);
  return pool;
}

std::shared_ptr<ThreadPool> ThreadPool::open(int threads) {
  if (threads < 0 || threads > kMostThreads)
    fail("expected from 0 to {} threads, found {}", kMostThreads, threads);
  const int cores = usable_cores();
  if (threads != 0 && threads != cores) return std::make_shared<ThreadPool>(threads);

  static std::map<std::vector<int>, std::weak_ptr<ThreadPool>> pools;
  const std::vector<int> cpus = allowed_cpus();
  const BriefLock lock;
  std::shared_ptr<ThreadPool> pool = pools[cpus].lock();
  if (!pool) pools[cpus] = pool = std::make_shared<ThreadPool>(cores);
  return pool;
}

Crew& ThreadPool::crew() {
  Crew* crew = crew_.load(std::memory_order_acquire);
  if (crew != nullptr && !crew->is_inherited()) return *crew;
  auto fresh = std::make_unique<Crew>(size_);
  if (crew_.compare_exchange_strong(crew, fresh.get())) {
    crew = fresh.release();
    crew->start();
  }
  return *crew;
}

void ThreadPool::run_tasks(int64_t count, LaneTask task) {
  if (stand_in != nullptr) return stand_in(size_, count, task);
  if (size_ > 1 && crew().run(count, task)) return;
  for (int64_t i = 0; i < count; ++i) {
    if (i > 0) poll_cancellation();
    task(i, 0);
  }
}

void ThreadPool::split(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> task) {
  constexpr int64_t kRangesPerThread = 4;
  // A grain is some microseconds of work, unless one item is longer.
  constexpr int64_t kMostGrainsInRange = 16;
  constexpr int64_t kMostRanges = 1 << 20;  // lest the products below overflow
  if (size_ == 1 && count <= kMostGrainsInRange * grain) return task(0, count);
  const int64_t grains = count / std::max<int64_t>(grain, 1);
  const int64_t fewest = size_ == 1 ? 1 : std::min(grains, size_ * kRangesPerThread);
  int64_t ranges = std::clamp(ceil_div(grains, kMostGrainsInRange), fewest, kMostRanges);
  if (ranges > size_) ranges -= ranges % size_;
  for_each(ranges, [&](int64_t range) { task(count * range / ranges, count * (range + 1) / ranges); });
}

}  // namespace unbent
