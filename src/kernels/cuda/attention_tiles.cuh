#pragma once

// Attention a tile at a time, with an online softmax. A window of up to 64 tokens is one tile.
//
// A block takes 64 queries and each warp 16 of them. Scores and sums lie in the registers that
// `multiply_matrices` uses, whether it makes them (T is u16, the bits of float16) or float32 code does.

#include "kernels/cuda/attention.cuh"

namespace unbent::cuda {

/// Blocks of 16x8. This lane holds two adjacent columns of two rows of each.
template <int kColumns>
using Fragments = float[kColumns / 8][4];

/// In the block's tile of queries.
UNBENT_INLINE int first_row_of_warp() { return thread_index() / kWarp * 16; }
UNBENT_INLINE int fragment_row(int i) { return first_row_of_warp() + lane_index() / 4 + i / 2 * 8; }
UNBENT_INLINE int fragment_column(int block, int i) { return 8 * block + lane_index() % 4 * 2 + i % 2; }

template <int kColumns, class Visit>
UNBENT_INLINE void for_fragments(Visit visit) {
#pragma unroll
  for (int block = 0; block < kColumns / 8; ++block) {
#pragma unroll
    for (int i = 0; i < 4; ++i) visit(block, i);
  }
}

/// Loads rows of q, k or v from `first` on, with zeros past their ends. Returns whether this thread met
/// an inf or a NaN.
template <int kWidth, class T, int kRows, int kPitch>
UNBENT_INLINE bool load_tile(const Attention& a, const Head& head, int operand, i64 first,
                             T (&tile)[kRows][kPitch]) {
  constexpr int kLanes = kWidth / 4;
  const i64 rows = operand == a.kQ ? a.queries : a.keys;
  const i64 width = operand == a.kV ? a.value_width : a.width;
  const int column = thread_index() % kLanes * 4;
  float probe = 0;
#pragma unroll 2
  for (int row = thread_index() / kLanes; row < kRows; row += Attention::kTileThreads / kLanes) {
    Four four = head.four(operand, first + row, column, first + row < rows ? width : 0);
    if (a.is_cosine && operand != a.kV) {
      const float squares = sum_over_lanes<kLanes>(add_dot(0, four, four));
      const float factor = first + row < rows && column < width ? cosine_factor(a, squares) : 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) four.at[i] *= factor;
    }
    probe = add_dot(probe, four, Four{});
    if constexpr (sizeof(T) == 2) {
      *reinterpret_cast<Vector<u16>*>(&tile[row][column]) = to_halves(four);
    } else {
      *reinterpret_cast<Four*>(&tile[row][column]) = four;
    }
  }
  return probe != 0;
}

template <int kWidth, int kKeys>
UNBENT_INLINE void score_tile(const TileRoom<u16, kWidth>& room, Fragments<kKeys>& scores) {
  const int lane = lane_index();
#pragma unroll
  for (int depth = 0; depth < kWidth; depth += 16) {
    u32 q[4];
    load_matrices(q, &room.q[first_row_of_warp() + lane % 16][depth + lane / 16 * 8]);
#pragma unroll
    for (int block = 0; block < kKeys / 8; block += 2) {
      u32 k[4];
      load_matrices(k, &room.k[8 * block + lane / 16 * 8 + lane % 8][depth + lane / 8 % 2 * 8]);
      multiply_matrices(scores[block], q, k[0], k[1]);
      multiply_matrices(scores[block + 1], q, k[2], k[3]);
    }
  }
}

template <int kWidth, int kKeys>
UNBENT_INLINE void score_tile(const TileRoom<float, kWidth>& room, Fragments<kKeys>& scores) {
#pragma unroll 1
  for (int depth = 0; depth < kWidth; depth += 4) {
    for_fragments<kKeys>([&](int block, int i) {
      const Four q = *reinterpret_cast<const Four*>(&room.q[fragment_row(i)][depth]);
      const Four k = *reinterpret_cast<const Four*>(&room.k[fragment_column(block, i)][depth]);
      scores[block][i] = add_dot(scores[block][i], q, k);
    });
  }
}

UNBENT_INLINE u32 pack_halves(float low, float high) {
  return to_half(low) | static_cast<u32>(to_half(high)) << 16;
}

template <int kWidth, int kKeys>
UNBENT_INLINE void mix_tile(TileRoom<u16, kWidth>& room, const Fragments<kKeys>& weights,
                            Fragments<kWidth>& sums) {
  const int lane = lane_index();
#pragma unroll
  for (int keys = 0; keys < kKeys / 8; keys += 2) {
    const auto& left = weights[keys];
    const auto& right = weights[keys + 1];
    const u32 packed[4] = {pack_halves(left[0], left[1]), pack_halves(left[2], left[3]),
                           pack_halves(right[0], right[1]), pack_halves(right[2], right[3])};
#pragma unroll
    for (int block = 0; block < kWidth / 8; block += 2) {
      u32 v[4];
      load_matrices_transposed(v, &room.v[8 * keys + lane % 16][8 * block + lane / 16 * 8]);
      multiply_matrices(sums[block], packed, v[0], v[1]);
      multiply_matrices(sums[block + 1], packed, v[2], v[3]);
    }
  }
}

template <int kWidth, int kKeys>
UNBENT_INLINE void mix_tile(TileRoom<float, kWidth>& room, const Fragments<kKeys>& weights,
                            Fragments<kWidth>& sums) {
  for_fragments<kKeys>([&](int block, int i) {
    room.weights[fragment_row(i)][fragment_column(block, i)] = weights[block][i];
  });
  warp_barrier();
#pragma unroll 1
  for (int key = 0; key < kKeys; ++key) {
    for_fragments<kWidth>([&](int block, int i) {
      sums[block][i] =
          fmaf(room.weights[fragment_row(i)][key], room.v[key][fragment_column(block, i)], sums[block][i]);
    });
  }
}

template <int kKeys>
UNBENT_INLINE void mask_tile(const Attention& a, const Head& head, i64 first_query, i64 first_key,
                             Fragments<kKeys>& scores) {
  const float scale = head.at(a.kScale, 0, 0);
  for_fragments<kKeys>([&](int block, int i) { scores[block][i] *= scale; });
  if (a.soft_cap > 0)
    for_fragments<kKeys>([&](int block, int i) { scores[block][i] = capped(a, scores[block][i]); });
#pragma unroll 1
  for (int bias = 0; bias < a.biases; ++bias) {
    for_fragments<kKeys>([&](int block, int i) {
      const i64 query = first_query + fragment_row(i);
      const i64 key = first_key + fragment_column(block, i);
      if (query < a.queries && key < a.keys)
        scores[block][i] = biased(a, bias, scores[block][i], head.at(a.kFirstBias + bias, query, key));
    });
  }
  for_fragments<kKeys>([&](int block, int i) {
    scores[block][i] =
        masked(a, scores[block][i], first_query + fragment_row(i), first_key + fragment_column(block, i));
  });
}

/// Turns scores into weights, and scales the sums so far to match. Each lane keeps its own part of a total.
template <int kWidth, int kKeys>
UNBENT_INLINE void weigh_tile(Running (&rows)[2], Fragments<kKeys>& scores, Fragments<kWidth>& sums) {
  float largest[2] = {-infinity(), -infinity()};
  for_fragments<kKeys>([&](int block, int i) { largest[i / 2] = fmaxf(largest[i / 2], scores[block][i]); });
  float factors[2];
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const float of_pair = fmaxf(largest[row], shuffle_xor(largest[row], 1));
    factors[row] = rows[row].raise(fmaxf(of_pair, shuffle_xor(of_pair, 2)));
  }
  for_fragments<kWidth>([&](int block, int i) { sums[block][i] *= factors[i / 2]; });
  for_fragments<kKeys>([&](int block, int i) { scores[block][i] = rows[i / 2].weigh(scores[block][i]); });
}

template <class T, int kWidth>
UNBENT_INLINE void attend_tiles(const Attention& a) {
  constexpr int kQueries = Attention::kTileQueries;
  constexpr int kKeys = TileRoom<T, kWidth>::kKeys;
  auto& room = shared_memory<TileRoom<T, kWidth>>();
  const i64 tiles = (a.queries + kQueries - 1) / kQueries;
  const Head head(a, block_index() / tiles, room.starts);
  // Causal tiles near the end take longest, so they start first.
  const i64 first_query = (tiles - 1 - block_index() % tiles) * kQueries;
  const bool odd_queries = load_tile<kWidth>(a, head, a.kQ, first_query, room.q);

  Running rows[2];
  Fragments<kWidth> sums = {};
  for (i64 first_key = 0; first_key < a.keys; first_key += kKeys) {
    const bool odd_keys = load_tile<kWidth>(a, head, a.kK, first_key, room.k);
    const bool odd_values = load_tile<kWidth>(a, head, a.kV, first_key, room.v);
    // Hidden keys count for nothing, unless an inf or a NaN is about.
    const bool may_skip = !barrier_or(odd_queries || odd_keys || odd_values) && a.is_causal && a.biases == 0;
    const i64 query = first_query + first_row_of_warp();
    if (query < a.queries && !(may_skip && first_key - (query + 15) > a.causal_offset)) {
      Fragments<kKeys> scores = {};
      score_tile<kWidth, kKeys>(room, scores);
      mask_tile<kKeys>(a, head, first_query, first_key, scores);
      weigh_tile<kWidth, kKeys>(rows, scores, sums);
      mix_tile<kWidth, kKeys>(room, scores, sums);
    }
    barrier();
  }

  const float factors[2] = {normaliser(a, sum_over_lanes<4>(rows[0].total)),
                            normaliser(a, sum_over_lanes<4>(rows[1].total))};
  for_fragments<kWidth>([&](int block, int i) {
    const i64 query = first_query + fragment_row(i);
    const int column = fragment_column(block, i);
    if (query < a.queries && column < a.value_width)
      store(head.floats(a.kOut), head.offset(a.kOut, query, column), sums[block][i] * factors[i / 2]);
  });
}

}  // namespace unbent::cuda
