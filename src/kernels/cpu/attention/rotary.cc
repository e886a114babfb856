#include "kernels/cpu/attention/rotary.h"

#include "base/memory.h"
#include "kernels/cpu/attention/head.h"
#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention/rotary.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// Gives the rows of an operand contiguously. Heads share their angles, so a copy is often reused.
class RowReader {
 public:
  RowReader(const Matrices& operand, Extents shape, int64_t length)
      : operand_(operand), shape_(shape), length_(length), copy_(length * sizeof(float)) {}

  void seek(int64_t matrix) {
    const size_t rows = shape_.size() - 2;
    matrix_ = {operand_.data, operand_.strides[rows], operand_.strides[rows + 1]};
    for (size_t axis = rows; axis-- > 0; matrix /= shape_[axis]) {
      matrix_.data += matrix % shape_[axis] * operand_.strides[axis];
    }
  }

  /// To the next along the last axis of the batch.
  void step() { matrix_.data += operand_.strides[shape_.size() - 3]; }

  const float* row(int64_t index) {
    const float* start = matrix_.at(index);
    if (matrix_.column_stride == 1) return start;
    if (std::exchange(copied_, start) != start) {
      for (int64_t i = 0; i < length_; ++i) copy_.as<float>()[i] = start[i * matrix_.column_stride];
    }
    return copy_.as<float>();
  }

 private:
  Matrices operand_;
  Extents shape_;
  int64_t length_;
  Scratch copy_;
  StridedMatrix matrix_{};
  const float* copied_ = nullptr;
};

template <class Tag>
HWY_INLINE void rotate_pairs(Tag tag, const Rotation& rotation, int64_t i, const float* x,
                             const float* cosines, const float* sines, float* out) {
  auto first = hn::LoadU(tag, x + i);
  auto second = hn::LoadU(tag, x + rotation.pairs + i);
  if (rotation.interleaved) hn::LoadInterleaved2(tag, x + 2 * i, first, second);
  const auto cosine = hn::LoadU(tag, cosines + i);
  const auto sine = hn::LoadU(tag, sines + i);
  const auto real = hn::NegMulAdd(second, sine, hn::Mul(first, cosine));
  const auto imaginary = hn::MulAdd(second, cosine, hn::Mul(first, sine));
  if (rotation.interleaved) {
    hn::StoreInterleaved2(real, imaginary, tag, out + 2 * i);
  } else {
    hn::StoreU(real, tag, out + i);
    hn::StoreU(imaginary, tag, out + rotation.pairs + i);
  }
}

}  // namespace

HWY_FLATTEN void rotate_matrices(const Rotation rotation, int64_t begin, int64_t end) {
  const int64_t width = rotation.shape.back();
  const int64_t rows = rotation.shape[rotation.shape.size() - 2];
  const int64_t pairs = rotation.pairs;
  RowReader readers[] = {{rotation.x, rotation.shape, width},
                         {rotation.cosines, rotation.shape, pairs},
                         {rotation.sines, rotation.shape, pairs}};
  float* out = rotation.out + begin * rows * width;
  const int64_t line = rotation.shape.size() > 2 ? rotation.shape[rotation.shape.size() - 3] : 1;
  for (int64_t matrix = begin; matrix < end; ++matrix) {
    const bool starts_line = matrix == begin || matrix % line == 0;
    for (RowReader& reader : readers) starts_line ? reader.seek(matrix) : reader.step();
    for (int64_t row = 0; row < rows; ++row, out += width) {
      const float* x = readers[0].row(row);
      const float* cosines = readers[1].row(row);
      const float* sines = readers[2].row(row);
      int64_t i = 0;
      for (; i + kFloatLanes <= pairs; i += kFloatLanes)
        rotate_pairs(FloatTag(), rotation, i, x, cosines, sines, out);
      for (; i < pairs; ++i) rotate_pairs(hn::CappedTag<float, 1>(), rotation, i, x, cosines, sines, out);
      std::copy(x + 2 * pairs, x + width, out + 2 * pairs);
    }
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void rotate(const Rotation& rotation, ThreadPool& pool) {
  constexpr int64_t kLeastTaskElements = 8192;
  const int64_t count = count_of(rotation.shape);
  if (count == 0) return;
  const int64_t each = count_of(rotation.shape.last(2));
  pool.for_ranges(count / each, ceil_div(kLeastTaskElements, each), [&](int64_t begin, int64_t end) {
    UNBENT_DISPATCH(rotate_matrices)(rotation, begin, end);
  });
}

}  // namespace unbent::kernels
#endif
