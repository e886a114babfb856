#include "kernels/cpu/attention/survey.h"

#include <bit>

#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention/survey.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// Infinite if an element is NaN.
float largest_magnitude(StridedMatrix matrix, int64_t rows, int64_t columns) {
  if (matrix.column_stride != 1) {
    if (matrix.row_stride != 1) return kInfinity;
    matrix = matrix.transposed();
    std::swap(rows, columns);
  }
  // As integers, magnitudes keep their order and NaN is above all.
  Ints largest = hn::Zero(IntTag());
  const auto include = [&](Floats x)
                           HWY_ATTR { largest = hn::Max(largest, hn::BitCast(IntTag(), hn::Abs(x))); };
  for (int64_t row = 0; row < rows; ++row) {
    const float* data = matrix.at(row);
    int64_t column = 0;
    for (; column + kFloatLanes <= columns; column += kFloatLanes) include(load_floats(data + column));
    if (column < columns) include(load_first(data + column, columns - column));
  }
  return std::min(kInfinity, std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(IntTag(), largest))));
}

/// The least, over queries `begin` to `end`, of the largest value that the query sees.
float lowest_row_peak(const Attention& attention, StridedMatrix mask, int64_t begin, int64_t end) {
  float lowest = kInfinity;
  for (int64_t query = begin; query < end; ++query) {
    const float* row = mask.at(query);
    const int64_t keys = visible_keys(attention, query);
    Floats peaks = splat(-kInfinity);
    int64_t key = 0;
    // Any lower bound will do, and in a mask nothing is above zero.
    for (; key + kFloatLanes <= keys && hn::AllTrue(FloatTag(), hn::Lt(peaks, splat(0)));
         key += kFloatLanes) {
      peaks = hn::Max(peaks, load_floats(row + key));
    }
    float peak = max_of_lanes(peaks);
    for (; key < keys && peak < 0; ++key) peak = std::max(peak, row[key]);
    lowest = std::min(lowest, peak);
  }
  return lowest;
}

/// Classifies the strips of one panel, and returns their depth.
float survey_panel(const Attention& attention, StridedMatrix mask, int64_t begin, int64_t end,
                   MaskStrip* strips) {
  // Models mask with -10,000 or less.
  constexpr float kLeastDepth = 5000;
  const hn::CappedTag<float, kStripKeys> tag;
  constexpr int64_t kStep = hn::MaxLanes(tag);
  if (mask.row_stride == 0) end = begin + 1;
  const float floor = lowest_row_peak(attention, mask, begin, end);
  float depth = kInfinity;
  for (int64_t first = 0; first < attention.keys; first += kStripKeys) {
    auto highs = hn::Set(tag, -kInfinity);
    auto bits = hn::Zero(tag);
    auto nans = hn::FirstN(tag, 0);
    // The last strip overlaps its neighbour.
    const float* corner = mask.at(begin, std::min(first, attention.keys - kStripKeys));
    for (int64_t row = 0; row < end - begin; ++row) {
      for (int64_t i = 0; i < kStripKeys; i += kStep) {
        const auto x = hn::LoadU(tag, corner + row * mask.row_stride + i);
        highs = hn::Max(highs, x);
        bits = hn::Or(bits, x);
        nans = hn::Or(nans, hn::IsNaN(x));
      }
    }
    const float high = hn::GetLane(hn::MaxOfLanes(tag, highs));
    const float below = high == -kInfinity ? kInfinity : floor - high;
    MaskStrip kind = hn::AllTrue(tag, hn::Eq(bits, hn::Zero(tag))) ? MaskStrip::Zero : MaskStrip::Mixed;
    // Another bias could lift the scores again.
    if (below > kLeastDepth && hn::AllFalse(tag, nans) && attention.biases.size() == 1) {
      kind = MaskStrip::Low;
      depth = std::min(depth, below);
    }
    strips[first / kStripKeys] = kind;
  }
  return depth;
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {
namespace {

/// With fewer keys, looking costs more than it saves.
constexpr int64_t kLeastKeys = 72;
constexpr float kUnknown = std::numeric_limits<float>::infinity();

/// How many different matrices the last bias has, or 0 if it is not worth a survey.
int64_t count_masks(const Attention& attention) {
  if (attention.biases.empty() || attention.keys < kLeastKeys) return 0;
  const size_t rank = attention.batch.size();
  const int64_t* strides = attention.biases.back().values.strides;
  if (strides[rank + 1] != 1) return 0;
  int64_t masks = 1;
  for (size_t axis = 0; axis < rank; ++axis) masks *= strides[axis] == 0 ? 1 : attention.batch[axis];
  return masks;
}

bool same_for_all_queries(const Attention& attention) {
  return attention.biases.back().values.strides[attention.batch.size()] == 0 && !attention.causal_offset;
}

}  // namespace

Survey::Survey(const Attention& attention, const Panels& panels, ThreadPool& pool)
    : attention_(attention),
      heads_(count_of(attention.batch)),
      masks_(count_masks(attention)),
      panels_(masks_ == 0 || same_for_all_queries(attention) ? 1 : panels.count()),
      strips_per_panel_(ceil_div(attention.keys, kStripKeys)),
      memory_(heads_ * sizeof(float) + masks_ * panels_ * (sizeof(float) + strips_per_panel_)),
      bounds_(memory_.as<float>()),
      depths_(bounds_ + heads_),
      strips_(reinterpret_cast<MaskStrip*>(depths_ + masks_ * panels_)) {
  survey_masks(panels, pool);
  MaskStrip* past_last = strips_ + masks_ * panels_ * strips_per_panel_;
  const bool hides_many = attention.keys - visible_keys(attention, 0) >= kLeastKeys;
  if (!hides_many && std::find(strips_, past_last, MaskStrip::Low) == past_last) {
    std::fill_n(bounds_, heads_, kUnknown);
    return;
  }
  pool.for_ranges(heads_, ceil_div(heads_, pool.size() + 1),
                  [&](int64_t begin, int64_t end) { bound_keys(begin, end); });
}

void Survey::bound_keys(int64_t begin, int64_t end) {
  const auto largest = UNBENT_DISPATCH(largest_magnitude);
  std::pair<const float*, const float*> last;
  for (int64_t index = begin; index < end; ++index) {
    const Head head(attention_, index);
    const std::pair own(head.k.data, head.v.data);
    if (std::exchange(last, own) == own) {
      bounds_[index] = bounds_[index - 1];
    } else {
      const bool finite_values = largest(head.v, attention_.keys, attention_.value_width) < kUnknown;
      bounds_[index] = finite_values ? largest(head.k, attention_.keys, attention_.width) : kUnknown;
    }
  }
}

void Survey::survey_masks(const Panels& panels, ThreadPool& pool) {
  constexpr int64_t kLeastTaskStrips = 128;
  const int64_t grain = ceil_div(kLeastTaskStrips, strips_per_panel_);
  pool.for_ranges(masks_ * panels_, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Head head(attention_, first_head_of_mask(i / panels_));
      const int64_t panel = i % panels_;
      depths_[i] = UNBENT_DISPATCH(survey_panel)(attention_, head.biases[attention_.biases.size() - 1],
                                                 panels.first_query(panel), panels.first_query(panel + 1),
                                                 strips_ + i * strips_per_panel_);
    }
  });
}

Survey::PanelMask Survey::mask(int64_t head, int64_t panel) const {
  if (masks_ == 0) return {};
  const int64_t index = mask_of_head(head) * panels_ + panel % panels_;
  return {strips_ + index * strips_per_panel_, depths_[index]};
}

int64_t Survey::mask_of_head(int64_t head) const {
  int64_t mask = 0;
  int64_t step = 1;
  for (size_t axis = attention_.batch.size(); axis-- > 0; head /= attention_.batch[axis]) {
    if (attention_.biases.back().values.strides[axis] == 0) continue;
    mask += head % attention_.batch[axis] * step;
    step *= attention_.batch[axis];
  }
  return mask;
}

int64_t Survey::first_head_of_mask(int64_t mask) const {
  int64_t head = 0;
  int64_t step = 1;
  for (size_t axis = attention_.batch.size(); axis-- > 0; step *= attention_.batch[axis]) {
    if (attention_.biases.back().values.strides[axis] == 0) continue;
    head += mask % attention_.batch[axis] * step;
    mask /= attention_.batch[axis];
  }
  return head;
}

}  // namespace unbent::kernels
#endif
