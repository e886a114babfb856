#include "runtime/view.h"

#include <algorithm>
#include <array>

namespace unbent {

void View::change_layout(const int64_t* shape, const int64_t* strides) {
  // A sequence or a vector that grows comes here at each step of a loop.
  constexpr int64_t kSurelyValid = int64_t{1} << 31;
  if (rank_ == 1 && shape[0] >= 0 && shape[0] < kSurelyValid && strides[0] == 1) {
    count_ = layout_[0] = shape[0];
    layout_[1] = 1;
    dense_ = true;
  } else {
    count_ = checked_count({shape, static_cast<size_t>(rank_)});
    std::copy_n(shape, rank_, layout_);
    std::copy_n(strides, rank_, layout_ + rank_);
    dense_ = unbent::is_dense(this->shape(), this->strides());
  }
  made_row_major_ = false;
  ++version_;
}

void View::set_dense_layout(const int64_t* shape, std::span<const int> order) {
  std::array<int64_t, kMaxRank> strides;
  uint64_t stride = 1;  // may wrap, for a shape that set_layout then refuses
  for (int place = rank_ - 1; place >= 0; --place) {
    const int axis = order.empty() ? place : order[place];
    strides[axis] = static_cast<int64_t>(stride);
    stride *= shape[axis];
  }
  set_layout(shape, strides.data());
  made_row_major_ = order.empty();
}

int64_t View::row_stride() const {
  for (int axis = rank_ - 2; axis >= 0 && !dense_; --axis) {
    if (dim(axis) > 1) return stride(axis);
  }
  return rank_ == 0 ? 1 : dim(-1);
}

bool View::has_rows() const {
  if (dense_) return true;
  int64_t expected = row_stride();
  if (expected < dim(-1) || (dim(-1) > 1 && stride(-1) != 1)) return false;
  for (int axis = rank_ - 2; axis >= 0; --axis) {
    if (dim(axis) > 1 && stride(axis) != expected) return false;
    expected *= dim(axis);
  }
  return true;
}

Tensor borrow(const View& view) {
  return Tensor::view(view.dtype(), {view.shape().begin(), view.shape().end()}, view.data,
                      {view.strides().begin(), view.strides().end()});
}

}  // namespace unbent
