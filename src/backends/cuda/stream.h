#pragma once

#include <typeindex>

#include "backends/cuda/recorder.h"
#include "backends/cuda/staging.h"
#include "backends/cuda/walk.h"
#include "runtime/kernel.h"

namespace unbent::cuda {

/// One context's work on a GPU. For one thread at a time.
class Stream final : public Queue {
 public:
  explicit Stream(const Gpu& gpu);
  ~Stream() override;
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  std::shared_ptr<std::byte> allocate(size_t bytes) const override;
  void copy(const View& from, const View& to) const override;
  ThreadPool& pool() const override { return gpu_.pool(); }

  void begin_run(uintptr_t stream, bool synchronizes) const override;
  void end_run() const override;
  void end_trip() const override;
  void upload(const Tensor& from, const View& to) const override;
  void deliver(const View& from, const Tensor& to) const override;
  Tensor download(const View& from) const override;
  Tensor hand_over(const View& from) const override;
  void expect_here(const Tensor& tensor) const override { gpu_.expect_here(tensor); }
  void wait() const override;
  void expect_no_fault() const override;

  /// Dense and uninitialised, for the caller's stream.
  Tensor lend(DType dtype, Shape shape) const;
  /// The start of the memory from `allocate` that holds the address, or null. Tensors there have spare bytes
  /// after them.
  const void* allocation_of(const void* address) const;

  /// As `copy`, between float32 and float16 either way.
  void convert(const View& from, const View& to) const;

  /// With the one element at that address on the device.
  void fill(const void* element, const View& to) const;

  /// Does nothing for no blocks.
  void launch(const Function& function, int64_t blocks, std::span<const std::byte> arguments) const;

  template <class Arguments>
  void launch(Builtin which, int64_t blocks, const Arguments& arguments) const {
    if (blocks > 0) launch(gpu_.builtin(which), blocks, bytes_of(arguments));
  }

  /// Where kernels report an index out of range. A site is the node's name, as a std::string.
  Fault* fault() const { return reinterpret_cast<Fault*>(fault_.on_device); }

  // For calls to the vendors' libraries.
  const Gpu& gpu() const { return gpu_; }
  CUstream handle() const { return stream_.get(); }
  void record(Recorder::Issue issue, Batch::Parts parts) const;
  /// For the next call alone. It is aligned to 256 bytes, and moves only to grow, so that calls repeat.
  void* workspace(size_t bytes) const;
  /// Puts what is recorded on the stream, for work that goes there directly.
  void flush() const;
  /// Waits, and drops every graph.
  void forget() const;
  /// Waits, and times on the GPU what `work` puts on the stream.
  double seconds_of(FunctionRef<void()> work) const;

  /// This stream's T, which is made from it at first use.
  template <class T>
  T& attached() const {
    std::shared_ptr<void>& held = attached_[typeid(T)];
    if (!held) held = std::make_shared<T>(*this);
    return *static_cast<T*>(held.get());
  }

 private:
  /// Bytes that are on their way to a tensor on the host.
  struct Arrival {
    const std::byte* staged;
    Tensor tensor;
    size_t offset;
    size_t bytes;
  };

  Batch& open_batch() const;
  Fault& reported() const { return *reinterpret_cast<Fault*>(fault_.on_host.get()); }
  Staging::Piece stage(size_t bytes) const;
  void catch_up() const;
  void note_idle() const;

  const Gpu& gpu_;
  Owned<CUstream> stream_;
  /// After the caller's earlier work; after the last batch that the host must see finished; after the run.
  Owned<CUevent> started_, awaited_, finished_;
  Pinned fault_;
  mutable Staging staging_;
  mutable std::vector<Arrival> arrivals_;
  mutable std::shared_ptr<std::byte> workspace_;
  mutable size_t workspace_bytes_ = 0;
  mutable std::map<std::type_index, std::shared_ptr<void>> attached_;
  mutable Recorder recorder_;
  /// The start and the bytes of each.
  mutable std::map<const std::byte*, size_t> allocations_;
  /// Memory that work in flight may still use.
  mutable std::vector<std::shared_ptr<const void>> retired_;
  mutable bool has_retired_blocks_ = false;

  mutable CUstream caller_ = nullptr;
  mutable int64_t returns_followed_ = 0;
  mutable bool synchronizes_ = true;
  /// Whether some work since the last wait could report a fault.
  mutable bool may_fault_ = false;
  /// Whether `awaited_` is to be recorded at the next flush, and whether it has been since the last wait.
  mutable bool must_await_ = false;
  mutable bool is_awaiting_ = false;
};

inline const Stream& stream_of(const Call& call) { return static_cast<const Stream&>(call.device()); }

/// Dense memory for the commands that are recorded while it lives.
class Temporary : public HeldView {
 public:
  Temporary(const Call& call, DType dtype, Extents shape)
      : HeldView(call.blocks(), dtype, static_cast<int>(shape.size())) {
    set_dense_layout(shape.data());
    // Small ones are all alike, so that a library's call finds them in one place at any length.
    constexpr size_t kLeastBytes = size_t{1} << 20;
    call.blocks().assign(*this, call.blocks().acquire(std::max(bytes(), kLeastBytes)));
  }
  Temporary(const Call& call, DType dtype, int64_t count) : Temporary(call, dtype, Extents(&count, 1)) {}
};

}  // namespace unbent::cuda
