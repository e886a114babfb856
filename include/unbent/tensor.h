#pragma once

#include <unbent/dtype.h>

#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace unbent {

using Shape = std::vector<int64_t>;

inline constexpr int kMaxRank = 16;

/// As a device: the CPU and its memory. Any other device is the index of a CUDA GPU.
inline constexpr int kHost = -1;

/// A strided view of shared memory. Copies are cheap and see the same elements.
class Tensor {
 public:
  Tensor() = default;

  /// Dense and uninitialised. Throws Error if the size is negative, overflows or cannot be had.
  Tensor(DType dtype, Shape shape);

  /// Wraps memory that `owner` keeps alive, or that outlives the tensor if there is no owner.
  /// Strides count elements and may be zero or negative; none means dense.
  static Tensor view(DType dtype, Shape shape, const void* data, Shape strides = {},
                     std::shared_ptr<const void> owner = nullptr);

  static Tensor zeros(DType dtype, Shape shape);
  static Tensor of_strings(Shape shape, std::vector<std::string> strings);

  template <class T>
  static Tensor of(Shape shape, const std::vector<T>& elements) {
    Tensor tensor(dtype_of<T>(), std::move(shape));
    tensor.expect_count(elements.size());
    for (size_t i = 0; i < elements.size(); ++i) tensor.data<T>()[i] = elements[i];
    return tensor;
  }

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  const Shape& strides() const { return strides_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t count() const { return count_; }
  size_t bytes() const { return static_cast<size_t>(count_) * size_of(dtype_); }
  const std::shared_ptr<const void>& owner() const { return owner_; }

  int device() const { return device_; }
  bool on_host() const { return device_ == kHost; }
  /// The same view, of memory that lies on a device. Whatever would read its elements on the host,
  /// such as `clone`, throws Error.
  Tensor on_device(int device) const;

  /// The first element. Write only to a tensor that you allocated.
  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(data_);
  }

  bool is_dense() const;
  /// This tensor if it is in row-major order with no gaps, else such a copy.
  Tensor dense() const;
  /// A dense copy that shares nothing, strings included.
  Tensor clone() const;
  Tensor reshaped(Shape shape) const;
  Tensor transposed(std::span<const int> order) const;

 private:
  void expect_count(size_t count) const;

  DType dtype_ = DType::F32;
  int device_ = kHost;
  Shape shape_{0};
  Shape strides_{1};
  int64_t count_ = 0;
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

using Sequence = std::vector<Tensor>;

/// What a model takes or gives: an absent optional, a tensor or a sequence.
using Datum = std::variant<std::monostate, Tensor, Sequence>;

}  // namespace unbent
