#include "kernels/cpu/attention/rotary.h"

#include "base/memory.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/move/indices.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention/rotary.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// The bits of a float16.
using Half = uint16_t;

/// Gives the rows of an operand contiguously. Heads share their angles, so a copy is often reused.
template <class T>
class RowReader {
 public:
  explicit RowReader(const Strided& operand)
      : data_(operand.as<T>()),
        length_(operand.shape.back()),
        step_(operand.strides.back()),
        copy_(step_ == 1 ? 0 : length_ * sizeof(T)) {}

  const T* row(int64_t offset) {
    const T* start = data_ + offset;
    if (step_ == 1) return start;
    if (std::exchange(copied_, start) != start) {
      for (int64_t i = 0; i < length_; ++i) copy_.as<T>()[i] = start[i * step_];
    }
    return copy_.as<T>();
  }

 private:
  const T* data_;
  int64_t length_;
  int64_t step_;
  Scratch copy_;
  const T* copied_ = nullptr;
};

template <class Tag, class Stored>
HWY_INLINE hn::Vec<Tag> widened(Tag tag, Stored v) {
  if constexpr (std::is_same_v<hn::TFromV<Stored>, Half>) {
    return hn::PromoteTo(tag, hn::BitCast(hn::Rebind<hwy::float16_t, Tag>(), v));
  } else {
    return v;
  }
}

template <class Tag, class Wide>
HWY_INLINE hn::Vec<Tag> narrowed(Tag tag, Wide v) {
  if constexpr (std::is_same_v<hn::TFromD<Tag>, Half>) {
    return hn::BitCast(tag, hn::DemoteTo(hn::Rebind<hwy::float16_t, Tag>(), v));
  } else {
    return v;
  }
}

template <class T, class Angle>
struct Row {
  const T* x;
  const Angle* cosines;
  const Angle* sines;
  T* out;
};

template <bool kInterleaved, class Tag, class T, class Angle>
HWY_INLINE void rotate_pairs(Tag tag, const Row<T, Angle>& row, int64_t i, int64_t pairs) {
  const hn::Rebind<T, Tag> stored;
  hn::Vec<decltype(stored)> first;
  hn::Vec<decltype(stored)> second;
  if constexpr (kInterleaved) {
    hn::LoadInterleaved2(stored, row.x + 2 * i, first, second);
  } else {
    first = hn::LoadU(stored, row.x + i);
    second = hn::LoadU(stored, row.x + pairs + i);
  }
  const auto a = widened(tag, first);
  const auto b = widened(tag, second);
  const auto cosine = widened(tag, hn::LoadU(hn::Rebind<Angle, Tag>(), row.cosines + i));
  const auto sine = widened(tag, hn::LoadU(hn::Rebind<Angle, Tag>(), row.sines + i));
  first = narrowed(stored, hn::NegMulAdd(b, sine, hn::Mul(a, cosine)));
  second = narrowed(stored, hn::MulAdd(b, cosine, hn::Mul(a, sine)));
  if constexpr (kInterleaved) {
    hn::StoreInterleaved2(first, second, stored, row.out + 2 * i);
  } else {
    hn::StoreU(first, stored, row.out + i);
    hn::StoreU(second, stored, row.out + pairs + i);
  }
}

/// The nest steps through x, the cosines, the sines and the positions.
template <class T, class Angle, bool kInterleaved>
HWY_FLATTEN void rotate_rows_as(const Rotation& rotation, Nest<4> rows, int64_t begin, int64_t end) {
  const int64_t width = rotation.x.shape.back();
  const int64_t pairs = rotation.cosines.shape.back();
  RowReader<T> x(rotation.x);
  RowReader<Angle> cosines(rotation.cosines);
  RowReader<Angle> sines(rotation.sines);
  const int64_t* positions = rotation.positions ? rotation.positions->as<int64_t>() : nullptr;
  const int64_t table_rows = rotation.cosines.shape[0];
  const std::array table_strides{rotation.cosines.strides[0], rotation.sines.strides[0]};
  T* out = static_cast<T*>(rotation.out) + begin * width;
  const Nest<4>::Axis inner = rows.pop();
  rows.visit_runs(begin, end, inner.size, [&](const auto& base, int64_t first, int64_t count) HWY_ATTR {
    for (int64_t index = first; index < first + count; ++index, out += width) {
      const auto at = [&](size_t operand) { return base[operand] + index * inner.strides[operand]; };
      const int64_t position = positions != nullptr ? checked_index(positions[at(3)], table_rows) : 0;
      const Row<T, Angle> row{x.row(at(0)), cosines.row(at(1) + position * table_strides[0]),
                              sines.row(at(2) + position * table_strides[1]), out};
      int64_t i = 0;
      for (; i + kFloatLanes <= pairs; i += kFloatLanes)
        rotate_pairs<kInterleaved>(FloatTag(), row, i, pairs);
      for (; i + 4 <= pairs && kFloatLanes > 4; i += 4)
        rotate_pairs<kInterleaved>(hn::CappedTag<float, 4>(), row, i, pairs);
      for (; i < pairs; ++i) rotate_pairs<kInterleaved>(hn::CappedTag<float, 1>(), row, i, pairs);
      if (width > 2 * pairs) std::copy(row.x + 2 * pairs, row.x + width, out + 2 * pairs);
    }
  });
}

}  // namespace

void rotate_rows(const Rotation& rotation, const Nest<4>& rows, int64_t begin, int64_t end) {
  const auto with_type = [](DType dtype, auto use) { dtype == DType::F16 ? use(Half()) : use(float()); };
  with_type(rotation.x.dtype, [&]<class T>(T) {
    with_type(rotation.cosines.dtype, [&]<class Angle>(Angle) {
      const auto turn =
          rotation.interleaved ? rotate_rows_as<T, Angle, true> : rotate_rows_as<T, Angle, false>;
      turn(rotation, rows, begin, end);
    });
  });
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void rotate(const Rotation& rotation, ThreadPool& pool) {
  constexpr int64_t kLeastTaskElements = 8192;
  if (rotation.x.count() == 0) return;
  Nest<4> rows;
  for (int axis = 0; axis + 1 < rotation.x.rank(); ++axis) {
    const auto stride = [&](const Strided& array) {
      return array.shape[axis] == 1 ? 0 : array.strides[axis];
    };
    rows.push(rotation.x.shape[axis],
              rotation.positions ? Nest<4>::Offsets{stride(rotation.x), 0, 0, stride(*rotation.positions)}
                                 : Nest<4>::Offsets{stride(rotation.x), stride(rotation.cosines),
                                                    stride(rotation.sines), 0});
  }
  pool.for_ranges(
      rows.count(), ceil_div(kLeastTaskElements, rotation.x.shape.back()),
      [&](int64_t begin, int64_t end) { UNBENT_DISPATCH(rotate_rows)(rotation, rows, begin, end); });
}

}  // namespace unbent::kernels
#endif
