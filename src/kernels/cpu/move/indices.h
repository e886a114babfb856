#pragma once

#include "kernels/cpu/move/copy.h"

namespace unbent::kernels {

[[noreturn]] void fail_index(int64_t index, int64_t size);

/// The position that an index names, counting from the end if it is negative. Throws Error if none.
inline int64_t checked_index(int64_t index, int64_t size) {
  const int64_t position = index < 0 ? index + size : index;
  if (static_cast<uint64_t>(position) >= static_cast<uint64_t>(size)) fail_index(index, size);
  return position;
}

/// An array of int64, read in row-major order.
class Indices {
 public:
  explicit Indices(const Strided& array) : dense_(array, ThreadPool::serial()) {}

  int64_t operator[](int64_t i) const { return dense_.as<int64_t>()[i]; }

  /// The offset, in elements, that the i-th tuple of indices names along axes of these sizes.
  int64_t offset(int64_t i, Extents sizes, Extents strides) const {
    const auto depth = static_cast<int64_t>(sizes.size());
    int64_t offset = 0;
    for (int64_t axis = 0; axis < depth; ++axis) {
      offset += checked_index((*this)[i * depth + axis], sizes[axis]) * strides[axis];
    }
    return offset;
  }

 private:
  Densified dense_;
};

}  // namespace unbent::kernels
