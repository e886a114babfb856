#pragma once

// What both attention kernels share, and the one for a query or two over a cache of any length.

#include "kernels/cuda/functions.cuh"

namespace unbent::cuda {

/// The matrices of one entry of the batch.
class Head {
 public:
  /// Every thread of the block makes one.
  UNBENT_INLINE Head(const Attention& a, i64 entry, i64* starts) : a_(a), starts_(starts) {
    if (const int operand = thread_index(); operand < Attention::kFirstBias + a.biases)
      starts[operand] = locate<1>(a.batch.space, &a.batch.arrays[operand], entry).of[0];
    barrier();
  }

  UNBENT_INLINE Floats floats(int operand) const {
    return {a_.batch.arrays[operand].data, a_.matrices[operand].is_half};
  }

  UNBENT_INLINE i64 offset(int operand, i64 row, i64 column) const {
    return starts_[operand] + row * a_.matrices[operand].row_stride +
           column * a_.matrices[operand].column_stride;
  }

  /// Zeros from column `width` on.
  UNBENT_INLINE Four four(int operand, i64 row, i64 column, i64 width) const {
    return load_four(floats(operand), offset(operand, row, column), width - column,
                     a_.matrices[operand].column_stride);
  }

  /// Of the scale or a bias, which are float32.
  UNBENT_INLINE float at(int operand, i64 row, i64 column) const {
    return element<float>(a_.batch.arrays[operand], offset(operand, row, column));
  }

 private:
  const Attention& a_;
  const i64* starts_;
};

UNBENT_INLINE float cosine_factor(const Attention& a, float squares) {
  return 1 / fn_max(sqrtf(squares), a.least_norm);
}

UNBENT_INLINE float capped(const Attention& a, float score) {
  return a.soft_cap > 0 ? a.soft_cap * fn_tanh(score) : score;
}

UNBENT_INLINE float biased(const Attention& a, int bias, float score, float value) {
  return (a.replacing >> bias & 1) != 0 && value != 0 ? value : score + value;
}

/// A score of +inf gives NaN in the plain formula. Made NaN here, it never becomes the largest.
UNBENT_INLINE float masked(const Attention& a, float score, i64 query, i64 key) {
  if (a.is_causal && key - query > a.causal_offset) score += a.causal_fill;
  return key >= a.keys ? -infinity() : score == infinity() ? not_a_number() : score;
}

/// An online softmax. A NaN score shows in the total alone, so that the sums can still be zeroed.
struct Running {
  /// Takes in a new largest score, and returns the factor for what was summed before.
  UNBENT_INLINE float raise(float score) {
    const float before = largest;
    largest = fmaxf(largest, score);
    const float factor = fast_exp(before - base());
    total *= factor;
    return factor;
  }

  UNBENT_INLINE float weigh(float score) {
    const float weight = fast_exp(score - base());
    total += weight;
    return weight == weight ? weight : 0;
  }

  UNBENT_INLINE float base() const { return largest == -infinity() ? 0 : largest; }

  float largest = -infinity();
  float total = 0;
};

/// What a row's sums are multiplied by.
UNBENT_INLINE float normaliser(const Attention& a, float total) {
  if (total > 0) return 1 / total;
  return (total == 0 ? a.zeroes_empty_rows || a.keys == 0 : a.zeroes_nan_rows) ? 0 : not_a_number();
}

UNBENT_INLINE void merge_groups(const Attention& a, const Head& head, const QueryRoom& room, i64 query) {
  const int column = thread_index();
  if (column >= a.value_width) return;
  Running all;
  for (const float largest : room.largest) all.largest = fmaxf(all.largest, largest);
  float sum = 0;
  for (int group = 0; group < QueryRoom::kGroups; ++group) {
    const float factor = fast_exp(room.largest[group] - all.base());
    all.total = fmaf(room.totals[group], factor, all.total);
    sum = fmaf(room.sums[group][column], factor, sum);
  }
  store(head.floats(a.kOut), head.offset(a.kOut, query, column), sum * normaliser(a, all.total));
}

/// A block for each query, all in float32.
template <int kWidth>
UNBENT_INLINE void attend_one_query(const Attention& a) {
  constexpr int kLanes = QueryRoom::kLanes;
  constexpr int kParts = kWidth / (4 * kLanes);
  auto& room = shared_memory<QueryRoom>();
  const Head head(a, block_index() / a.queries, room.starts);
  const i64 query = block_index() % a.queries;
  const int group = thread_index() / kLanes;
  const auto column = [](int part) { return 4 * (part * kLanes + thread_index() % kLanes); };

  Four q[kParts];
  float squares = 0;
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    q[part] = head.four(a.kQ, query, column(part), a.width);
    squares = add_dot(squares, q[part], q[part]);
  }
  const float scale =
      head.at(a.kScale, 0, 0) * (a.is_cosine ? cosine_factor(a, sum_over_lanes<kLanes>(squares)) : 1);

  Running running;
  Four sums[kParts] = {};
  for (i64 key = group; key - group < a.keys; key += QueryRoom::kGroups) {
    const bool exists = key < a.keys;
    Four v[kParts];
    float score = squares = 0;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const Four k = head.four(a.kK, key, column(part), exists ? a.width : 0);
      v[part] = head.four(a.kV, key, column(part), exists ? a.value_width : 0);
      score = add_dot(score, q[part], k);
      squares = add_dot(squares, k, k);
    }
    score = capped(a, sum_over_lanes<kLanes>(score) * scale);
    if (a.is_cosine) score *= cosine_factor(a, sum_over_lanes<kLanes>(squares));
    for (int bias = 0; exists && bias < a.biases; ++bias)
      score = biased(a, bias, score, head.at(a.kFirstBias + bias, query, key));
    score = masked(a, score, query, key);
    const float factor = running.raise(score);
    const float weight = running.weigh(score);
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[part].at[i] = fmaf(weight, v[part].at[i], sums[part].at[i] * factor);
    }
  }

  if (thread_index() % kLanes == 0) {
    room.largest[group] = running.largest;
    room.totals[group] = running.total;
  }
#pragma unroll
  for (int part = 0; part < kParts; ++part)
    *reinterpret_cast<Four*>(&room.sums[group][column(part)]) = sums[part];
  barrier();
  merge_groups(a, head, room, query);
}

}  // namespace unbent::cuda
