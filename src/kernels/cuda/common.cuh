#pragma once

// Walking, loading and storing.

#include "kernels/cuda/forms.h"
#include "kernels/cuda/hardware.cuh"

namespace unbent::cuda {

template <bool kFirst, class First, class Second>
struct Choice {
  using Type = First;
};

template <class First, class Second>
struct Choice<false, First, Second> {
  using Type = Second;
};

template <bool kFirst, class First, class Second>
using Either = typename Choice<kFirst, First, Second>::Type;

/// A size from a form if it has one, and else from the arguments.
template <i32 kKnown, class Index = int>
UNBENT_INLINE Index known_or(i64 given) {
  return kKnown != 0 ? kKnown : static_cast<Index>(given);
}

UNBENT_INLINE float infinity() { return bit_cast<float>(0x7f800000U); }
UNBENT_INLINE float not_a_number() { return bit_cast<float>(0x7fc00000U); }

UNBENT_INLINE int lane_index() { return thread_index() % kWarp; }
/// In a grid of blocks of kThreads.
UNBENT_INLINE i64 grid_thread() { return block_index() * kThreads + thread_index(); }
UNBENT_INLINE i64 grid_warp() { return grid_thread() / kWarp; }

template <class T>
UNBENT_INLINE T& shared_memory() {
  return *static_cast<T*>(shared_bytes());
}

/// Over each aligned group of kLanes lanes.
template <int kLanes = kWarp>
UNBENT_INLINE float sum_over_lanes(float value) {
#pragma unroll
  for (int gap = kLanes / 2; gap > 0; gap /= 2) value += shuffle_xor(value, gap);
  return value;
}

template <int kCount>
struct Offsets {
  i64 of[kCount];
};

/// Gives a position's coordinate along an axis, and leaves what is left for the outer ones. Unless Index has
/// 64 bits, the space is divisible.
template <class Index>
UNBENT_INLINE Index take_coordinate(const Space& space, int axis, Index& position) {
  const Divisor divisor = space.divisors[axis];
  const Index rest = sizeof(Index) == 8 && space.count > Space::kMostDivisible
                         ? static_cast<u64>(position) / static_cast<u64>(space.sizes[axis])
                         : static_cast<u64>(static_cast<u32>(position)) * divisor.factor >> divisor.shift;
  const Index coordinate = position - rest * static_cast<Index>(space.sizes[axis]);
  position = rest;
  return coordinate;
}

template <int kCount>
UNBENT_INLINE Offsets<kCount> locate(const Space& space, const Array* arrays, i64 position) {
  Offsets<kCount> offsets{};
  int axis = 0;
#pragma unroll 1
  for (; axis + 1 < space.rank; ++axis) {
    const i64 coordinate = take_coordinate(space, axis, position);
#pragma unroll
    for (int i = 0; i < kCount; ++i) offsets.of[i] += coordinate * arrays[i].strides[axis];
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) offsets.of[i] += position * arrays[i].strides[axis];
  return offsets;
}

template <int kCount>
UNBENT_INLINE Offsets<kCount> locate(const Arrays<kCount>& walk, i64 position) {
  return locate<kCount>(walk.space, walk.arrays, position);
}

template <class T>
UNBENT_INLINE T& element(const Array& array, i64 offset) {
  return static_cast<T*>(array.data)[offset];
}

/// Computes this thread's kBatch results before it stores any, which lets their loads overlap.
template <class Compute, class Store>
UNBENT_INLINE void for_batch(i64 block, i64 count, Compute compute, Store store) {
  const auto batch_element = [&](int i) { return (block * kBatch + i) * kThreads + thread_index(); };
  decltype(compute(0)) results[kBatch] = {};
#pragma unroll
  for (int i = 0; i < kBatch; ++i) {
    if (batch_element(i) < count) results[i] = compute(batch_element(i));
  }
#pragma unroll
  for (int i = 0; i < kBatch; ++i) {
    if (batch_element(i) < count) store(batch_element(i), results[i]);
  }
}

/// Calls `visit` with a value of an unsigned type of that size.
template <class Visit>
UNBENT_INLINE void with_size(i64 size, Visit visit) {
  size == 4 ? visit(u32()) : size == 8 ? visit(u64()) : size == 2 ? visit(u16()) : visit(u8());
}

/// Counts a negative index from the end. False, and reports it, if it is out of range.
UNBENT_INLINE bool check_index(i64& index, i64 size, Fault* fault, const void* site) {
  if (index >= -size && index < size) {
    index += index < 0 ? size : 0;
    return true;
  }
  volatile Fault* first = fault;
  if (first->site == nullptr) {
    first->index = index;
    first->size = size;
    first->site = site;
  }
  return false;
}

UNBENT_INLINE float load(const Floats& from, i64 offset) {
  return from.is_half ? from_half(static_cast<const u16*>(from.data)[offset])
                      : static_cast<const float*>(from.data)[offset];
}

UNBENT_INLINE void store(const Floats& to, i64 offset, float value) {
  if (to.is_half) {
    static_cast<u16*>(to.data)[offset] = to_half(value);
  } else {
    static_cast<float*>(to.data)[offset] = value;
  }
}

template <class T, int kCount>
struct alignas(at_most(16, kCount * sizeof(T))) Vector {
  T at[kCount];
};

template <int kCount>
using Pack = Vector<float, kCount>;

/// u16 holds the bits of a float16. The sign of a byte matters only to products.
template <i32 kElement>
using Stored =
    Either<kElement == kFloat, float, Either<kElement == kHalf, u16, Either<kElement == kInt, u32, u8>>>;

template <class T>
UNBENT_INLINE float to_float(T stored) {
  if constexpr (sizeof(T) == 2) return from_half(stored);
  return stored;
}

/// With kIsWhole the elements are adjacent, aligned and all there. Otherwise those past `count` are zeros.
template <int kCount, bool kIsWhole, class T, class Index = int>
UNBENT_INLINE Pack<kCount> load_pack(const T* from, int count = kCount, Index stride = 1) {
  Pack<kCount> pack;
  if constexpr (kIsWhole && sizeof(T) == 2 && kCount > 1) {
    const auto words = *reinterpret_cast<const Vector<u32, kCount / 2>*>(from);
#pragma unroll
    for (int i = 0; i < kCount; ++i) pack.at[i] = from_half(words.at[i / 2] >> i % 2 * 16);
  } else if constexpr (kIsWhole) {
    const auto stored = *reinterpret_cast<const Vector<T, kCount>*>(from);
#pragma unroll
    for (int i = 0; i < kCount; ++i) pack.at[i] = to_float(stored.at[i]);
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) pack.at[i] = i < count ? to_float(from[i * stride]) : 0;
  }
  return pack;
}

/// To adjacent, aligned elements.
template <int kCount, class T>
UNBENT_INLINE void store_pack(T* to, const Pack<kCount>& pack) {
  if constexpr (sizeof(T) == 2 && kCount > 1) {
    Vector<u32, kCount / 2> words;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) words.at[i] = to_halves(pack.at[2 * i], pack.at[2 * i + 1]);
    *reinterpret_cast<decltype(words)*>(to) = words;
  } else {
    Vector<T, kCount> stored;
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      stored.at[i] = sizeof(T) == 2 ? to_half(pack.at[i]) : static_cast<T>(pack.at[i]);
    *reinterpret_cast<decltype(stored)*>(to) = stored;
  }
}

/// Calls `visit` with each number below kCount, unrolled.
template <int kCount, class Visit>
UNBENT_INLINE void repeat(Visit visit) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) visit(i);
}

template <int kCount>
UNBENT_INLINE float add_dot(float sum, const Pack<kCount>& a, const Pack<kCount>& b) {
  repeat<kCount>([&](int i) { sum = fmaf(a.at[i], b.at[i], sum); });
  return sum;
}

}  // namespace unbent::cuda
