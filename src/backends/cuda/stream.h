#pragma once

#include <typeindex>

#include "backends/cuda/recorder.h"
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

  void follow(uintptr_t stream) const override;
  void upload(const Tensor& from, const View& to) const override;
  Tensor download(const View& from) const override;
  Tensor hand_over(const View& from, uintptr_t stream) const override;
  void wait() const override;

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
  Fault* fault() const { return &device_mailbox_->fault; }

  // For calls to the vendors' libraries.
  const Gpu& gpu() const { return gpu_; }
  CUstream handle() const { return stream_.get(); }
  void record(Recorder::Issue issue, std::initializer_list<std::span<const std::byte>> parts) const;
  /// Puts what is recorded on the stream, for work that goes there directly.
  void flush() const { recorder_.flush(); }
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
  /// Pinned memory that kernels write, so that a small result needs no copy outside the graph.
  struct Mailbox {
    Fault fault;
    alignas(16) std::byte bytes[4096];
  };

  Owned<CUevent> new_event(unsigned flags) const;
  void copy_alone(const View& from, const View& to) const;

  const Gpu& gpu_;
  Owned<CUstream> stream_;
  Owned<CUevent> event_;
  Owned<Mailbox*> mailbox_;
  Mailbox* device_mailbox_ = nullptr;
  mutable std::map<std::type_index, std::shared_ptr<void>> attached_;
  mutable Recorder recorder_;
  /// Memory, of the GPU or the host, that work in flight may still use.
  mutable std::vector<std::shared_ptr<const void>> retired_;
  mutable bool has_retired_blocks_ = false;
};

inline const Stream& stream_of(const Call& call) { return static_cast<const Stream&>(call.device()); }

/// Dense memory for the commands that are recorded while it lives.
class Temporary : public HeldView {
 public:
  Temporary(const Call& call, DType dtype, Extents shape)
      : HeldView(call.blocks(), dtype, static_cast<int>(shape.size())) {
    set_dense_layout(shape.data());
    call.blocks().allocate(*this);
  }
  Temporary(const Call& call, DType dtype, int64_t count) : Temporary(call, dtype, Extents(&count, 1)) {}
};

}  // namespace unbent::cuda
