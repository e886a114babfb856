#pragma once

// Attention a tile at a time, with an online softmax. A window of up to 64 tokens is one tile.
//
// A block takes 64 queries and each warp 16 of them. Scores and sums lie in the registers that
// `multiply_matrices` uses, whether it makes them or float32 code does.

#include "kernels/cuda/attention.cuh"

namespace unbent::cuda {

/// Shared memory, with float32 or the bits of float16.
template <AttentionForm F>
struct TileRoom {
  using T = Either<F.kernel == F.kHalfTiles, u16, float>;

  T q[F.kTileQueries][F.tile_pitch()];
  T k[F.tile_keys()][F.tile_pitch()];
  T v[F.tile_keys()][F.tile_pitch()];
  /// Not there for float16.
  float weights[F.kTileQueries][F.tile_keys() + 4];
};

/// Blocks of 16x8. This lane holds two adjacent columns of two rows of each.
template <int kColumns>
using Fragments = float[kColumns / 8][4];

/// In the block's tile of queries.
UNBENT_INLINE int first_row_of_warp() { return thread_index() / kWarp * 16; }
UNBENT_INLINE int fragment_row(int i) { return first_row_of_warp() + lane_index() / 4 + i / 2 * 8; }
UNBENT_INLINE int fragment_column(int block, int i) { return 8 * block + lane_index() % 4 * 2 + i % 2; }

/// Calls `visit(block, i)` for each kStep-th element.
template <int kColumns, int kStep = 1, class Visit>
UNBENT_INLINE void for_fragments(Visit visit) {
  repeat<kColumns / 2 / kStep>([&](int n) { visit(n * kStep / 4, n * kStep % 4); });
}

/// Loads rows of q, k or v from `first` on, with zeros past their ends. With kProbes, returns whether this
/// thread met an inf or a NaN.
template <int kOperand, bool kProbes, AttentionForm F, class T, int kRows, int kPitch>
UNBENT_INLINE bool load_tile(const Head<F>& head, typename Head<F>::Index first, T (&tile)[kRows][kPitch]) {
  constexpr int kPack = 16 / sizeof(T);
  constexpr int kLanes = F.room / kPack;
  constexpr int kStep = F.kTileThreads / kLanes;
  constexpr int kKnownRows = kOperand == Attention::kQ ? F.queries : F.keys;
  constexpr bool kNormalises = F.is_cosine && kOperand != Attention::kV;
  constexpr bool kOnlyMoves = sizeof(*head.template at<kOperand>(0, 0)) == sizeof(T) &&
                              Head<F>::is_aligned(kOperand) && Head<F>::template pairs<kOperand>() == 0 &&
                              !kNormalises && !kProbes;
  const int column = thread_index() % kLanes * kPack;
  float probe = 0;
#pragma unroll 2
  for (int i = 0; i < kRows / kStep; ++i) {
    const int row = i * kStep + thread_index() / kLanes;
    const bool exists = (kKnownRows != 0 && kKnownRows % kRows == 0) ||
                        first + row < (kOperand == Attention::kQ ? head.queries : head.keys);
    const bool has_any = exists && head.left_of(kOperand, column) > 0;
    if constexpr (kOnlyMoves) {
      start_copy(&tile[row][column],
                 head.template at<kOperand>(has_any ? first + row : 0, has_any ? column : 0),
                 has_any ? 16 : 0);
    } else {
      Pack<kPack> pack = exists ? head.template read<kPack, kOperand>(first + row, column) : Pack<kPack>{};
      if constexpr (kNormalises) {
        const float factor = cosine_factor(head.a, sum_over_lanes<kLanes>(add_dot(0, pack, pack)));
        repeat<kPack>([&](int j) { pack.at[j] *= has_any ? factor : 0; });
      }
      if constexpr (kProbes) probe = add_dot(probe, pack, Pack<kPack>{});
      store_pack(&tile[row][column], pack);
    }
  }
  return probe != 0;
}

template <AttentionForm F>
UNBENT_INLINE void score_tile(const TileRoom<F>& room, Fragments<F.tile_keys()>& scores) {
  if constexpr (F.kernel == F.kHalfTiles) {
    const int lane = lane_index();
    repeat<F.room / 16>([&](int step) {
      u32 q[4];
      load_matrices(q, &room.q[first_row_of_warp() + lane % 16][16 * step + lane / 16 * 8]);
      repeat<F.tile_keys() / 16>([&](int pair) {
        u32 k[4];
        load_matrices(k, &room.k[16 * pair + lane / 16 * 8 + lane % 8][16 * step + lane / 8 % 2 * 8]);
        multiply_matrices(scores[2 * pair], q, k[0], k[1]);
        multiply_matrices(scores[2 * pair + 1], q, k[2], k[3]);
      });
    });
  } else {
#pragma unroll 1
    for (int depth = 0; depth < F.room; depth += 4) {
      for_fragments<F.tile_keys()>([&](int block, int i) {
        scores[block][i] = add_dot(scores[block][i], load_pack<4, true>(&room.q[fragment_row(i)][depth]),
                                   load_pack<4, true>(&room.k[fragment_column(block, i)][depth]));
      });
    }
  }
}

template <AttentionForm F>
UNBENT_INLINE void mix_tile(TileRoom<F>& room, const Fragments<F.tile_keys()>& weights,
                            Fragments<F.room>& sums) {
  if constexpr (F.kernel == F.kHalfTiles) {
    const int lane = lane_index();
    repeat<F.tile_keys() / 16>([&](int step) {
      const auto& left = weights[2 * step];
      const auto& right = weights[2 * step + 1];
      const u32 packed[4] = {to_halves(left[0], left[1]), to_halves(left[2], left[3]),
                             to_halves(right[0], right[1]), to_halves(right[2], right[3])};
      repeat<F.room / 16>([&](int pair) {
        u32 v[4];
        load_matrices_transposed(v, &room.v[16 * step + lane % 16][16 * pair + lane / 16 * 8]);
        multiply_matrices(sums[2 * pair], packed, v[0], v[1]);
        multiply_matrices(sums[2 * pair + 1], packed, v[2], v[3]);
      });
    });
  } else {
    for_fragments<F.tile_keys()>([&](int block, int i) {
      room.weights[fragment_row(i)][fragment_column(block, i)] = weights[block][i];
    });
    warp_barrier();
#pragma unroll 1
    for (int key = 0; key < F.tile_keys(); ++key) {
      for_fragments<F.room>([&](int block, int i) {
        sums[block][i] =
            fmaf(room.weights[fragment_row(i)][key], room.v[key][fragment_column(block, i)], sums[block][i]);
      });
    }
  }
}

template <AttentionForm F, class Index>
UNBENT_INLINE void mask_tile(const Head<F>& head, Index first_query, Index first_key,
                             Fragments<F.tile_keys()>& scores) {
  constexpr int kKeys = F.tile_keys();
  const float scale = *head.template at<Attention::kScale>(0, 0);
  const int keys = F.keys != 0 && F.keys % kKeys == 0
                       ? kKeys
                       : static_cast<int>(head.keys - first_key < kKeys ? head.keys - first_key : kKeys);
  for_fragments<kKeys, 2>([&](int block, int i) {
    // A query past the last is never written.
    const Index query =
        first_query + fragment_row(i) < head.queries ? first_query + fragment_row(i) : head.queries - 1;
    const int column = fragment_column(block, i);
    float* pair = &scores[block][i];
    const Pack<2> scaled{{capped<F>(head.a, pair[0] * scale), capped<F>(head.a, pair[1] * scale)}};
    const int count = F.keys != 0 && F.keys % kKeys == 0 ? 2 : keys - column;
    const Pack<2> result = masked(head, scaled, query, first_key + column, count);
    pair[0] = result.at[0];
    pair[1] = result.at[1];
  });
}

/// Turns scores into weights, and scales the sums so far to match. Each lane keeps its own part of a total.
template <AttentionForm F>
UNBENT_INLINE void weigh_tile(Running<F> (&rows)[2], Fragments<F.tile_keys()>& scores,
                              Fragments<F.room>& sums) {
  float largest[2] = {-infinity(), -infinity()};
  for_fragments<F.tile_keys()>(
      [&](int block, int i) { largest[i / 2] = fmaxf(largest[i / 2], scores[block][i]); });
  float factors[2];
  repeat<2>([&](int row) {
    const float of_pair = fmaxf(largest[row], shuffle_xor(largest[row], 1));
    factors[row] = rows[row].raise(fmaxf(of_pair, shuffle_xor(of_pair, 2)));
  });
  if constexpr (F.keys == 0 || F.keys > F.tile_keys())
    for_fragments<F.room>([&](int block, int i) { sums[block][i] *= factors[i / 2]; });
  for_fragments<F.tile_keys()>(
      [&](int block, int i) { scores[block][i] = rows[i / 2].weigh(scores[block][i]); });
}

template <AttentionForm F>
UNBENT_INLINE void attend_tiles(const Attention& a) {
  using Index = typename Head<F>::Index;
  constexpr int kQueries = F.kTileQueries;
  // Hidden keys count for nothing, unless an inf or a NaN is about.
  constexpr bool kSkips = F.is_causal && F.biases == 0;
  auto& room = shared_memory<TileRoom<F>>();
  const auto tiles = static_cast<u32>((known_or<F.queries, Index>(a.queries) + kQueries - 1) / kQueries);
  const Head<F> head(a, static_cast<u32>(block_index()) / tiles);
  // Causal tiles near the end take longest, so they start first.
  const Index first_query =
      static_cast<Index>(tiles - 1 - static_cast<u32>(block_index()) % tiles) * kQueries;
  const bool odd_queries = load_tile<Attention::kQ, kSkips>(head, first_query, room.q);

  Running<F> rows[2];
  Fragments<F.room> sums = {};
#pragma unroll 1
  for (Index first_key = 0; first_key < head.keys; first_key += F.tile_keys()) {
    if (first_key > 0) barrier();
    const bool odd_values = load_tile<Attention::kV, kSkips>(head, first_key, room.v);
    const bool odd_keys = load_tile<Attention::kK, kSkips>(head, first_key, room.k);
    group_copies();
    await_copies<0>();
    const bool may_skip = kSkips ? !barrier_or(odd_queries || odd_keys || odd_values) : (barrier(), false);
    const Index query = first_query + first_row_of_warp();
    if (query >= head.queries || (may_skip && first_key - (query + 15) > a.causal_offset)) continue;
    Fragments<F.tile_keys()> scores = {};
    score_tile(room, scores);
    mask_tile(head, first_query, first_key, scores);
    weigh_tile(rows, scores, sums);
    mix_tile(room, scores, sums);
  }
  if constexpr (F.keys == 0) {
    // With no keys, the queries are still on their way.
    group_copies();
    await_copies<0>();
  }

  const float factors[2] = {normaliser(head, sum_over_lanes<4>(rows[0].total)),
                            normaliser(head, sum_over_lanes<4>(rows[1].total))};
  for_fragments<F.room, 2>([&](int block, int i) {
    const Pack<2> pair{{sums[block][i] * factors[i / 2], sums[block][i + 1] * factors[i / 2]}};
    if (const Index query = first_query + fragment_row(i); query < head.queries)
      head.template write<Attention::kOut>(query, fragment_column(block, i), pair);
  });
}

}  // namespace unbent::cuda
