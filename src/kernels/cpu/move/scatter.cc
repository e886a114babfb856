#include "kernels/cpu/move/scatter.h"

#include "base/cancellation.h"
#include "kernels/cpu/move/indices.h"

namespace unbent::kernels {
namespace {

/// Applies `count` dense updates to elements that lie `stride` apart.
using Update = void (*)(const std::byte* updates, std::byte* data, int64_t stride, int64_t count);

template <class T>
void replace(const std::byte* updates, std::byte* data, int64_t stride, int64_t count) {
  if (stride == 1 && count > 1) {
    std::memcpy(data, updates, count * sizeof(T));
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(reinterpret_cast<T*>(data) + i * stride, updates + i * sizeof(T), sizeof(T));
  }
}

template <Combine kCombine, class T>
void accumulate(const std::byte* updates, std::byte* data, int64_t stride, int64_t count) {
  T* to = reinterpret_cast<T*>(data);
  const T* from = reinterpret_cast<const T*>(updates);
  // Chunks of a fixed length, stored after they are computed, are what a compiler vectorises.
  constexpr int64_t kChunk = 8;
  int64_t i = 0;
  for (; stride == 1 && i + kChunk <= count; i += kChunk) {
    T chunk[kChunk];
    for (int64_t j = 0; j < kChunk; ++j) chunk[j] = combine<kCombine>(to[i + j], from[i + j]);
    std::memcpy(to + i, chunk, sizeof chunk);
  }
  for (; i < count; ++i) to[i * stride] = combine<kCombine>(to[i * stride], from[i]);
}

Update pick_update(const Strided& data, Combine combine) {
  if (combine == Combine::Replace)
    return with_element_size(data.element_size(), []<class T>(T) { return &replace<T>; });
  return with_native_type(data.dtype, [&]<class T>(T) {
    return with_combine(combine, []<Combine kCombine>() { return &accumulate<kCombine, T>; });
  });
}

/// A loop over the updates: its strides in the data, the indices and the dense updates.
using Loop = Nest<3>::Axis;

/// Some updates, as two loops. The first steps along the axis, and its stride in the data is that of an
/// index.
struct Slab {
  std::byte* data;
  const int64_t* indices;
  const std::byte* updates;
  Loop along;
  Loop across;
  int64_t axis_size;
};

template <Combine kCombine, class T>
void update_one(const std::byte* from, T* to) {
  if constexpr (kCombine == Combine::Replace) {
    std::memcpy(to, from, sizeof(T));
  } else {
    *to = combine<kCombine>(*to, *reinterpret_cast<const T*>(from));
  }
}

/// For a slab that is one line of consecutive elements. Its short loop keeps more cache misses in flight.
template <Combine kCombine, class T>
[[gnu::noinline]] void update_line(T* data, int64_t size, const int64_t* indices, const std::byte* updates,
                                   int64_t count) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = indices[i];
    const bool is_plain = static_cast<uint64_t>(index) < static_cast<uint64_t>(size);
    update_one<kCombine>(updates + i * sizeof(T),
                         data + (__builtin_expect(is_plain, 1) ? index : checked_index(index, size)));
  }
}

template <Combine kCombine, class T>
void update_slab(const Slab slab) {
  T* data = reinterpret_cast<T*>(slab.data);
  if (slab.across.size == 1 && slab.along.strides == Nest<3>::Offsets{1, 1, 1}) {
    constexpr int64_t kBetweenPolls = 1 << 16;
    for (int64_t i = 0; i < slab.along.size; i += kBetweenPolls) {
      if (i > 0) poll_cancellation();
      update_line<kCombine>(data, slab.axis_size, slab.indices + i, slab.updates + i * sizeof(T),
                            std::min(kBetweenPolls, slab.along.size - i));
    }
    return;
  }
  const auto update = [=](int64_t i, int64_t j) {
    const int64_t index = slab.indices[i * slab.along.strides[1] + j * slab.across.strides[1]];
    const int64_t place =
        checked_index(index, slab.axis_size) * slab.along.strides[0] + j * slab.across.strides[0];
    update_one<kCombine>(slab.updates + (i * slab.along.strides[2] + j) * int64_t{sizeof(T)}, data + place);
  };
  WorkMeter meter;
  for (int64_t i = 0; i < slab.along.size; ++i) {
    meter.add(slab.across.size);
    for (int64_t j = 0; j < slab.across.size; ++j) update(i, j);
  }
}

auto pick_slab_update(const Strided& data, Combine combine) {
  if (combine == Combine::Replace)
    return with_element_size(data.element_size(),
                             []<class T>(T) { return &update_slab<Combine::Replace, T>; });
  return with_native_type(data.dtype, [&]<class T>(T) {
    return with_combine(combine, []<Combine kCombine>() { return &update_slab<kCombine, T>; });
  });
}

/// For indices that are broadcast across the slab, each of which names a whole row.
void update_rows(const Slab& slab, Update update, int64_t element_size) {
  WorkMeter meter;
  for (int64_t i = 0; i < slab.along.size; ++i) {
    meter.add(slab.across.size);
    const int64_t position = checked_index(slab.indices[i * slab.along.strides[1]], slab.axis_size);
    update(slab.updates + i * slab.along.strides[2] * element_size,
           slab.data + position * slab.along.strides[0] * element_size, slab.across.strides[0],
           slab.across.size);
  }
}

}  // namespace

void scatter_elements(const Strided& data, const Strided& indices, const Strided& updates, int axis,
                      Combine combine, ThreadPool& pool) {
  constexpr int64_t kUpdatesPerTask = 1 << 13;
  constexpr int64_t kLineBytes = 64;
  if (indices.count() == 0) return;
  const Densified dense(updates, pool);
  const DenseStrides strides(updates.shape);
  const int64_t size = data.element_size();
  // Only updates that differ along the axis alone can meet, so the other axes may be taken in any order.
  Nest<3> others;
  for (int i = 0; i < indices.rank(); ++i) {
    if (i != axis) others.push(indices.shape[i], {data.strides[i], indices.strides[i], strides[i]});
  }
  const int64_t count = others.count();
  const Loop along{indices.shape[axis], {data.strides[axis], indices.strides[axis], strides[axis]}};
  const Loop across = strides[axis] > 1 || along.size == 1 ? others.pop() : Loop{1, {}};
  const Update by_rows = across.size > 1 && across.strides[1] == 0 ? pick_update(data, combine) : nullptr;
  const auto by_elements = pick_slab_update(data, combine);
  // Threads should seldom write to one cache line.
  const int64_t grain =
      std::max(ceil_div(kUpdatesPerTask, along.size), std::min(across.size, 4 * kLineBytes / size));
  pool.for_ranges(count, grain, [&](int64_t begin, int64_t end) {
    others.visit_runs(begin, end, across.size, [&](auto base, int64_t first, int64_t run) {
      const Slab slab{data.as() + (base[0] + first * across.strides[0]) * size,
                      indices.as<int64_t>() + base[1] + first * across.strides[1],
                      dense.as() + (base[2] + first) * size,
                      along,
                      {run, across.strides},
                      data.shape[axis]};
      by_rows != nullptr ? update_rows(slab, by_rows, size) : by_elements(slab);
    });
  });
}

void scatter_nd(const Strided& data, const Strided& indices, const Strided& updates, Combine combine,
                ThreadPool& pool) {
  constexpr int64_t kLineBytes = 64;
  const auto depth = static_cast<int>(indices.shape.back());
  const int64_t count = count_of(indices.shape.first(indices.rank() - 1));
  const int64_t size = data.element_size();
  Nest<1> rows;
  for (int axis = depth; axis < data.rank(); ++axis) rows.push(data.shape[axis], {data.strides[axis]});
  const int64_t slice = rows.count();
  if (depth == 0 && slice == 0) return;
  const Indices index(indices);
  const Scratch memory(count * sizeof(int64_t));
  auto* offsets = memory.as<int64_t>();
  pool.for_ranges(count, grain_for((depth + 1) * int64_t{16}), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) offsets[i] = index.offset(i, data.shape.first(depth), data.strides);
  });
  if (slice == 0) return;
  const Densified dense(updates, pool);
  const bool is_plain = is_dense(data.shape, data.strides);
  if (slice == 1 && is_plain) {
    return pick_slab_update(
        data, combine)({data.as(), offsets, dense.as(), {count, {1, 1, 1}}, {1, {}}, data.count()});
  }
  const Update update = pick_update(data, combine);
  const auto inner = rows.pop();
  // Each thread owns a share of the data, and so applies all the updates that meet in their order.
  const int64_t shares = is_plain && slice * size >= kLineBytes
                             ? std::clamp<int64_t>(count * slice * size / kTaskBytes, 1, pool.size())
                             : 1;
  const int64_t share_elements = shares > 1 ? ceil_div(data.count(), shares) : 0;
  pool.for_each(shares, [&](int64_t share) {
    // Listed without a branch, which would be a guess each time.
    const Scratch listed(count * sizeof(int64_t));
    auto* last = listed.as<int64_t>();
    for_each_polled(0, count, [&](int64_t i) {
      *last = i;
      last += shares == 1 || static_cast<uint64_t>(offsets[i] - share * share_elements) <
                                 static_cast<uint64_t>(share_elements);
    });
    WorkMeter meter;
    for (const int64_t i : std::span(listed.as<int64_t>(), last)) {
      meter.add(slice);
      const std::byte* from = dense.as() + i * slice * size;
      rows.visit(0, rows.count(), [&](auto row) {
        update(from, data.as() + (offsets[i] + row[0]) * size, inner.strides[0], inner.size);
        from += inner.size * size;
      });
    }
  });
}

}  // namespace unbent::kernels
