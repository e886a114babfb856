#include "base/platform/fork.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unbent/cancellable.h>
#include <unistd.h>

#include <mutex>
#include <thread>

#include "base/function_ref.h"

namespace unbent {
namespace {

/// Whether a child can get through `section` while a thread of its parent is inside. A section calls its
/// argument in its midst.
bool child_passes(FunctionRef<void(FunctionRef<void()>)> section) {
  std::atomic<int> step = 0;
  const std::jthread inside([&] {
    section([&] {
      step = 1;
      while (step == 1) std::this_thread::yield();
    });
  });
  while (step == 0) std::this_thread::yield();
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    section([] {});
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  step = 2;
  return status == 0;
}

TEST(Fork, ReleasesAWorkMutex) {
  WorkMutex mutex;
  EXPECT_TRUE(child_passes([&](FunctionRef<void()> midst) {
    const std::scoped_lock lock(mutex);
    midst();
  }));
}

TEST(Fork, RestartsTheInitialiserOfAStatic) {
#if defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "the sanitizer has guards of its own";
#endif
  EXPECT_TRUE(child_passes(
      [](FunctionRef<void()> midst) { [[maybe_unused]] static const bool once = (midst(), true); }));
}

TEST(WorkMutex, AWaiterCanBeCancelled) {
  WorkMutex mutex;
  const std::scoped_lock lock(mutex);
  const std::jthread waiter(
      [&] { EXPECT_THROW(cancellable({.timeout_seconds = 0.01}, [&] { mutex.lock(); }), Cancelled); });
}

}  // namespace
}  // namespace unbent
