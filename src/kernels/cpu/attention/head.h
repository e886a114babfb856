#pragma once

#include <algorithm>
#include <array>

#include "kernels/cpu/attention/attention.h"
#include "kernels/cpu/product/matrix.h"

namespace unbent::kernels {

/// The operands at one index of an attention's batch.
struct Head {
  Head(const Attention& attention, int64_t flat_index);

  StridedMatrix q, k, v;
  std::array<StridedMatrix, kMaxScoreBiases> biases;
  float* out;
  int64_t out_stride;
  /// The scale is their product. A power of two, which rounds nothing, keeps the sums of products in range;
  /// the rest comes after them, so that scores that are equal as whole numbers stay equal.
  float query_scale;
  float score_scale = 1;
};

/// How many keys, from the first, the causal mask leaves to `query`.
inline int64_t visible_keys(const Attention& attention, int64_t query) {
  if (!attention.causal_offset) return attention.keys;
  return std::clamp(*attention.causal_offset, -query - 1, attention.keys - query - 1) + query + 1;
}

/// Takes panels of queries, with a query in each lane.
void attend_by_panels(const Attention& attention, ThreadPool& pool);

}  // namespace unbent::kernels
