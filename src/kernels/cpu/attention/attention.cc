#include "kernels/cpu/attention/attention.h"

#include <cmath>

#include "base/check.h"
#include "kernels/cpu/attention/head.h"
#include "kernels/cpu/product/formats/choice.h"

namespace unbent::kernels {

Head::Head(const Attention& attention, int64_t flat_index) {
  const size_t rank = attention.batch.size();
  std::array<int64_t, kMaxRank> index;
  for (size_t axis = rank; axis-- > 0;) {
    index[axis] = flat_index % attention.batch[axis];
    flat_index /= attention.batch[axis];
  }
  const auto offset = [&](const int64_t* strides) {
    int64_t sum = 0;
    for (size_t axis = 0; axis < rank; ++axis) sum += index[axis] * strides[axis];
    return sum;
  };
  const auto matrix = [&](const Matrices& all) {
    return StridedMatrix{all.data + offset(all.strides), all.strides[rank], all.strides[rank + 1]};
  };
  q = matrix(attention.q);
  k = matrix(attention.k);
  v = matrix(attention.v);
  for (size_t i = 0; i < attention.biases.size(); ++i) biases[i] = matrix(attention.biases[i].values);
  out = attention.out + offset(attention.out_strides);
  out_stride = attention.out_strides[rank];
  query_scale = *matrix(attention.scale).data;
  int exponent = 0;
  const float rest = std::frexp(query_scale, &exponent);
  if (attention.least_norm || !std::isnormal(query_scale) || std::abs(rest) == 0.5F) return;
  score_scale = rest;
  query_scale /= rest;
}

const Tile* half_precision_tile(const Attention& attention) {
  // Both operands of each product must be prepared, so it takes many queries and keys to gain. Pairs of
  // floats measured no faster than plain products even then.
  constexpr int64_t kFewest = 192;
  constexpr int64_t kNarrowest = 32;
  if (std::min(attention.queries, attention.keys) < kFewest ||
      std::min(attention.width, attention.value_width) < kNarrowest)
    return nullptr;
  const Tile& tile = fastest_tile({attention.width, attention.queries}, true);
  return is_int16(tile.left) ? &tile : nullptr;
}

void attend(const Attention& attention, ThreadPool& pool) {
  const size_t rank = attention.batch.size();
  UNBENT_CHECK(rank <= kMaxRank && attention.biases.size() <= kMaxScoreBiases);
  const int64_t heads = count_of(attention.batch);
  if (heads == 0 || attention.queries == 0 || attention.value_width == 0) return;
  if (attention.keys == 0) {
    for (int64_t index = 0; index < heads; ++index) {
      const Head head(attention, index);
      for (int64_t query = 0; query < attention.queries; ++query) {
        std::fill_n(head.out + query * head.out_stride, attention.value_width, 0.0F);
      }
    }
    return;
  }
  // A vector of queries costs about as much as this many taken alone.
  constexpr int64_t kFewQueries = 4;
  const bool contiguous = attention.q.strides[rank + 1] == 1 && attention.k.strides[rank + 1] == 1 &&
                          attention.v.strides[rank + 1] == 1;
  if (attention.queries <= kFewQueries && contiguous && !attention.least_norm) {
    attend_by_rows(attention, pool);
  } else {
    attend_by_panels(attention, pool);
  }
}

}  // namespace unbent::kernels
