#pragma once

// What both attention kernels share, and the one for a query or two over a cache of any length.

#include "kernels/cuda/functions.cuh"

namespace unbent::cuda {

/// The matrices of one entry of the batch.
template <AttentionForm F>
class Head {
 public:
  using Index = Either<F.is_large != 0, i64, int>;

  UNBENT_INLINE Head(const Attention& a, Index entry)
      : a(a), queries(known_or<F.queries, Index>(a.queries)), keys(known_or<F.keys, Index>(a.keys)) {
    repeat<F.rank - 1>([&](int axis) { coordinates_[axis] = take_coordinate(a.batch.space, axis, entry); });
    coordinates_[F.rank - 1] = entry;
  }

  static constexpr bool is_aligned(int operand) { return (F.aligned >> operand & 1) != 0; }

  UNBENT_INLINE int width(int operand) const {
    const bool has_values = operand == a.kOut || operand == a.kV || operand == a.kNewV;
    return has_values ? known_or<F.value_width>(a.value_width) : known_or<F.width>(a.width);
  }

  template <int kOperand>
  UNBENT_INLINE auto* at(Index row, Index column) const {
    const Array& array = a.batch.arrays[kOperand];
    Index offset = row * static_cast<Index>(a.matrices[kOperand].row_stride);
    repeat<F.rank>([&](int axis) { offset += coordinates_[axis] * static_cast<Index>(array.strides[axis]); });
    return static_cast<Either<(F.halves >> kOperand & 1) != 0, u16, float>*>(array.data) + offset +
           column * stride<kOperand>();
  }

  /// Zeros past the `count` that there are, which may be none.
  template <int kCount, int kOperand>
  UNBENT_INLINE Pack<kCount> load(Index row, Index column, int count = kCount) const {
    if (is_aligned(kOperand) && count <= 0) return {};
    return load_pack<kCount, is_aligned(kOperand)>(at<kOperand>(row, column), count, stride<kOperand>());
  }

  template <int kOperand>
  static constexpr int pairs() {
    return kOperand == Attention::kQ ? F.query_pairs : kOperand == Attention::kNewK ? F.key_pairs : 0;
  }

  /// Of queries, keys or values, rotated if they are to be. Zeros past the width.
  template <int kCount, int kOperand>
  UNBENT_INLINE Pack<kCount> read(Index row, int column) const {
    constexpr int kPairs = pairs<kOperand>();
    const Pack<kCount> x = load<kCount, kOperand>(row, column, left_of(kOperand, column));
    if constexpr (kPairs == 0) {
      return x;
    } else {
      if (column >= 2 * kPairs) return x;
      constexpr int kCosines = kOperand == Attention::kQ ? Attention::kQueryCosines : Attention::kKeyCosines;
      constexpr int kSharing = F.interleaved ? 2 : 1;
      const int angle = F.interleaved ? column / 2 : column % kPairs;
      const auto cosines = load<kCount / kSharing, kCosines>(row, angle);
      const auto sines = load<kCount / kSharing, kCosines + 1>(row, angle);
      const Pack<kCount> others =
          F.interleaved ? x : load<kCount, kOperand>(row, (column + kPairs) % (2 * kPairs));
      Pack<kCount> turned;
      repeat<kCount>([&](int i) {
        const bool is_first = F.interleaved ? i % 2 == 0 : column < kPairs;
        const float other = others.at[F.interleaved ? i ^ 1 : i] * sines.at[i / kSharing];
        turned.at[i] = x.at[i] * cosines.at[i / kSharing] + (is_first ? -other : other);
      });
      return turned;
    }
  }

  /// Nothing past the width.
  template <int kOperand, int kCount>
  UNBENT_INLINE void write(Index row, int column, const Pack<kCount>& pack) const {
    if constexpr (is_aligned(kOperand)) {
      if (left_of(kOperand, column) > 0) store_pack(at<kOperand>(row, column), pack);
    } else {
      repeat<kCount>([&](int i) {
        if (i < left_of(kOperand, column)) store_pack(at<kOperand>(row, column + i), Pack<1>{{pack.at[i]}});
      });
    }
  }

  /// Columns from this one on. A constant, if the operand fills the room.
  UNBENT_INLINE int left_of(int operand, int column) const {
    return F.width == F.room && F.value_width == F.room ? F.room : width(operand) - column;
  }

  const Attention& a;
  const Index queries;
  const Index keys;

 private:
  template <int kOperand>
  UNBENT_INLINE Index stride() const {
    return (F.adjacent >> kOperand & 1) != 0 ? 1 : static_cast<Index>(a.matrices[kOperand].column_stride);
  }

  Index coordinates_[F.rank];
};

/// A block of kThreads writes the new keys and values from `first` to `end` into the last rows of the cache.
template <AttentionForm F>
UNBENT_INLINE void append_rows(const Head<F>& head, i64 first, i64 end) {
  constexpr int kLanes = F.room / 4;
  const int column = thread_index() % kLanes * 4;
  for (i64 row = first + thread_index() / kLanes; row < end; row += kThreads / kLanes) {
    const i64 place = head.keys - head.a.new_keys + row;
    head.template write<Attention::kK>(place, column, head.template read<4, Attention::kNewK>(row, column));
    head.template write<Attention::kV>(place, column, head.template read<4, Attention::kNewV>(row, column));
  }
}

template <AttentionForm F>
UNBENT_INLINE void append_to_cache(const Attention& a) {
  const i64 blocks = (a.new_keys + a.kAppendedRows - 1) / a.kAppendedRows;
  const i64 first = block_index() % blocks * a.kAppendedRows;
  append_rows(Head<F>(a, block_index() / blocks), first, fn_min(first + a.kAppendedRows, a.new_keys));
}

/// With a NaN among the squares, the row itself has one.
UNBENT_INLINE float cosine_factor(const Attention& a, float squares) {
  const float factor = reciprocal_root(squares);
  return factor < a.largest_factor ? factor : a.largest_factor;
}

template <AttentionForm F>
UNBENT_INLINE float capped(const Attention& a, float score) {
  return F.is_capped ? a.soft_cap * fn_tanh(score) : score;
}

/// Applies the biases from kBias on to the scores of adjacent keys, of which `count` exist.
template <int kBias = 0, AttentionForm F, int kCount, class Index>
UNBENT_INLINE void add_biases(const Head<F>& head, Pack<kCount>& scores, Index query, Index key, int count) {
  if constexpr (kBias < F.biases) {
    const Pack<kCount> bias = head.template load<kCount, Attention::kFirstBias + kBias>(query, key, count);
    repeat<kCount>([&](int i) {
      scores.at[i] =
          (F.replacing >> kBias & 1) != 0 && bias.at[i] != 0 ? bias.at[i] : scores.at[i] + bias.at[i];
    });
    add_biases<kBias + 1>(head, scores, query, key, count);
  }
}

/// From the scaled scores of adjacent keys to what the softmax takes. The query exists.
template <AttentionForm F, int kCount, class Index>
UNBENT_INLINE Pack<kCount> masked(const Head<F>& head, Pack<kCount> scores, Index query, Index key,
                                  int count) {
  add_biases(head, scores, query, key, count);
  repeat<kCount>([&](int i) {
    float& score = scores.at[i];
    if (F.is_causal && key + i - query > static_cast<Index>(head.a.causal_offset))
      score += head.a.causal_fill;
    // It gives NaN in the plain formula. Made NaN here, it never becomes the largest.
    if (F.zeroes_nan_rows && score == infinity()) score = not_a_number();
    if (i >= count) score = -infinity();
  });
  return scores;
}

/// An online softmax.
template <AttentionForm F>
struct Running {
  /// Takes in a new largest score, and returns the factor for what was summed before.
  UNBENT_INLINE float raise(float score) {
    const float before = largest;
    largest = fmaxf(largest, score);
    const float factor = fast_exp(before - base());
    total *= factor;
    return factor;
  }

  /// If rows with a NaN are zeroed, it shows in the total alone.
  UNBENT_INLINE float weigh(float score) {
    const float weight = fast_exp(score - base());
    total += weight;
    return F.zeroes_nan_rows && weight != weight ? 0 : weight;
  }

  UNBENT_INLINE float base() const { return largest == -infinity() ? 0 : largest; }

  float largest = -infinity();
  float total = 0;
};

/// What a row's sums are multiplied by.
template <AttentionForm F>
UNBENT_INLINE float normaliser(const Head<F>& head, float total) {
  if (total > 0) return F.kernel == F.kHalfTiles ? fast_reciprocal(total) : 1 / total;
  return (total == 0 ? F.zeroes_empty_rows || head.keys == 0 : F.zeroes_nan_rows) ? 0 : not_a_number();
}

/// A thread for each column joins some partials: into `joined`, or if that is null into the result.
template <AttentionForm F>
UNBENT_INLINE void join_partials(const Head<F>& head, i64 query, const Attention::Partial* partials,
                                 int count, Attention::Partial* joined) {
  const int column = thread_index();
  if (column >= head.width(Attention::kV)) return;
  Running<F> all;
  for (int i = 0; i < count; ++i) all.largest = fmaxf(all.largest, partials[i].largest);
  float sum = 0;
#pragma unroll 4
  for (int i = 0; i < count; ++i) {
    const float factor = fast_exp(partials[i].largest - all.base());
    all.total = fmaf(partials[i].total, factor, all.total);
    sum = fmaf(partials[i].sums[column], factor, sum);
  }
  if (joined == nullptr)
    return head.template write<Attention::kOut>(query, column, Pack<1>{{sum * normaliser(head, all.total)}});
  joined->sums[column] = sum;
  if (column > 0) return;
  joined->largest = all.largest;
  joined->total = all.total;
}

/// A block for each query, after `attend_one_query` with several parts.
template <AttentionForm F>
UNBENT_INLINE void join_parts(const Attention& a) {
  join_partials(Head<F>(a, block_index() / a.queries), block_index() % a.queries,
                a.partials + block_index() * a.parts, a.parts, nullptr);
}

/// A block for each part of the keys of each query, all in float32.
template <AttentionForm F>
UNBENT_INLINE void attend_one_query(const Attention& a) {
  using Index = typename Head<F>::Index;
  constexpr int kLanes = Attention::kLanes;
  constexpr int kPacks = F.room / (4 * kLanes);
  const u32 task = static_cast<u32>(block_index()) / static_cast<u32>(a.parts);
  const Index part = static_cast<u32>(block_index()) % static_cast<u32>(a.parts);
  const Head<F> head(a, task / known_or<F.queries, u32>(a.queries));
  const Index query = task % known_or<F.queries, u32>(a.queries);
  if constexpr (F.appends) {
    // Blocks that share a cache all write the same.
    append_rows(head, 0, a.new_keys);
    barrier();
  }
  const int group = thread_index() / kLanes;
  const auto column = [](int pack) { return 4 * (pack * kLanes + thread_index() % kLanes); };

  Pack<4> q[kPacks];
  float squares = 0;
  repeat<kPacks>([&](int pack) {
    q[pack] = head.template read<4, Attention::kQ>(query, column(pack));
    squares = add_dot(squares, q[pack], q[pack]);
  });
  const float scale = *head.template at<Attention::kScale>(0, 0) *
                      (F.is_cosine ? cosine_factor(a, sum_over_lanes<kLanes>(squares)) : 1);

  Running<F> running;
  Pack<4> sums[kPacks] = {};
  for (Index key = part * a.kGroups + group; key - group < head.keys;
       key += static_cast<Index>(a.parts) * a.kGroups) {
    const bool exists = key < head.keys;
    Pack<4> v[kPacks] = {};
    float score = squares = 0;
    repeat<kPacks>([&](int pack) {
      if (!exists) return;
      const Pack<4> k = head.template read<4, Attention::kK>(key, column(pack));
      v[pack] = head.template read<4, Attention::kV>(key, column(pack));
      score = add_dot(score, q[pack], k);
      squares = add_dot(squares, k, k);
    });
    score = sum_over_lanes<kLanes>(score) * scale;
    if constexpr (F.is_cosine) score *= cosine_factor(a, sum_over_lanes<kLanes>(squares));
    score = masked(head, Pack<1>{{capped<F>(a, score)}}, query, key, exists ? 1 : 0).at[0];
    const float factor = running.raise(score);
    const float weight = running.weigh(score);
    repeat<4 * kPacks>([&](int i) {
      float& sum = sums[i / 4].at[i % 4];
      sum = fmaf(weight, v[i / 4].at[i % 4], sum * factor);
    });
  }

  auto* partials = &shared_memory<Attention::Partial>();
  if (thread_index() % kLanes == 0) {
    partials[group].largest = running.largest;
    partials[group].total = running.total;
  }
  repeat<kPacks>([&](int pack) { store_pack(partials[group].sums + column(pack), sums[pack]); });
  barrier();
  join_partials(head, query, partials, a.kGroups, a.parts > 1 ? a.partials + block_index() : nullptr);
}

}  // namespace unbent::cuda
