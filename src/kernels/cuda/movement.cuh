#pragma once

#include "kernels/cuda/functions.cuh"

namespace unbent::cuda {

template <class T>
struct Moved {
  T value;
  i64 offset;
};

template <class T>
UNBENT_INLINE void copy_as(const Arrays<2>& walk, i64 block) {
  const auto read = [&](i64 position) {
    const Offsets<2> offsets = locate(walk, position);
    return Moved<T>{element<T>(walk.arrays[0], offsets.of[0]), offsets.of[1]};
  };
  for_batch(block, walk.space.count, read,
            [&](i64, const Moved<T>& moved) { element<T>(walk.arrays[1], moved.offset) = moved.value; });
}

UNBENT_INLINE void copy(const Copy& a, i64 block = block_index()) {
  if (a.element_size == 16) return copy_as<Vector<u32, 4>>(a.walk, block);
  with_size(a.element_size, [&](auto zero) { copy_as<decltype(zero)>(a.walk, block); });
}

UNBENT_INLINE void copy_several(const Copies& a) {
  int which = 0;
  while (block_index() >= a.ends[which]) ++which;
  copy(a.copies[which], block_index() - (which > 0 ? a.ends[which - 1] : 0));
}

UNBENT_INLINE void convert(const Convert& a) {
  const auto read = [&](i64 position) {
    const Offsets<2> offsets = locate(a.walk, position);
    return Moved<float>{load({a.walk.arrays[0].data, a.from_half}, offsets.of[0]), offsets.of[1]};
  };
  for_batch(block_index(), a.walk.space.count, read, [&](i64, const Moved<float>& moved) {
    store({a.walk.arrays[1].data, a.to_half}, moved.offset, moved.value);
  });
}

UNBENT_INLINE void iota(const Iota& a) {
  if (grid_thread() < a.count) a.out[grid_thread()] = grid_thread();
}

UNBENT_INLINE void literal(const Literal& a) {
  const int i = thread_index();
  if (i >= a.count) return;
  with_size(a.element_size, [&](auto zero) { static_cast<decltype(zero)*>(a.out)[i] = a.elements[i]; });
}

/// Adds to the offset in the data what the indices there say. Gives their row-major position along the
/// indexed axes, or -1 if one is out of range.
UNBENT_INLINE i64 follow_indices(const Indexing& a, Offsets<3>& offsets) {
  i64 position = 0;
  for (int axis = 0; axis < a.depth; ++axis) {
    i64 index = element<i64>(a.walk.arrays[a.kIndices], offsets.of[a.kIndices] + axis * a.index_stride);
    if ((a.fill != nullptr && index < 0) || !check_index(index, a.sizes[axis], a.fault, a.site)) return -1;
    offsets.of[a.kData] += index * a.strides[axis];
    position = position * a.sizes[axis] + index;
  }
  return position;
}

UNBENT_INLINE void gather(const Indexing& a) {
  if (grid_thread() >= a.walk.space.count) return;
  Offsets<3> offsets = locate(a.walk, grid_thread());
  const bool found = follow_indices(a, offsets) >= 0;
  with_size(a.element_size, [&](auto zero) {
    using T = decltype(zero);
    const T missing = a.fill != nullptr ? *static_cast<const T*>(a.fill) : zero;
    element<T>(a.walk.arrays[a.kValues], offsets.of[a.kValues]) =
        found ? element<T>(a.walk.arrays[a.kData], offsets.of[a.kData]) : missing;
  });
}

UNBENT_INLINE Offsets<3> locate_step(const Indexing& a, const Offsets<3>& start, i64 step) {
  Offsets<3> offsets = locate(a.serial, step);
  repeat<3>([&](int i) { offsets.of[i] += start.of[i]; });
  return offsets;
}

/// Round 0 counts the steps of each bucket. After a scan of the counts, round 1 lists them.
UNBENT_INLINE void sort_steps(const Indexing& a) {
  const Buckets& buckets = a.buckets;
  const i64 walk = grid_thread() / buckets.chunks;
  const i64 chunk = grid_thread() % buckets.chunks;
  if (walk >= buckets.walks) return;
  i64* places = buckets.places + walk * buckets.count * buckets.chunks + chunk;
  for (i64 bucket = 0; a.round == 0 && bucket < buckets.count; ++bucket) places[bucket * buckets.chunks] = 0;
  const Offsets<3> start = locate(a.walk, walk);
  const i64 end = fn_min((chunk + 1) * buckets.chunk_steps, a.serial.space.count);
  for (i64 step = chunk * buckets.chunk_steps; step < end; ++step) {
    Offsets<3> offsets = locate_step(a, start, step);
    const i64 place = places[(follow_indices(a, offsets) & (buckets.count - 1)) * buckets.chunks]++;
    if (a.round == 1) buckets.steps[place] = step;
  }
}

/// Values that may meet in one element belong to one thread, so they apply in order.
template <class T, Reduction kReduction>
UNBENT_INLINE void scatter(const Indexing& a) {
  const Buckets& buckets = a.buckets;
  const i64 bucket = grid_thread() / a.walk.space.count;
  const i64 walk = grid_thread() - bucket * a.walk.space.count;
  if (bucket >= buckets.count) return;
  const bool is_sorted = buckets.count > 1;
  const i64 first = ((buckets.walks > 1 ? walk : 0) * buckets.count + bucket) * buckets.chunks;
  const i64 end = is_sorted ? buckets.places[first + buckets.chunks - 1] : a.serial.space.count;
  const Offsets<3> start = locate(a.walk, walk);
  for (i64 i = is_sorted && first > 0 ? buckets.places[first - 1] : 0; i < end; ++i) {
    Offsets<3> offsets = locate_step(a, start, is_sorted ? buckets.steps[i] : i);
    if (follow_indices(a, offsets) < 0) continue;
    T& target = element<T>(a.walk.arrays[a.kData], offsets.of[a.kData]);
    const T value = element<T>(a.walk.arrays[a.kValues], offsets.of[a.kValues]);
    target = kReduction == kNone ? value : cast<T>(combine<kReduction>(widen(target), widen(value)));
  }
}

/// A scatter with a thread for each value, in which the last for an element still wins. Round 0 clears
/// the claims, round 1 makes them and round 2 honours them.
UNBENT_INLINE void scatter_in_rounds(const Indexing& a) {
  const i64 position = grid_thread();
  if (position >= a.walk.space.count) return;
  Offsets<3> offsets = locate(a.walk, position);
  if (follow_indices(a, offsets) < 0) return;
  i64* claim = a.claims + offsets.of[a.kData];
  if (a.round == 0) *claim = 0;
  if (a.round == 1) atomic_max(claim, position);
  if (a.round != 2 || *claim != position) return;
  with_size(a.element_size, [&](auto zero) {
    using T = decltype(zero);
    element<T>(a.walk.arrays[a.kData], offsets.of[a.kData]) =
        element<T>(a.walk.arrays[a.kValues], offsets.of[a.kValues]);
  });
}

/// `place` counts the true elements before this one.
UNBENT_INLINE void apply_mask(const Masking& a, i64 position, i64 offset, bool marked, i64 place) {
  // Only a forged engine file could mark more than there is room for.
  marked = marked && place < a.total;
  if (a.task == a.kList) {
    for (i64 axis = a.rank - 1; marked && axis >= 0; position /= a.shape[axis--])
      static_cast<i64*>(a.packed)[axis * a.total + place] = position % a.shape[axis];
    return;
  }
  with_size(a.element_size, [&](auto zero) {
    using T = decltype(zero);
    T* packed = static_cast<T*>(a.packed);
    if (a.task == a.kScatter) {
      static_cast<T*>(a.out)[position] = marked ? packed[place] : element<T>(a.walk.arrays[1], offset);
    } else if (marked) {
      packed[place] = element<T>(a.walk.arrays[1], offset);
    }
  });
}

UNBENT_INLINE void masking(const Masking& a) {
  const i64 chunk = grid_warp();
  if (chunk >= a.chunks) return;
  const int lane = lane_index();
  const i64 end = fn_min((chunk + 1) * Masking::kChunk, a.walk.space.count);
  i64 before = a.task == a.kCount ? 0 : a.counts[chunk];
  for (i64 first = chunk * Masking::kChunk; first < end; first += kWarp) {
    const bool inside = first + lane < end;
    const Offsets<2> offsets = locate(a.walk, inside ? first + lane : first);
    const bool marked = inside && element<u8>(a.walk.arrays[0], offsets.of[0]) != 0;
    const u32 marks = ballot(marked);
    if (inside && a.task != a.kCount)
      apply_mask(a, first + lane, offsets.of[1], marked, before + count_bits(marks & ((1U << lane) - 1)));
    before += count_bits(marks);
  }
  if (a.task == a.kCount && lane == 0) a.counts[chunk] = before;
}

}  // namespace unbent::cuda
