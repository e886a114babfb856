#pragma once

#include "base/shape.h"

namespace unbent {

struct Block;

/// A tensor or a sequence while a program runs. A sequence has rank 1, and its length as its shape.
class View {
 public:
  View() = default;
  /// `layout` has room for 2 * rank numbers.
  View(DType dtype, int rank, int64_t* layout) : dtype_(dtype), rank_(rank), layout_(layout) {}

  DType dtype() const { return dtype_; }
  int rank() const { return rank_; }
  Extents shape() const { return {layout_, static_cast<size_t>(rank_)}; }
  /// In elements; they may be zero or negative.
  Extents strides() const { return {layout_ + rank_, static_cast<size_t>(rank_)}; }
  /// Negative axes count from the end.
  int64_t dim(int axis) const { return layout_[axis < 0 ? axis + rank_ : axis]; }
  int64_t stride(int axis) const { return layout_[(axis < 0 ? axis + rank_ : axis) + rank_]; }
  int64_t count() const { return count_; }
  size_t bytes() const { return static_cast<size_t>(count_) * size_of(dtype_); }
  bool is_dense() const { return dense_; }

  /// Whether it is rows of adjacent elements, with one stride from each row to the next.
  bool has_rows() const;
  /// The product of all sizes but the last.
  int64_t row_count() const { return rank_ == 0 ? 1 : count_of(shape().first(rank_ - 1)); }
  /// If it `has_rows`.
  int64_t row_stride() const;

  /// Grows whenever the shape or the strides change.
  uint64_t version() const { return version_; }

  void set_layout(const int64_t* shape, const int64_t* strides) {
    bool same = version_ != 0;
    for (int axis = 0; axis < rank_; ++axis)
      same &= layout_[axis] == shape[axis] && layout_[rank_ + axis] == strides[axis];
    if (!same) change_layout(shape, strides);
  }

  /// Row-major, or with the axes in memory in `order`, outermost first. Throws Error if a size is
  /// negative or the count overflows.
  void set_dense_layout(const int64_t* shape, std::span<const int> order = {});
  /// Whether the last change of layout was one of those, to row-major order.
  bool was_made_row_major() const { return made_row_major_; }

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }

  /// The first element.
  std::byte* data = nullptr;
  /// The counted owner of the memory; null for the arena, a constant or the caller's memory.
  Block* block = nullptr;

 private:
  void change_layout(const int64_t* shape, const int64_t* strides);

  DType dtype_ = DType::F32;
  bool dense_ = true;
  bool made_row_major_ = false;
  int rank_ = 0;
  int64_t* layout_ = nullptr;
  int64_t count_ = 0;
  uint64_t version_ = 0;
};

/// A View with its own room for the layout.
class LocalView : public View {
 public:
  LocalView(DType dtype, int rank) : View(dtype, rank, room_) {}
  explicit LocalView(const Tensor& tensor) : LocalView(tensor.dtype(), tensor.rank()) {
    set_layout(tensor.shape().data(), tensor.strides().data());
    data = tensor.data();
  }
  LocalView(const LocalView&) = delete;
  LocalView& operator=(const LocalView&) = delete;

 private:
  int64_t room_[2 * kMaxRank]{};
};

/// A tensor that borrows the view's memory.
Tensor borrow(const View& view);

}  // namespace unbent
