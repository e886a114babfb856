#include <numeric>

#include "base/cancellation.h"
#include "kernels/cpu/attention/survey.h"
#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention/by_panels.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/attention/block-inl.h"
#include "kernels/cpu/attention/panel-inl.h"
#include "kernels/cpu/attention/scaled_block-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kVectors = Panels::kMostVectors;
/// The panels of a task take turns on each block, while it is in the second cache.
constexpr int64_t kTaskPanels = 8;
/// A copy of a block pays for more panels than this.
constexpr int64_t kLeastReuse = 2;

struct Panel {
  int64_t first_query, queries, vectors;
  Floats* q;
  Floats* mixed;
  /// The queries as a ScaledBlock has them, if it does.
  Floats* scaled_q;
  /// Keys from here on have no weight.
  int64_t key_limit;
  const MaskStrip* strips;
  bool skips_low_strips;
  bool started;
  Floats peaks[kVectors];
  Floats sums[kVectors];
};

/// Some panels of one head.
class Task {
 public:
  Task(const Attention& attention, const Panels& layout, const Survey& survey, int64_t head)
      : attention_(attention),
        layout_(layout),
        survey_(survey),
        index_(head),
        head_(attention, head),
        scratch_((kScoreVectors + kTaskPanels * panel_vectors()) * sizeof(Floats) +
                 kBlockKeys * (copy_stride(attention.width) + copy_stride(attention.value_width)) *
                     sizeof(float)),
        scores_(scratch_.as<Floats>()) {
    if (attention.shortcut != nullptr)
      scaled_.emplace(*attention.shortcut, attention.width, attention.value_width);
  }

  void run(int64_t first_panel, int64_t count) {
    if (attention_.keys > kBlockKeys) {
      run_by_blocks(first_panel, count);
      return;
    }
    // With one block, panels can take turns in the same memory, which then stays in the first cache.
    fetch_block(0, count > kLeastReuse);
    for (int64_t i = 0; i < count; ++i) {
      Panel panel;
      open(panel, first_panel + i, scores_ + kScoreVectors);
      visit(panel, 0);
      close(panel);
    }
  }

 private:
  static constexpr int64_t kScoreVectors = (kBlockKeys + ScaledBlock::kSpareKeys) * kVectors;

  void run_by_blocks(int64_t first_panel, int64_t count) {
    Panel panels[kTaskPanels];
    int64_t key_limit = 0;
    for (int64_t i = 0; i < count; ++i) {
      open(panels[i], first_panel + i, scores_ + kScoreVectors + i * panel_vectors());
      key_limit = std::max(key_limit, panels[i].key_limit);
    }
    for (int64_t block = 0; block < key_limit; block += kBlockKeys) {
      if (block > 0) poll_cancellation();
      fetch_block(block, count > kLeastReuse);
      for (int64_t i = 0; i < count; ++i) visit(panels[i], block);
    }
    for (int64_t i = 0; i < count; ++i) close(panels[i]);
  }

  int64_t panel_vectors() const {
    const int64_t scaled =
        attention_.shortcut != nullptr ? ScaledBlock::query_rows(*attention_.shortcut, attention_.width) : 0;
    return (attention_.width + attention_.value_width + scaled) * kVectors;
  }

  void open(Panel& panel, int64_t index, Floats* memory) const {
    panel.first_query = layout_.first_query(index);
    panel.queries = layout_.first_query(index + 1) - panel.first_query;
    panel.vectors = ceil_div(panel.queries, kFloatLanes);
    panel.q = memory;
    panel.mixed = memory + attention_.width * kVectors;
    panel.started = false;
    for (int64_t i = 0; i < panel.vectors; ++i) {
      pack_queries(panel, i);
      // A finite peak keeps the weights of -inf at zero until a real score comes.
      panel.peaks[i] = splat(std::numeric_limits<float>::lowest());
      panel.sums[i] = splat(0);
    }
    panel.scaled_q = panel.mixed + attention_.value_width * kVectors;
    if (!scaled_ || !scaled_->take_queries(panel.q, panel.vectors, head_.score_scale, panel.scaled_q))
      panel.scaled_q = nullptr;
    const Survey::PanelMask mask = survey_.mask(index_, index);
    // Two scores differ by twice the bound at most; the rest covers exp's range and rounding.
    const float reach = 4 * score_bound(panel) - 2 * kExpCutoff;
    panel.strips = mask.strips;
    panel.skips_low_strips = reach < mask.depth;
    panel.key_limit =
        reach < kInfinity ? visible_keys(attention_, panel.first_query + panel.queries - 1) : attention_.keys;
    panel.key_limit = drop_low_end(panel, 0, panel.key_limit);
  }

  static bool skips(const Panel& panel, int64_t key) {
    return panel.skips_low_strips && panel.strips[key / kStripKeys] == MaskStrip::Low;
  }

  static int64_t drop_low_end(const Panel& panel, int64_t begin, int64_t end) {
    while (begin < end && skips(panel, end - 1)) end = (end - 1) / kStripKeys * kStripKeys;
    return end;
  }

  HWY_NOINLINE void pack_queries(const Panel& panel, int64_t vector) const {
    const int64_t skipped = vector * kFloatLanes;
    const int64_t step = panel.vectors;
    const int64_t width = attention_.width;
    Floats* q = panel.q + vector;
    const Floats scale = splat(attention_.least_norm ? 1 : head_.query_scale);
    Floats squares = splat(0);
    load_columns(head_.q.from(panel.first_query + skipped), panel.queries - skipped, width,
                 [=, &squares](int64_t column, Floats x) HWY_ATTR {
                   q[column * step] = hn::Mul(x, scale);
                   squares = hn::MulAdd(x, x, squares);
                 });
    if (!attention_.least_norm) return;
    const Floats factor = hn::Mul(inverse_norm(squares, *attention_.least_norm), splat(head_.query_scale));
    for (int64_t i = 0; i < width; ++i) q[i * step] = hn::Mul(q[i * step], factor);
  }

  /// No score is larger in magnitude before the biases. Infinite or NaN if that is not known.
  float score_bound(const Panel& panel) const {
    const float key_bound = survey_.key_bound(index_);
    if (key_bound == kInfinity || attention_.least_norm) return kInfinity;
    float largest = 0;
    for (int64_t i = 0; i < panel.vectors; ++i) {
      Floats total = splat(0);
      for (int64_t column = 0; column < attention_.width; ++column) {
        total = hn::Add(total, hn::Abs(panel.q[column * panel.vectors + i]));
      }
      if (!hn::AllTrue(FloatTag(), hn::IsFinite(total))) return kInfinity;
      largest = std::max(largest, max_of_lanes(total));
    }
    const float bound = largest * key_bound;
    return attention_.soft_cap && bound < kInfinity ? *attention_.soft_cap : bound;
  }

  /// Points `keys_` and `values_` at a block, or at a copy whose rows fall in different cache sets.
  void fetch_block(int64_t block, bool reused) {
    const int64_t keys = std::min(attention_.keys - block, kBlockKeys);
    auto* copies = reinterpret_cast<float*>(scores_ + kScoreVectors + kTaskPanels * panel_vectors());
    keys_ = head_.k.from(block);
    values_ = head_.v.from(block);
    if (scaled_) reused = reused || keys_.column_stride != 1 || values_.column_stride != 1;
    if (reused) values_ = copy_rows(values_, keys, attention_.value_width, copies);
    copies += kBlockKeys * copy_stride(attention_.value_width);
    if (reused || attention_.least_norm) keys_ = copy_rows(keys_, keys, attention_.width, copies);
    if (attention_.least_norm) normalise_rows(copies, keys, attention_.width, *attention_.least_norm);
    if (scaled_) scaled_->take(keys_, values_, keys);
  }

  void visit(Panel& panel, int64_t block) {
    int64_t begin = block;
    const int64_t end = drop_low_end(panel, block, std::min(block + kBlockKeys, panel.key_limit));
    while (begin < end && skips(panel, begin)) begin += kStripKeys;
    if (begin >= end) return;
    if (panel.vectors == 3) {
      accumulate<3>(panel, begin, end);
    } else if (panel.vectors == 2) {
      accumulate<2>(panel, begin, end);
    } else {
      accumulate<1>(panel, begin, end);
    }
  }

  template <int kCount>
  void accumulate(Panel& panel, int64_t begin, int64_t end) {
    const int64_t keys = end - begin;
    if (panel.scaled_q != nullptr && scaled_->has_keys()) {
      scaled_->score(panel.scaled_q, kCount, begin % kBlockKeys, keys, scores_);
    } else {
      multiply_panel<kCount>(keys_.from(begin % kBlockKeys), keys, attention_.width, panel.q, nullptr,
                             scores_);
      const Floats rest = splat(head_.score_scale);
      HWY_UNROLL(4)
      for (Floats& score : std::span(scores_, head_.score_scale != 1 ? keys * kCount : 0))
        score = hn::Mul(score, rest);
    }
    cap_scores(attention_.soft_cap, reinterpret_cast<float*>(scores_), keys * kCount * kFloatLanes);
    apply_biases(panel, begin, end);
    hide_future(panel, begin, end);
    Floats kept[kCount];
    weigh_panel<kCount>(scores_, keys, panel.peaks, panel.sums, kept);
    if (scaled_ && scaled_->has_values(keys)) {
      scaled_->mix(scores_, kCount, panel.started ? kept : nullptr, panel.mixed);
    } else {
      multiply_panel<kCount>(values_.from(begin % kBlockKeys).transposed(), attention_.value_width, keys,
                             scores_, panel.started ? kept : nullptr, panel.mixed);
    }
    panel.started = true;
  }

  void apply_biases(const Panel& panel, int64_t begin, int64_t end) const {
    for (size_t i = 0; i < attention_.biases.size(); ++i) {
      const MaskStrip* strips = i + 1 == attention_.biases.size() ? panel.strips : nullptr;
      for (int64_t first = begin; first < end;) {
        int64_t last = strips ? first : end;
        while (last < end && strips[last / kStripKeys] != MaskStrip::Zero) last += kStripKeys;
        if (last > first) {
          apply_bias(panel, i, first, std::min(last, end) - first, scores_ + (first - begin) * panel.vectors);
        }
        first = last + kStripKeys;
      }
    }
  }

  HWY_NOINLINE void apply_bias(const Panel& panel, size_t bias, int64_t first_key, int64_t keys,
                               Floats* scores) const {
    const int64_t step = panel.vectors;
    for (int64_t skipped = 0; skipped < panel.queries; skipped += kFloatLanes, ++scores) {
      const StridedMatrix values = head_.biases[bias].from(panel.first_query + skipped, first_key);
      if (attention_.biases[bias].replaces) {
        load_columns(values, panel.queries - skipped, keys, [=](int64_t key, Floats x) HWY_ATTR {
          scores[key * step] = hn::IfThenElse(hn::Eq(x, splat(0)), scores[key * step], x);
        });
      } else {
        load_columns(values, panel.queries - skipped, keys, [=](int64_t key, Floats x) HWY_ATTR {
          scores[key * step] = hn::Add(scores[key * step], x);
        });
      }
    }
  }

  void hide_future(const Panel& panel, int64_t begin, int64_t end) const {
    const int64_t seen_by_all = visible_keys(attention_, panel.first_query);
    if (seen_by_all >= end) return;
    const int64_t offset = std::max(*attention_.causal_offset, -attention_.queries);
    for (int64_t key = std::max(begin, seen_by_all); key < end; ++key) {
      const int64_t blind = key - offset - panel.first_query;
      for (int64_t i = 0; i < panel.vectors; ++i) {
        // Spare lanes follow the last query.
        const int64_t lanes = blind >= panel.queries ? kFloatLanes : blind - i * kFloatLanes;
        const auto hidden = hn::FirstN(FloatTag(), std::clamp<int64_t>(lanes, 0, kFloatLanes));
        Floats& score = scores_[(key - begin) * panel.vectors + i];
        score = hn::Add(score, hn::IfThenElseZero(hidden, splat(attention_.causal_fill)));
      }
    }
  }

  HWY_NOINLINE void close(const Panel& panel) const {
    const int64_t step = panel.vectors;
    if (!panel.started) std::fill_n(panel.mixed, attention_.value_width * step, splat(0));
    for (int64_t i = 0; i < step; ++i) {
      const int64_t skipped = i * kFloatLanes;
      const Floats* mixed = panel.mixed + i;
      const Floats sum = panel.sums[i];
      Floats factor = hn::Div(splat(1), sum);
      if (attention_.zero_empty_rows) factor = hn::IfThenZeroElse(hn::Eq(sum, splat(0)), factor);
      if (attention_.zero_nan_rows && !hn::AllFalse(FloatTag(), hn::IsNaN(sum))) {
        zero_weights(hn::IsNaN(sum), panel.mixed + i, step);
        factor = hn::IfThenZeroElse(hn::IsNaN(sum), factor);
      }
      store_columns(head_.out + (panel.first_query + skipped) * head_.out_stride, head_.out_stride,
                    panel.queries - skipped, attention_.value_width,
                    [=](int64_t column) HWY_ATTR { return hn::Mul(mixed[column * step], factor); });
    }
  }

  /// Gives some lanes what weights of zero make of the values: zero, or NaN where one is not finite.
  HWY_NOINLINE void zero_weights(hn::Mask<FloatTag> lanes, Floats* mixed, int64_t step) const {
    for (int64_t column = 0; column < attention_.value_width; ++column) {
      float sum = 0;
      for (int64_t key = 0; key < attention_.keys; ++key) sum += 0 * *head_.v.at(key, column);
      mixed[column * step] = hn::IfThenElse(lanes, splat(sum), mixed[column * step]);
    }
  }

  const Attention& attention_;
  const Panels& layout_;
  const Survey& survey_;
  int64_t index_;
  Head head_;
  Scratch scratch_;
  Floats* scores_;
  StridedMatrix keys_{}, values_{};
  std::optional<ScaledBlock> scaled_;
};

}  // namespace

void attend_panels(const Attention& attention, ThreadPool& shared_pool) {
  constexpr int64_t kLeastSharedWork = 200'000;
  constexpr double kTaskWork = 4e6;
  constexpr double kMostTasksPerThread = 16;
  const int64_t heads = count_of(attention.batch);
  const double work = static_cast<double>(heads * round_up(attention.queries, kFloatLanes)) *
                      static_cast<double>(attention.keys) *
                      static_cast<double>(attention.width + attention.value_width);
  ThreadPool& pool = work < kLeastSharedWork ? ThreadPool::serial() : shared_pool;
  const Panels panels(attention.queries, kFloatLanes);
  const Survey survey(attention, panels, pool);
  const auto rounds =
      static_cast<int64_t>(std::clamp(work / kTaskWork / pool.size(), 1.0, kMostTasksPerThread));
  // Few heads are cut so that every thread gets as many parts.
  const int64_t even = heads < 4 * pool.size() ? pool.size() / std::gcd<int64_t>(heads, pool.size()) : 1;
  const int64_t wanted = pool.size() == 1 ? 1 : round_up(ceil_div(rounds * pool.size(), heads), even);
  const int64_t parts = std::clamp(wanted, ceil_div(panels.count(), kTaskPanels), panels.count());
  pool.for_each(heads * parts, [&](int64_t task) HWY_ATTR {
    // Late queries see more keys, so they go first.
    const int64_t part = parts - 1 - task % parts;
    const int64_t first = panels.count() * part / parts;
    Task(attention, panels, survey, task / parts).run(first, panels.count() * (part + 1) / parts - first);
  });
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void attend_by_panels(const Attention& attention, ThreadPool& pool) {
  UNBENT_DISPATCH(attend_panels)(attention, pool);
}

}  // namespace unbent::kernels
#endif
