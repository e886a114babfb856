// Reads the blocks of a NarrowMatrix. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_QUANTISED_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_QUANTISED_BLOCKS_INL_H
#undef UNBENT_QUANTISED_BLOCKS_INL_H
#else
#define UNBENT_QUANTISED_BLOCKS_INL_H
#endif

#include "kernels/cpu/quantised/bytes-inl.h"
#include "kernels/cpu/quantised/narrow_matrix.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// To one row of a panel's sums, once they are complete.
HWY_INLINE void add_bias(const float* bias, float* sums) {
  for (int64_t lane = 0; lane < kPanelWidth; lane += kFloatLanes)
    store_floats(load_floats(sums + lane) + load_floats(bias + lane), sums + lane);
}

/// Moves down one panel.
class PanelReader {
 public:
  HWY_INLINE PanelReader(const NarrowMatrix& matrix, int64_t column)
      : matrix_(matrix), next_(matrix.panel(column)) {}

  /// Enters the block that starts at `row`, and gives the row at which it ends.
  HWY_INLINE int64_t enter_block(int64_t row) {
    scales_ = next_row();
    if (matrix_.has_zero_rows()) zeros_ = next_row();
    return std::min(matrix_.depth(), row + matrix_.block());
  }

  HWY_INLINE const int32_t* next_row() {
    constexpr int64_t kStreamDistance = 4096;
    fetch_ahead(next_, kStreamDistance);
    next_ += kPanelWidth;
    return last_row();
  }

  HWY_INLINE const int32_t* last_row() const { return next_ - kPanelWidth; }

  /// For the `v`th vector of columns.
  HWY_INLINE Floats scale(int v) const { return floats_at(scales_, v); }
  HWY_INLINE Floats zero(int v) const {
    return zeros_ != nullptr ? floats_at(zeros_, v) : splat(matrix_.common_zero());
  }

 private:
  static HWY_INLINE Floats floats_at(const int32_t* row, int v) {
    return hn::BitCast(FloatTag(), load_ints(row + v * kFloatLanes));
  }

  const NarrowMatrix& matrix_;
  const int32_t* next_;
  const int32_t* scales_ = nullptr;
  const int32_t* zeros_ = nullptr;
};

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
