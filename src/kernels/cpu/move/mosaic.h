#pragma once

#include <vector>

#include "kernels/cpu/move/copy.h"
#include "kernels/cpu/slabs.h"

namespace unbent::kernels {

/// Fills an array from pieces, as a concatenation or a padding does. Where their rows alternate, a thread
/// takes a slab of the array through all the pieces, so that each cache line is written in one visit.
///
/// It holds no pointer, so it stays good for as long as the shapes and strides stay the same.
class MosaicPlan {
 public:
  /// Starts anew, with no pieces, for an array that is laid out like this one.
  void prepare(const Strided& to);
  /// `start` is the index of the piece's first element in the array.
  void add(Extents start, Extents shape, Extents strides);

  /// `from` gives the data of the pieces, in the order in which they were added.
  void run(FunctionRef<const void*(size_t piece)> from, const Strided& to, ThreadPool& pool) const;

 private:
  using Axes = std::array<int64_t, kMaxRank>;

  struct Piece {
    Axes start, shape, strides;
    int64_t offset;
    CopyPlan whole;
  };

  void copy_within(const Slab& slab, const Piece& piece, const void* from, const Strided& to) const;

  std::vector<Piece> pieces_;
  Axes strides_{};
  int64_t element_size_ = 0;
  int64_t bytes_ = 0;
  bool has_short_rows_ = false;
  bool transposes_ = false;
};

/// Puts `from` inside `to`, `before[axis]` elements in, and the element at `value` all around it.
/// The whole of `from` must fit.
class PadPlan {
 public:
  void prepare(const Strided& from, Extents before, const Strided& to);
  void run(const void* from, const void* value, const Strided& to, ThreadPool& pool) const {
    mosaic_.run([&](size_t piece) { return piece == 0 ? from : value; }, to, pool);
  }

 private:
  MosaicPlan mosaic_;
};

}  // namespace unbent::kernels
