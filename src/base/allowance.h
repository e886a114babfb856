#pragma once

#include <unbent/tensor.h>

#include <atomic>
#include <functional>

#include "base/thread_limits.h"

namespace unbent {

/// The memory limit, for what a run takes outside its blocks. It binds the threads whose ThreadLimits
/// name it.
class MemoryAllowance {
 public:
  enum class Counts : uint8_t {
    /// Scratch and MemoryCharges. What a kernel allocates besides is a block or a weight.
    Temporaries,
    /// Each new tensor too, for as long as it lives.
    Tensors,
  };

  /// `held` gives the bytes that count against the limit besides.
  MemoryAllowance(Counts counts, size_t limit, std::function<size_t()> held)
      : limit(limit), counts_(counts), held_(std::move(held)) {}

  size_t limit;

 private:
  friend class CountedTensors;
  friend class MemoryCharge;

  /// An allowance for tensors of what this thread's leaves.
  static MemoryAllowance remainder();

  Counts counts_;
  std::function<size_t()> held_;
  /// Shared with the charges, since a tensor may outlive its allowance.
  std::shared_ptr<std::atomic<size_t>> charged_ = std::make_shared<std::atomic<size_t>>();
};

/// While it lives, new tensors count against what is left of this thread's allowance.
class CountedTensors {
 public:
  CountedTensors() = default;

 private:
  MemoryAllowance allowance_ = MemoryAllowance::remainder();
  ScopedLimits scope_{allowance_};
};

/// Counts bytes against this thread's allowance while it lives. Charge first, then allocate.
class MemoryCharge {
 public:
  MemoryCharge() = default;
  explicit MemoryCharge(size_t bytes) : MemoryCharge() { add(bytes); }
  MemoryCharge(MemoryCharge&&) = default;
  MemoryCharge& operator=(MemoryCharge&&) = delete;
  ~MemoryCharge();

  /// Whether a new tensor must hold a charge.
  static bool counts_tensors();

  /// Throws Error past the allowance or, with none, past the machine's memory.
  void add(size_t bytes);

 private:
  std::shared_ptr<std::atomic<size_t>> charged_;
  size_t bytes_ = 0;
};

[[noreturn]] void fail_past_memory_limit(size_t needed, size_t in_use, size_t limit);

/// What a string of this length takes as an element of a tensor.
constexpr size_t string_footprint(size_t length) { return sizeof(void*) + sizeof(std::string) + length; }

/// The bytes of a dense tensor, with the text of its strings.
size_t footprint_of(const Tensor& tensor);

}  // namespace unbent
