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

}  // namespace

void scatter_elements(const Strided& data, const Strided& indices, const Strided& updates, int axis,
                      Combine combine) {
  const Densified dense(updates, ThreadPool::serial());
  const Update update = pick_update(data, combine);
  const int64_t size = data.element_size();
  Nest<2> nest;
  for (int i = 0; i < indices.rank(); ++i)
    nest.push(indices.shape[i], {i == axis ? 0 : data.strides[i], indices.strides[i]});
  if (nest.count() == 0) return;
  // An index that is broadcast names a whole row.
  const bool by_rows = nest.rank() > 0 && nest[nest.rank() - 1].strides[1] == 0;
  const auto row = by_rows ? nest.pop() : Nest<2>::Axis{1, {}};
  const std::byte* from = dense.as();
  WorkMeter meter;
  nest.visit(0, nest.count(), [&](auto base) {
    meter.add(row.size);
    const int64_t position = checked_index(indices.as<int64_t>()[base[1]], data.shape[axis]);
    update(from, data.as() + (base[0] + position * data.strides[axis]) * size, row.strides[0], row.size);
    from += row.size * size;
  });
}

void scatter_nd(const Strided& data, const Strided& indices, const Strided& updates, Combine combine,
                ThreadPool& pool) {
  const auto depth = static_cast<int>(indices.shape.back());
  const int64_t count = count_of(indices.shape.first(indices.rank() - 1));
  const Indices index(indices);
  const Densified dense(updates, pool);
  const Update update = pick_update(data, combine);
  const int64_t size = data.element_size();
  Nest<1> rows;
  for (int axis = depth; axis < data.rank(); ++axis) rows.push(data.shape[axis], {data.strides[axis]});
  const int64_t slice = rows.count();
  if (depth == 0 && slice == 0) return;
  const auto inner = rows.pop();
  const std::byte* from = dense.as();
  WorkMeter meter;
  for (int64_t i = 0; i < count; ++i) {
    meter.add(1 + slice);
    const int64_t offset = index.offset(i, data.shape.first(depth), data.strides);
    rows.visit_runs(0, slice, inner.size, [&](auto row, int64_t /*first*/, int64_t run) {
      update(from, data.as() + (offset + row[0]) * size, inner.strides[0], run);
      from += run * size;
    });
  }
}

}  // namespace unbent::kernels
