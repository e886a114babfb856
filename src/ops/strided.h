#pragma once

#include "base/cancellation.h"
#include "base/shape.h"

// Views and copies of tensors with any strides, for `evaluate`.

namespace unbent::ops {

/// Walks a tensor in row-major order, a run of evenly spaced elements at a time.
class Cursor {
 public:
  /// The tensor's memory must outlive the cursor.
  explicit Cursor(const Tensor& tensor);

  /// Copies the next `count` elements out of the tensor, or into it.
  void read(std::byte* to, int64_t count);
  void write(const std::byte* from, int64_t count);

 private:
  std::byte* next_run(int64_t& count);

  std::byte* data_;
  int64_t element_size_;
  /// Innermost first and merged where they can be; strides are in bytes.
  Shape sizes_;
  Shape strides_;
  Shape index_;
  WorkMeter meter_;
  int64_t offset_ = 0;
};

/// Repeats the axes of size 1 that `shape` makes longer.
Tensor expanded(const Tensor& tensor, const Shape& shape);
Tensor sliced(const Tensor& tensor, int axis, int64_t start, int64_t count, int64_t step = 1);
/// Cuts each axis along which the elements repeat to size 1.
Tensor without_repeats(const Tensor& tensor);

/// In row-major order with no gaps, but maybe unaligned.
inline Tensor packed(const Tensor& tensor) { return tensor.is_dense() ? tensor : tensor.dense(); }
/// Makes a tensor of strings that were copied from elsewhere own them.
inline Tensor owning(const Tensor& tensor) {
  return tensor.dtype() == DType::String ? tensor.clone() : tensor;
}

/// The two have one shape and element size.
void copy_into(const Tensor& to, const Tensor& from);
/// The parts, which are not none, agree on every other axis.
Tensor concatenated(std::span<const Tensor> parts, int axis);

/// Casts `count` adjacent elements as Fn::Cast or Fn::CastUnsaturated does.
void convert(DType from_dtype, const std::byte* from, DType to_dtype, std::byte* to, int64_t count,
             bool saturate = true);
/// A dense cast, which may be the tensor itself.
Tensor converted(const Tensor& tensor, DType dtype);

/// Counts a negative index from the end; throws Error if it is out of range.
int64_t normal_index(int64_t index, int64_t size);

}  // namespace unbent::ops
