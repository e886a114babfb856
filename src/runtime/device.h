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
  virtual void begin_run(uintptr_t stream, bool synchronizes) const = 0;
  /// Waits for the whole run if it `synchronizes`. Otherwise the caller's stream waits, and the host only for
  /// the work that could report a fault or that uses the host's memory.
  virtual void end_run() const = 0;
  /// A loop goes round again, so the work that comes next may be like what came before.
  virtual void end_trip() const = 0;

  /// Into a dense view, from the host or from this device.
  virtual void upload(const Tensor& from, const View& to) const = 0;
  /// Into a tensor on this device, or a dense one on the host, which has it after `wait` or `end_run`.
  virtual void deliver(const View& from, const Tensor& to) const = 0;
  /// A dense copy on the host. Waits.
  virtual Tensor download(const View& from) const = 0;
  /// A dense copy on the device, for the caller's stream.
  virtual Tensor hand_over(const View& from) const = 0;
  /// Throws Error unless kernels can use the tensor where it lies.
  virtual void expect_here(const Tensor& tensor) const = 0;

  virtual void wait() const = 0;
  /// Waits only if some of the work so far could report a fault.
  virtual void expect_no_fault() const = 0;

  /// The unused bytes that follow a tensor of this size in a context's memory, so that a product may round
  /// its rows up.
  static size_t spare_after(size_t bytes) { return std::min(bytes, size_t{1} << 20); }
};

}  // namespace unbent
