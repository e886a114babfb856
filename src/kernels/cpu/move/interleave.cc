#include "kernels/cpu/move/interleave.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/move/interleave.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

template <int kPlanes, class T>
HWY_INLINE void join_vectors(const T* from, int64_t stride, T* to) {
  const hn::ScalableTag<T> tag;
  const auto a = hn::LoadU(tag, from);
  const auto b = hn::LoadU(tag, from + stride);
  if constexpr (kPlanes == 2) {
    hn::StoreInterleaved2(a, b, tag, to);
  } else if constexpr (kPlanes == 3) {
    hn::StoreInterleaved3(a, b, hn::LoadU(tag, from + 2 * stride), tag, to);
  } else {
    hn::StoreInterleaved4(a, b, hn::LoadU(tag, from + 2 * stride), hn::LoadU(tag, from + 3 * stride), tag,
                          to);
  }
}

template <int kPlanes, class T>
HWY_INLINE void split_vectors(const T* from, T* to, int64_t stride) {
  const hn::ScalableTag<T> tag;
  hn::Vec<decltype(tag)> v[kPlanes];
  if constexpr (kPlanes == 2) {
    hn::LoadInterleaved2(tag, from, v[0], v[1]);
  } else if constexpr (kPlanes == 3) {
    hn::LoadInterleaved3(tag, from, v[0], v[1], v[2]);
  } else {
    hn::LoadInterleaved4(tag, from, v[0], v[1], v[2], v[3]);
  }
  HWY_UNROLL(4)
  for (int plane = 0; plane < kPlanes; ++plane) hn::StoreU(v[plane], tag, to + plane * stride);
}

template <bool kJoins, int kPlanes, class T>
HWY_FLATTEN void turn_planes(const std::byte* from, std::byte* to, int64_t stride, int64_t count) {
  constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());
  // A file's tensors may lie at any address.
  const bool is_aligned =
      (reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to)) % sizeof(T) == 0;
  if (count < kLanes || !is_aligned) {
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t plane = 0; plane < kPlanes; ++plane) {
        const int64_t in_pixels = (i * kPlanes + plane) * int64_t{sizeof(T)};
        const int64_t in_planes = (plane * stride + i) * int64_t{sizeof(T)};
        std::memcpy(to + (kJoins ? in_pixels : in_planes), from + (kJoins ? in_planes : in_pixels),
                    sizeof(T));
      }
    }
    return;
  }
  const T* source = reinterpret_cast<const T*>(from);
  T* target = reinterpret_cast<T*>(to);
  // The last vector overlaps the one before it.
  for (int64_t next = 0; next < count; next += kLanes) {
    const int64_t i = std::min(next, count - kLanes);
    kJoins ? join_vectors<kPlanes>(source + i, stride, target + i * kPlanes)
           : split_vectors<kPlanes>(source + i * kPlanes, target + i, stride);
  }
}

template <bool kJoins, class T>
auto turner_for(int64_t planes) {
  return planes == 2   ? turn_planes<kJoins, 2, T>
         : planes == 3 ? turn_planes<kJoins, 3, T>
                       : turn_planes<kJoins, 4, T>;
}

template <bool kJoins>
void turn(const Planes& planes, const std::byte* from, int64_t count, std::byte* to) {
  const auto turner = planes.element_size == 1   ? turner_for<kJoins, uint8_t>(planes.number)
                      : planes.element_size == 2 ? turner_for<kJoins, uint16_t>(planes.number)
                      : planes.element_size == 4 ? turner_for<kJoins, uint32_t>(planes.number)
                                                 : turner_for<kJoins, uint64_t>(planes.number);
  turner(from, to, planes.stride, count);
}

#if HWY_TARGET <= HWY_AVX3
/// Reads each cache line once, so rows that compete for one set of the cache cost no more.
HWY_INLINE void transpose_square(Rows from, OutputRows to) {
  Floats v[4][4];
  UNBENT_UNROLLED for (int quad = 0; quad < 4; ++quad) {
    UNBENT_UNROLLED for (int i = 0; i < 4; ++i) v[quad][i] = load_floats(from.row(4 * quad + i));
    transpose_blocks(v[quad]);
  }
  const auto even = [](Floats a, Floats b)
                        HWY_ATTR { return Floats{_mm512_maskz_shuffle_f32x4(0xFFFF, a.raw, b.raw, 0x88)}; };
  const auto odd = [](Floats a, Floats b)
                       HWY_ATTR { return Floats{_mm512_maskz_shuffle_f32x4(0xFFFF, a.raw, b.raw, 0xDD)}; };
  UNBENT_UNROLLED for (int i = 0; i < 4; ++i) {
    const Floats evens[] = {even(v[0][i], v[1][i]), even(v[2][i], v[3][i])};
    const Floats odds[] = {odd(v[0][i], v[1][i]), odd(v[2][i], v[3][i])};
    store_floats(even(evens[0], evens[1]), to.row(i));
    store_floats(even(odds[0], odds[1]), to.row(4 + i));
    store_floats(odd(evens[0], evens[1]), to.row(8 + i));
    store_floats(odd(odds[0], odds[1]), to.row(12 + i));
  }
}
#endif

}  // namespace

void interleave(const Planes& planes, const std::byte* from, int64_t count, std::byte* pixels) {
  turn<true>(planes, from, count, pixels);
}

void deinterleave(const Planes& planes, const std::byte* pixels, int64_t count, std::byte* to) {
  turn<false>(planes, pixels, count, to);
}

HWY_FLATTEN bool transpose_words([[maybe_unused]] Rows from, [[maybe_unused]] int64_t rows,
                                 [[maybe_unused]] int64_t columns, [[maybe_unused]] OutputRows to) {
#if HWY_TARGET == HWY_SCALAR
  return false;
#else
  if (rows < kFloatLanes || columns < 4) return false;
  const LaneRows lanes(kFloatLanes, from.stride);
  const auto turn_block = [&](int64_t row, int64_t column) HWY_ATTR {
    // The last block each way overlaps its neighbour.
    const int64_t r = std::min(row, rows - kFloatLanes);
    const int64_t c = std::min(column, columns - 4);
    Floats v[4];
    UNBENT_UNROLLED for (int i = 0; i < 4; ++i) v[i] =
        load_blocks(FloatTag(), from.row(r) + c, lanes.offsets + i);
    transpose_blocks(v);
    UNBENT_UNROLLED for (int i = 0; i < 4; ++i) store_floats(v[i], to.row(c + i) + r);
  };
  // A tile reads and writes whole cache lines, and so few that they stay in cache at any strides.
  constexpr int64_t kTileRows = 64;
  constexpr int64_t kTileColumns = 16;
  for (int64_t top = 0; top < rows; top += kTileRows) {
    for (int64_t left = 0; left < columns; left += kTileColumns) {
      for (int64_t row = top; row < std::min(rows, top + kTileRows); row += kFloatLanes) {
#if HWY_TARGET <= HWY_AVX3
        if (left + kTileColumns <= columns) {
          const int64_t r = std::min(row, rows - kFloatLanes);
          transpose_square(from.from(r, left), to.from(left, r));
          continue;
        }
#endif
        for (int64_t column = left; column < std::min(columns, left + kTileColumns); column += 4)
          turn_block(row, column);
      }
    }
  }
  return true;
#endif
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void interleave(const Planes& planes, const std::byte* from, int64_t count, std::byte* pixels) {
  UNBENT_DISPATCH(interleave)(planes, from, count, pixels);
}

void deinterleave(const Planes& planes, const std::byte* pixels, int64_t count, std::byte* to) {
  UNBENT_DISPATCH(deinterleave)(planes, pixels, count, to);
}

bool transpose_words(Rows from, int64_t rows, int64_t columns, OutputRows to) {
  return UNBENT_DISPATCH(transpose_words)(from, rows, columns, to);
}

}  // namespace unbent::kernels
#endif
