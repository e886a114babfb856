#pragma once

#include <optional>

#include "base/memory.h"
#include "base/thread_pool.h"
#include "kernels/cpu/move/tile.h"
#include "kernels/cpu/nest.h"
#include "kernels/cpu/strided.h"

namespace unbent::kernels {

/// A copy between arrays of one shape that do not overlap. It holds no pointer, so it stays good
/// for as long as the shape and strides stay the same.
class CopyPlan {
 public:
  CopyPlan() = default;
  CopyPlan(int64_t element_size, Extents shape, Extents from_strides, Extents to_strides) {
    prepare(element_size, shape, from_strides, to_strides);
  }

  void prepare(int64_t element_size, Extents shape, Extents from_strides, Extents to_strides);
  void run(const void* from, void* to, ThreadPool& pool) const;

  int64_t bytes() const { return bytes_; }
  /// Whether the copy is one memcpy.
  bool is_contiguous() const { return contiguous_; }
  /// If it is not: the length of its innermost loop, and whether the source lies across that.
  int64_t row_bytes() const { return columns_ * element_size_; }
  bool transposes() const { return copy_.from().row == 1 && std::abs(copy_.from().column) > 1; }

 private:
  void copy_tiles(const std::byte* from, std::byte* to, int64_t begin, int64_t end) const;

  Nest<2> planes_;
  TileCopy copy_;
  int64_t element_size_ = 0;
  int64_t bytes_ = 0;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t tile_rows_ = 0;
  int64_t tile_columns_ = 0;
  bool contiguous_ = true;
};

/// `from` has the shape of `to`.
void copy(const Strided& from, const Strided& to, ThreadPool& pool);

/// Sets every element to the one at `value`.
void fill(const void* value, const Strided& to, ThreadPool& pool);

/// An array in row-major order: its own memory if that is dense, else a copy in Scratch.
class Densified {
 public:
  Densified(const Strided& array, ThreadPool& pool);

  template <class T = std::byte>
  const T* as() const {
    return static_cast<const T*>(data_);
  }

 private:
  std::optional<Scratch> scratch_;
  void* data_;
};

}  // namespace unbent::kernels
