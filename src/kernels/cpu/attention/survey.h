#pragma once

#include "base/memory.h"
#include "kernels/cpu/attention/head.h"

namespace unbent::kernels {

/// Cuts queries into panels of three vectors, then of two, which fill the registers better than one.
class Panels {
 public:
  static constexpr int64_t kMostVectors = 3;

  Panels(int64_t queries, int64_t lanes)
      : queries_(queries),
        lanes_(lanes),
        count_(ceil_div(queries, kMostVectors * lanes)),
        wide_(std::max<int64_t>(ceil_div(queries, lanes) - 2 * count_, 0)) {}

  int64_t count() const { return count_; }
  int64_t first_query(int64_t panel) const {
    return std::min((2 * panel + std::min(panel, wide_)) * lanes_, queries_);
  }

 private:
  int64_t queries_, lanes_, count_, wide_;
};

/// What the last bias holds for a panel of queries and a strip of keys.
enum class MaskStrip : uint8_t {
  Zero,
  Mixed,
  Low,  ///< far below the largest value in each row of the panel
};

inline constexpr int64_t kStripKeys = 8;

/// One look at an attention's mask, keys and values, which spares every panel work. Skipping never
/// changes a result: keys are skipped only if their weights must be zero and their values are finite.
class Survey {
 public:
  struct PanelMask {
    /// Null if the mask was not worth surveying.
    const MaskStrip* strips = nullptr;
    /// The least distance from a Low strip up to the largest value in a row.
    float depth = 0;
  };

  Survey(const Attention& attention, const Panels& panels, ThreadPool& pool);

  PanelMask mask(int64_t head, int64_t panel) const;

  /// No element of the head's keys is larger. Infinite if a key or value is not finite, or if there
  /// is nothing to skip.
  float key_bound(int64_t head) const { return bounds_[head]; }

 private:
  void survey_masks(const Panels& panels, ThreadPool& pool);
  void bound_keys(int64_t begin, int64_t end);
  /// Counts along the batch axes that the mask does not broadcast.
  int64_t mask_of_head(int64_t head) const;
  int64_t first_head_of_mask(int64_t mask) const;

  const Attention& attention_;
  int64_t heads_, masks_, panels_, strips_per_panel_;
  Scratch memory_;
  float* bounds_;
  float* depths_;
  MaskStrip* strips_;
};

}  // namespace unbent::kernels
