#pragma once

// Walking, loading and storing.

#include "kernels/cuda/hardware.cuh"

namespace unbent::cuda {

UNBENT_INLINE float infinity() { return bit_cast<float>(0x7f800000U); }
UNBENT_INLINE float not_a_number() { return bit_cast<float>(0x7fc00000U); }

UNBENT_INLINE int lane_index() { return thread_index() % kWarp; }
/// In a grid of blocks of kThreads.
UNBENT_INLINE i64 grid_thread() { return block_index() * kThreads + thread_index(); }
UNBENT_INLINE i64 grid_warp() { return grid_thread() / kWarp; }
/// The i-th of the kBatch elements that this thread takes.
UNBENT_INLINE i64 batch_element(int i) { return (block_index() * kBatch + i) * kThreads + thread_index(); }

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

template <int kCount>
UNBENT_INLINE Offsets<kCount> locate(const Space& space, const Array* arrays, i64 position) {
  Offsets<kCount> offsets{};
  int axis = 0;
#pragma unroll 1
  for (; axis + 1 < space.rank; ++axis) {
    const i64 rest = static_cast<u64>(position) / static_cast<u64>(space.sizes[axis]);
    const i64 coordinate = position - rest * space.sizes[axis];
#pragma unroll
    for (int i = 0; i < kCount; ++i) offsets.of[i] += coordinate * arrays[i].strides[axis];
    position = rest;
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
UNBENT_INLINE void for_batch(i64 count, Compute compute, Store store) {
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

template <class T>
struct alignas(4 * sizeof(T)) Vector {
  T at[4];
};

using Four = Vector<float>;

/// The vector at that offset, or null if it is not aligned.
template <class T>
UNBENT_INLINE Vector<T>* vector_at(const Floats& floats, i64 offset) {
  T* first = static_cast<T*>(floats.data) + offset;
  return reinterpret_cast<u64>(first) % sizeof(Vector<T>) == 0 ? reinterpret_cast<Vector<T>*>(first)
                                                               : nullptr;
}

UNBENT_INLINE Vector<u16> to_halves(const Four& four) {
  return {{to_half(four.at[0]), to_half(four.at[1]), to_half(four.at[2]), to_half(four.at[3])}};
}

/// Four elements, with zeros past the `count` that there are. One instruction where that can be.
UNBENT_INLINE Four load_four(const Floats& from, i64 offset, i64 count, i64 stride = 1) {
  if (count >= 4 && stride == 1) {
    if (!from.is_half) {
      if (const Four* four = vector_at<float>(from, offset)) return *four;
    } else if (const Vector<u16>* place = vector_at<u16>(from, offset)) {
      const Vector<u16> bits = *place;
      return {{from_half(bits.at[0]), from_half(bits.at[1]), from_half(bits.at[2]), from_half(bits.at[3])}};
    }
  }
  Four four;
#pragma unroll
  for (int i = 0; i < 4; ++i) four.at[i] = i < count ? load(from, offset + i * stride) : 0;
  return four;
}

UNBENT_INLINE void store_four(const Floats& to, i64 offset, i64 count, const Four& four) {
  if (count >= 4 && !to.is_half && vector_at<float>(to, offset) != nullptr) {
    *vector_at<float>(to, offset) = four;
  } else if (count >= 4 && to.is_half && vector_at<u16>(to, offset) != nullptr) {
    *vector_at<u16>(to, offset) = to_halves(four);
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < count) store(to, offset + i, four.at[i]);
    }
  }
}

UNBENT_INLINE float add_dot(float sum, const Four& a, const Four& b) {
#pragma unroll
  for (int i = 0; i < 4; ++i) sum = fmaf(a.at[i], b.at[i], sum);
  return sum;
}

}  // namespace unbent::cuda
