#include "kernels/cpu/move/mosaic.h"

namespace unbent::kernels {

void MosaicPlan::prepare(const Strided& to) {
  pieces_.clear();
  std::ranges::copy(to.strides, strides_.begin());
  element_size_ = to.element_size();
  bytes_ = to.count() * element_size_;
  has_short_rows_ = transposes_ = false;
}

void MosaicPlan::add(Extents start, Extents shape, Extents strides) {
  constexpr int64_t kLongRowBytes = 4096;
  Piece& piece = pieces_.emplace_back();
  std::ranges::copy(start, piece.start.begin());
  std::ranges::copy(shape, piece.shape.begin());
  std::ranges::copy(strides, piece.strides.begin());
  for (size_t axis = 0; axis < shape.size(); ++axis) piece.offset += start[axis] * strides_[axis];
  piece.whole.prepare(element_size_, shape, strides, Extents(strides_).first(shape.size()));
  if (piece.whole.is_contiguous()) return;
  has_short_rows_ |= piece.whole.row_bytes() < kLongRowBytes;
  transposes_ |= piece.whole.transposes();
}

void MosaicPlan::run(FunctionRef<const void*(size_t)> from, const Strided& to, ThreadPool& pool) const {
  constexpr int64_t kMostSlabBytes = int64_t{256} << 10;
  // A slab may be too flat for a transposition, which needs squares.
  if (bytes_ < 2 * kTaskBytes || !has_short_rows_ || transposes_) {
    for (size_t i = 0; i < pieces_.size(); ++i) {
      if (pieces_[i].whole.bytes() > 0)
        pieces_[i].whole.run(from(i), to.as() + pieces_[i].offset * element_size_, pool);
    }
    return;
  }
  const int64_t slab_bytes = std::clamp(bytes_ / (4 * int64_t{pool.size()}), kTaskBytes, kMostSlabBytes);
  const Slabs slabs(to.shape, slab_bytes / element_size_);
  pool.for_each(slabs.count(), [&](int64_t index) {
    const Slab slab = slabs[index];
    for (size_t i = 0; i < pieces_.size(); ++i) copy_within(slab, pieces_[i], from(i), to);
  });
}

void MosaicPlan::copy_within(const Slab& slab, const Piece& piece, const void* from,
                             const Strided& to) const {
  Axes shape;
  int64_t source = 0;
  int64_t target = 0;
  const size_t rank = to.shape.size();
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t begin = std::max(slab.start[axis], piece.start[axis]);
    shape[axis] = std::min(slab.start[axis] + slab.size[axis], piece.start[axis] + piece.shape[axis]) - begin;
    if (shape[axis] <= 0) return;
    source += (begin - piece.start[axis]) * piece.strides[axis];
    target += begin * to.strides[axis];
  }
  CopyPlan(element_size_, Extents(shape).first(rank), Extents(piece.strides).first(rank), to.strides)
      .run(static_cast<const std::byte*>(from) + source * element_size_, to.as() + target * element_size_,
           ThreadPool::serial());
}

void PadPlan::prepare(const Strided& from, Extents before, const Strided& to) {
  mosaic_.prepare(to);
  mosaic_.add(before, from.shape, from.strides);
  // Each axis in turn fills the two ends of what is left, and shortens it.
  const size_t rank = to.shape.size();
  const std::array<int64_t, kMaxRank> repeated{};
  std::array<int64_t, kMaxRank> start{};
  std::array<int64_t, kMaxRank> shape;
  std::ranges::copy(to.shape, shape.begin());
  const auto fill = [&](size_t axis, int64_t begin, int64_t end) {
    start[axis] = begin;
    shape[axis] = end - begin;
    if (begin < end)
      mosaic_.add(Extents(start).first(rank), Extents(shape).first(rank), Extents(repeated).first(rank));
  };
  for (size_t axis = 0; axis < rank; ++axis) {
    fill(axis, 0, before[axis]);
    fill(axis, before[axis] + from.shape[axis], to.shape[axis]);
    start[axis] = before[axis];
    shape[axis] = from.shape[axis];
  }
}

}  // namespace unbent::kernels
