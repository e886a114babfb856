#include <cmath>

#include "base/cancellation.h"
#include "base/memory.h"
#include "kernels/cpu/attention/head.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/product/gemv.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention/by_rows.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/attention/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// More keys are summed in runs, since a long sum loses each new term's low bits.
constexpr int64_t kRunKeys = 2048;

HWY_INLINE void scale(const float* from, float factor, float* to, int64_t count) {
  transform_floats(from, to, count, [=](Floats x) HWY_ATTR { return hn::Mul(x, splat(factor)); });
}

/// `scaled` has room for a row of q.
void score_row(const Attention& attention, const Head& head, int64_t query, float* scaled, float* scores) {
  scale(head.q.at(query), head.query_scale, scaled, attention.width);
  gemv(scaled, head.k.transposed(), attention.width, attention.keys, scores);
  if (head.score_scale != 1) scale(scores, head.score_scale, scores, attention.keys);
  cap_scores(attention.soft_cap, scores, attention.keys);
}

void bias_row(StridedMatrix bias, bool replaces, int64_t keys, float* scores) {
  int64_t key = 0;
  for (; bias.column_stride == 1 && !replaces && key + kFloatLanes <= keys; key += kFloatLanes) {
    store_floats(hn::Add(load_floats(scores + key), load_floats(bias.data + key)), scores + key);
  }
  for (; key < keys; ++key) {
    const float value = *bias.at(0, key);
    scores[key] = replaces && value != 0 ? value : scores[key] + value;
  }
}

/// Turns scores into weights, and returns their sum. If all are -inf, they become zeros.
float weigh_row(int64_t keys, float* scores) {
  store_floats(splat(-kInfinity), scores + keys);
  Floats peaks = splat(std::numeric_limits<float>::lowest());
  for (int64_t key = 0; key < keys; key += kFloatLanes) peaks = hn::Max(peaks, load_floats(scores + key));
  const Floats peak = hn::MaxOfLanes(FloatTag(), peaks);
  float total = 0;
  for (int64_t first = 0; first < keys; first += kRunKeys) {
    Floats sum = splat(0);
    for (int64_t key = first; key < std::min(first + kRunKeys, keys); key += kFloatLanes) {
      const Floats weights = weight_of(hn::Sub(load_floats(scores + key), peak));
      store_floats(weights, scores + key);
      sum = hn::Add(sum, weights);
    }
    total += sum_of_lanes(sum);
  }
  return total;
}

}  // namespace

void attend_rows_of_heads(const Attention& attention, int64_t begin, int64_t end) {
  const int64_t keys = attention.keys;
  const int64_t padded_width = round_up(attention.width, kFloatLanes);
  const Scratch scratch((padded_width + keys + kFloatLanes) * sizeof(float));
  auto* scaled = scratch.as<float>();
  float* scores = scaled + padded_width;
  WorkMeter meter;
  for (int64_t index = begin; index < end; ++index) {
    const Head head(attention, index);
    for (int64_t query = 0; query < attention.queries; ++query) {
      meter.add(keys);
      score_row(attention, head, query, scaled, scores);
      for (size_t i = 0; i < attention.biases.size(); ++i) {
        bias_row(head.biases[i].from(query), attention.biases[i].replaces, keys, scores);
      }
      for (int64_t key = visible_keys(attention, query); key < keys; ++key)
        scores[key] += attention.causal_fill;
      float sum = weigh_row(keys, scores);
      if ((attention.zero_empty_rows && sum == 0) || (attention.zero_nan_rows && std::isnan(sum))) {
        std::fill_n(scores, keys, 0.0F);
        sum = 1;
      }
      float* out = head.out + query * head.out_stride;
      gemv(scores, head.v, keys, attention.value_width, out);
      scale(out, 1 / sum, out, attention.value_width);
    }
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void attend_by_rows(const Attention& attention, ThreadPool& pool) {
  constexpr int64_t kLeastTaskWork = 12'000;
  const int64_t work = attention.queries * std::min(attention.keys, kLeastTaskWork) *
                       std::min(attention.width + attention.value_width, kLeastTaskWork);
  pool.for_ranges(count_of(attention.batch), ceil_div(kLeastTaskWork, work), [&](int64_t begin, int64_t end) {
    UNBENT_DISPATCH(attend_rows_of_heads)(attention, begin, end);
  });
}

}  // namespace unbent::kernels
#endif
