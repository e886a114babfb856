#pragma once

#include "runtime/blocks.h"

namespace unbent {

/// A scalar register of a program.
enum class Scalar : int32_t {};

/// Whatever a kernel wants to keep from one execution of a step to the next, in one context.
struct KernelState {
  virtual ~KernelState() = default;
};

/// The operands of one step in one context.
class Call {
 public:
  Call(std::vector<View*> inputs, std::vector<View*> outputs, const int64_t* scalars, BlockPool* blocks,
       const Device& device)
      : inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        scalars_(scalars),
        blocks_(blocks),
        device_(&device),
        pool_(&device.pool()) {}

  size_t input_count() const { return inputs_.size(); }
  size_t output_count() const { return outputs_.size(); }
  const View& input(size_t index) const { return *inputs_[index]; }
  View& output(size_t index = 0) const { return *outputs_[index]; }
  int64_t size(Scalar scalar) const { return scalars_[static_cast<int32_t>(scalar)]; }
  const int64_t* scalars() const { return scalars_; }

  ThreadPool& pool() const { return *pool_; }
  void set_pool(ThreadPool& pool) { pool_ = &pool; }
  /// Not 0 only in a row chain, where the output is a tile: the row of the whole output at which it starts.
  int64_t first_row() const { return first_row_; }
  void set_first_row(int64_t row) { first_row_ = row; }
  const Device& device() const { return *device_; }
  BlockPool& blocks() const { return *blocks_; }

  /// For Placement::Own: gives an output dense memory of this shape.
  View& allocate(size_t index, Extents shape) const {
    outputs_[index]->set_dense_layout(shape.data());
    blocks_->allocate(*outputs_[index]);
    return *outputs_[index];
  }

  /// Whether any operand's shape or strides differ from the last time that this was asked.
  bool layout_changed() {
    uint64_t versions = 1;
    for (const View* view : inputs_) versions += view->version();
    for (const View* view : outputs_) versions += view->version();
    return std::exchange(versions_, versions) != versions;
  }

  /// Default-constructed at first use. A kernel always asks for the same T.
  template <class T>
  T& state() {
    struct Holder final : KernelState {
      T value{};
    };
    if (!state_) state_ = std::make_unique<Holder>();
    return static_cast<Holder&>(*state_).value;
  }

  /// After an error, which may have left the state half made.
  void forget() {
    state_.reset();
    versions_ = 0;
  }

 private:
  std::vector<View*> inputs_;
  std::vector<View*> outputs_;
  const int64_t* scalars_;
  BlockPool* blocks_;
  const Device* device_;
  ThreadPool* pool_;
  int64_t first_row_ = 0;
  uint64_t versions_ = 0;
  std::unique_ptr<KernelState> state_;
};

/// The code of one step. It is shared by all contexts, so whatever changes lives in the Call.
class Kernel {
 public:
  virtual ~Kernel() = default;

  virtual void run(Call& call) const = 0;
  /// Floating-point operations of the products in the execution that just ended, for profiles.
  virtual double flops(Call& /*call*/) const { return 0; }
};

/// A kernel from a callable that takes a Call.
template <class Run>
std::unique_ptr<const Kernel> make_kernel(Run run) {
  struct Adapter final : Kernel {
    explicit Adapter(Run body) : body(std::move(body)) {}
    void run(Call& call) const override { body(call); }
    Run body;
  };
  return std::make_unique<Adapter>(std::move(run));
}

}  // namespace unbent
