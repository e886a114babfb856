#pragma once

#include "base/shape.h"

namespace unbent::kernels {

/// An array that a kernel borrows. Strides count elements; those of an input may be zero or negative.
struct Strided {
  void* data;
  DType dtype;
  Extents shape;
  Extents strides;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t count() const { return count_of(shape); }
  int64_t element_size() const { return static_cast<int64_t>(size_of(dtype)); }

  template <class T = std::byte>
  T* as() const {
    return static_cast<T*>(data);
  }
};

inline Strided borrow(const Tensor& tensor) {
  return {tensor.data(), tensor.dtype(), tensor.shape(), tensor.strides()};
}

/// The row-major strides of a shape, without an allocation.
class DenseStrides {
 public:
  explicit DenseStrides(Extents shape) : rank_(shape.size()) {
    int64_t stride = 1;
    for (size_t axis = rank_; axis-- > 0; stride *= shape[axis]) strides_[axis] = stride;
  }

  int64_t operator[](size_t axis) const { return strides_[axis]; }
  operator Extents() const { return {strides_, rank_}; }

 private:
  size_t rank_;
  int64_t strides_[kMaxRank];
};

/// Calls use(T{}) with the unsigned integer of `size` bytes: moving data needs no other type.
template <class Use>
auto with_element_size(int64_t size, Use use) {
  switch (size) {
    case 1:
      return use(uint8_t{});
    case 2:
      return use(uint16_t{});
    case 4:
      return use(uint32_t{});
    default:
      return use(uint64_t{});
  }
}

}  // namespace unbent::kernels
