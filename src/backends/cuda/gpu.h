#pragma once

#include "backends/cuda/builtins.h"
#include "backends/cuda/loans.h"
#include "base/platform/fork.h"
#include "runtime/device.h"

namespace unbent::cuda {

class Stream;

/// One GPU, in the primary context that PyTorch and others use too. It lasts as long as the process.
class Gpu final : public Device {
 public:
  /// Makes the GPU the calling thread's, for as long as it lives. Every call to a vendor needs one.
  /// Throws Error in the child of a fork.
  class Current {
   public:
    explicit Current(const Gpu& gpu);
    ~Current();
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
  };

  /// 0 if none can be used.
  static int count();
  /// Throws Error if there is no such GPU, if it or its driver is too old, or if a library is missing.
  static void expect_usable(int index);
  /// As `expect_usable`.
  static const Gpu& open(int index);

  CUcontext context() const { return context_; }
  int index() const { return index_; }
  const std::string& name() const { return name_; }
  /// 80 for sm_80.
  int architecture() const { return architecture_; }

  /// Nothing may be using the memory when it is freed.
  std::shared_ptr<std::byte> allocate(size_t bytes) const override;
  void copy(const View& from, const View& to) const override;
  ThreadPool& pool() const override { return ThreadPool::serial(); }
  std::shared_ptr<const Queue> open_queue() const override;

  Loans& loans() const { return loans_; }
  Owned<CUevent> new_event(unsigned flags) const;

  /// For work outside any run: it follows the caller's `stream`, and is finished when this returns.
  void with_stream(uintptr_t stream, FunctionRef<void(const Stream&)> work) const;

  /// A copy of a tensor on the host, with the axes in memory in the order in which they come.
  Tensor upload(const Tensor& tensor) const;

  /// Throws Error unless the tensor starts in this GPU's memory: a fault would end every session of the
  /// process.
  void expect_here(const Tensor& tensor) const;

  /// Compiled and loaded at its first use.
  const Function& builtin(Builtin which) const;

  /// Runs `cleanup` with the GPU current, unless the driver has already shut down.
  void quietly(FunctionRef<void()> cleanup) const noexcept;

  /// Destroys one of the driver's objects from any thread.
  template <class Handle, class Status>
  Owned<Handle> own(Handle handle, Status (*destroy)(Handle)) const {
    return Owned<Handle>(handle, [this, destroy](Handle owned) { quietly([&] { destroy(owned); }); });
  }

 private:
  explicit Gpu(int index);

  int index_;
  std::string name_;
  int architecture_ = 0;
  CUcontext context_ = nullptr;

  mutable Loans loans_{*this};
  mutable std::vector<std::shared_ptr<const Stream>> idle_streams_;
  mutable WorkMutex builtin_mutex_;
  mutable std::vector<std::shared_ptr<const Function>> loaded_;
  mutable std::array<std::atomic<const Function*>, kBuiltinCount> builtins_{};
};

inline CUdeviceptr address_of(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }

/// For the driver's numbers and handles that stand for pointers.
template <class T>
T pointer_from(uint64_t bits) {
  return reinterpret_cast<T>(bits);  // NOLINT(performance-no-int-to-ptr)
}

/// A caller's stream, with one name for the default.
inline CUstream stream_at(uintptr_t address) {
  return address != 0 ? pointer_from<CUstream>(address) : CU_STREAM_LEGACY;
}

}  // namespace unbent::cuda
