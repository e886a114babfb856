#pragma once

#include "base/thread_pool.h"
#include "runtime/view.h"

namespace unbent {

/// What the runtime needs of the place where tensors live.
class Device {
 public:
  virtual ~Device() = default;

  /// Throws Error if the memory cannot be had.
  virtual std::shared_ptr<std::byte> allocate(size_t bytes) const = 0;
  /// Between two views of one shape and dtype that do not overlap.
  virtual void copy(const View& from, const View& to) const = 0;
  virtual ThreadPool& pool() const = 0;
};

}  // namespace unbent
