#include "base/shape.h"

#include "base/cancellation.h"
#include "base/check.h"

namespace unbent {

int64_t checked_count(Extents shape) {
  constexpr int64_t kLimit = int64_t{1} << 56;
  // Zeros are left out so that the strides of an empty tensor cannot overflow either.
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) fail("shape {} has a negative size", to_string(shape));
    empty = empty || size == 0;
    if (size > 0 && (__builtin_mul_overflow(count, size, &count) || count > kLimit)) {
      fail("shape {} is too large: its element count overflows", to_string(shape));
    }
  }
  return empty ? 0 : count;
}

Shape dense_strides(Extents shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

bool reshape_strides(Extents shape, Extents strides, Extents new_shape, int64_t* new_strides) {
  const bool empty = count_of(shape) == 0;
  // Walk both shapes from the inside, dealing out runs of evenly spaced elements.
  size_t axis = shape.size();
  int64_t left = 1;
  int64_t stride = 1;
  for (size_t target = new_shape.size(); target-- > 0;) {
    const int64_t size = new_shape[target];
    while (!empty && left != size && (left < size || left % size != 0)) {
      if (axis-- == 0) return false;
      if (shape[axis] == 1) continue;
      if (left == 1) stride = strides[axis];
      if (strides[axis] != stride * left) return false;
      left *= shape[axis];
    }
    new_strides[target] = stride;
    stride *= size;
    if (size > 1) left = left == size ? 1 : left / size;
  }
  return true;
}

std::string to_string(Extents shape) {
  std::string text = "[";
  for (const int64_t size : shape) text += (text.size() > 1 ? ", " : "") + std::to_string(size);
  return text + "]";
}

void for_each_index(Extents shape, FunctionRef<void(Extents)> visit) {
  constexpr int64_t kVisitsBetweenPolls = 16;
  Shape index(shape.size(), 0);
  for (int64_t left = count_of(shape); left > 0; --left) {
    if (left % kVisitsBetweenPolls == 0) poll_cancellation();
    visit(index);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
}

}  // namespace unbent
