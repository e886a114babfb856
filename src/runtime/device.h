#pragma once

#include <unbent/error.h>

#include "base/thread_pool.h"
#include "runtime/view.h"

namespace unbent {

class Queue;

/// What the runtime needs of the place where tensors live.
class Device {
 public:
  virtual ~Device() = default;

  /// Throws Error if the memory cannot be had.
  virtual std::shared_ptr<std::byte> allocate(size_t bytes) const = 0;
  /// Between two views of one shape and dtype that do not overlap.
  virtual void copy(const View& from, const View& to) const = 0;
  virtual ThreadPool& pool() const = 0;

  /// For a device whose memory the host cannot touch: what one context uses in its place.
  virtual std::shared_ptr<const Queue> open_queue() const { return nullptr; }
};

/// A fault that a device reports some time after the step that met it. It names its own node.
class LateError : public Error {
 public:
  using Error::Error;
};

/// One context's work on a device, which runs in order and behind the host. Whatever waits for it may
/// throw LateError. What it allocates must not outlive it.
class Queue : public Device {
 public:
  /// Later work waits for what the caller has put on this stream so far.
  virtual void follow(uintptr_t stream) const = 0;
  /// Into a dense view, from the host or from this device.
  virtual void upload(const Tensor& from, const View& to) const = 0;
  /// A dense copy on the host. Waits.
  virtual Tensor download(const View& from) const = 0;
  /// A dense copy on the device, for a caller that uses it on `stream` once `wait` has returned.
  virtual Tensor hand_over(const View& from, uintptr_t stream) const = 0;
  virtual void wait() const = 0;
};

}  // namespace unbent
