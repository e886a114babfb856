#include "kernels/cpu/move/copy.h"

#include "kernels/cpu/long_ranges.h"

namespace unbent::kernels {
namespace {

constexpr int64_t kTileBytes = int64_t{16} << 10;
constexpr int64_t kZeros[kMaxRank] = {};

/// The loop that a tile should span besides `inner`: the one along which the source is contiguous.
Nest<2>::Axis pop_rows(Nest<2>& nest, const Nest<2>::Axis& inner) {
  for (int axis = 0; std::abs(inner.strides[0]) > 1 && axis < nest.rank(); ++axis) {
    if (nest[axis].strides[0] == 1) return nest.pop(axis);
  }
  return nest.pop();
}

/// If the short runs that `inner` copies can each be one wider element, has the nest count in those.
bool join_elements(Nest<2>& nest, const Nest<2>::Axis& inner, int64_t element_size) {
  const int64_t bytes = inner.size * element_size;
  if (inner.strides != Nest<2>::Offsets{1, 1} || (bytes != 2 && bytes != 4 && bytes != 8)) return false;
  Nest<2> joined;
  for (int axis = 0; axis < nest.rank(); ++axis) {
    const auto [from, to] = nest[axis].strides;
    if (from % inner.size != 0 || to % inner.size != 0) return false;
    joined.push(nest[axis].size, {from / inner.size, to / inner.size});
  }
  nest = joined;
  return true;
}

}  // namespace

void CopyPlan::prepare(int64_t element_size, Extents shape, Extents from_strides, Extents to_strides) {
  planes_.clear();
  for (size_t axis = 0; axis < shape.size(); ++axis)
    planes_.push(shape[axis], {from_strides[axis], to_strides[axis]});
  element_size_ = element_size;
  bytes_ = planes_.count() * element_size;
  planes_.follow(1);
  auto inner = planes_.pop();
  contiguous_ =
      bytes_ <= element_size || (planes_.rank() == 0 && inner.strides[0] == 1 && inner.strides[1] == 1);
  if (contiguous_) return;
  if (join_elements(planes_, inner, element_size)) {
    element_size = element_size_ *= inner.size;
    inner = planes_.pop();
  }

  const auto outer = pop_rows(planes_, inner);
  copy_ = {element_size, {outer.strides[0], inner.strides[0]}, {outer.strides[1], inner.strides[1]}};
  tile_rows_ = rows_ = outer.size;
  tile_columns_ = columns_ = inner.size;
  if (rows_ * columns_ * element_size <= kTileBytes) return;
  constexpr int64_t kTransposedRows = 64;
  const int64_t elements = kTileBytes / element_size;
  tile_columns_ =
      std::min(columns_, transposes() ? round_up(elements / std::min(rows_, kTransposedRows), 16) : elements);
  tile_rows_ = std::min(rows_, round_up(ceil_div(elements, tile_columns_), transposes() ? 16 : 1));
}

void CopyPlan::run(const void* from, void* to, ThreadPool& pool) const {
  const auto* source = static_cast<const std::byte*>(from);
  auto* target = static_cast<std::byte*>(to);
  if (contiguous_) {
    pool.for_ranges(
        bytes_, grain_for_long_ranges(kTaskBytes, bytes_, 1, pool),
        [=](int64_t begin, int64_t end) { std::memcpy(target + begin, source + begin, end - begin); });
  } else if (planes_.rank() == 0 && bytes_ <= kTileBytes) {
    copy_(source, target, rows_, columns_);
  } else {
    const int64_t tiles = planes_.count() * ceil_div(rows_, tile_rows_) * ceil_div(columns_, tile_columns_);
    pool.for_ranges(tiles, grain_for(bytes_ / tiles),
                    [&](int64_t begin, int64_t end) { copy_tiles(source, target, begin, end); });
  }
}

void CopyPlan::copy_tiles(const std::byte* from, std::byte* to, int64_t begin, int64_t end) const {
  const int64_t across = ceil_div(columns_, tile_columns_);
  planes_.visit_runs(
      begin, end, across * ceil_div(rows_, tile_rows_), [&](auto plane, int64_t first, int64_t count) {
        for (int64_t tile = first; tile < first + count; ++tile) {
          const int64_t row = tile == 0 ? 0 : tile / across * tile_rows_;
          const int64_t column = tile == 0 ? 0 : tile % across * tile_columns_;
          copy_(from + (plane[0] + row * copy_.from().row + column * copy_.from().column) * element_size_,
                to + (plane[1] + row * copy_.to().row + column * copy_.to().column) * element_size_,
                std::min(tile_rows_, rows_ - row), std::min(tile_columns_, columns_ - column));
        }
      });
}

void copy(const Strided& from, const Strided& to, ThreadPool& pool) {
  CopyPlan(to.element_size(), to.shape, from.strides, to.strides).run(from.data, to.data, pool);
}

void fill(const void* value, const Strided& to, ThreadPool& pool) {
  CopyPlan(to.element_size(), to.shape, kZeros, to.strides).run(value, to.data, pool);
}

Densified::Densified(const Strided& array, ThreadPool& pool) : data_(array.data) {
  if (is_dense(array.shape, array.strides)) return;
  data_ = scratch_.emplace(array.count() * array.element_size()).as<void>();
  copy(array, {data_, array.dtype, array.shape, DenseStrides(array.shape)}, pool);
}

}  // namespace unbent::kernels
