#include "kernels/cpu/move/scatter.h"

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
  for (int64_t i = 0; i < count; ++i) to[i * stride] = combine<kCombine>(to[i * stride], from[i]);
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
  const Indices index(indices);
  const Densified dense(updates, ThreadPool::serial());
  const Update update = pick_update(data, combine);
  const int64_t size = data.element_size();
  Nest<1> nest;
  for (int i = 0; i < indices.rank(); ++i) nest.push(indices.shape[i], {i == axis ? 0 : data.strides[i]});
  int64_t next = 0;
  nest.visit(0, nest.count(), [&](auto base) {
    const int64_t offset = base[0] + checked_index(index[next], data.shape[axis]) * data.strides[axis];
    update(dense.as() + next++ * size, data.as() + offset * size, 0, 1);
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
  for (int64_t i = 0; i < count; ++i) {
    const int64_t offset = index.offset(i, data.shape.first(depth), data.strides);
    rows.visit_runs(0, slice, inner.size, [&](auto row, int64_t /*first*/, int64_t run) {
      update(from, data.as() + (offset + row[0]) * size, inner.strides[0], run);
      from += run * size;
    });
  }
}

}  // namespace unbent::kernels
