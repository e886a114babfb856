#include "base/thread_limits.h"

#include <utility>

namespace unbent {
namespace {

constinit thread_local ThreadLimits current;

}  // namespace

const ThreadLimits& thread_limits() { return current; }

ScopedLimits::ScopedLimits(ThreadLimits limits) : before_(std::exchange(current, limits)) {}

ScopedLimits::~ScopedLimits() { current = before_; }

}  // namespace unbent
