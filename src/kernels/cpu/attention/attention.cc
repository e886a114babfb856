#include "kernels/cpu/attention/attention.h"

#include <cmath>

#include "base/check.h"
#include "kernels/cpu/attention/by_rows.h"
#include "kernels/cpu/attention/head.h"
#include "kernels/cpu/move/copy.h"
#include "kernels/cpu/product/formats/choice.h"

namespace unbent::kernels {
namespace {

constexpr std::array<int64_t, kMaxRank + 2> kNoStrides{};

bool goes_by_rows(const Attention& attention, const Caches& caches) {
  // A vector of queries costs about as much as this many taken alone.
  constexpr int64_t kFewQueries = 4;
  const size_t columns = attention.batch.size() + 1;
  return attention.queries <= kFewQueries && !attention.least_norm && attention.q.strides[columns] == 1 &&
         caches.k.strides[columns] == 1 && caches.v.strides[columns] == 1;
}

bool has_no_output(const Attention& attention) {
  return count_of(attention.batch) == 0 || attention.queries == 0 || attention.value_width == 0;
}

/// Keys or values as floats: where they lie, or else in Scratch.
class Widened {
 public:
  Widened(const Attention& attention, DType dtype, const CachedRows& rows, int64_t width, ThreadPool& pool)
      : matrices_{static_cast<const float*>(rows.data), rows.strides} {
    if (dtype == DType::F32) return;
    const size_t rank = attention.batch.size() + 2;
    std::array<int64_t, kMaxRank + 2> shape{};
    std::ranges::copy(attention.batch, shape.begin());
    shape[rank - 2] = attention.keys;
    shape[rank - 1] = width;
    int64_t count = 1;
    for (size_t axis = rank; axis-- > 0; count *= shape[axis]) {
      if (rows.strides[axis] == 0) shape[axis] = std::min<int64_t>(shape[axis], 1);
      strides_[axis] = rows.strides[axis] == 0 ? 0 : count;
    }
    auto* floats = floats_.emplace(count * sizeof(float)).as<float>();
    matrices_ = {floats, strides_.data()};
    const Densified halves({rows.data, dtype, {shape.data(), rank}, {rows.strides, rank}}, pool);
    constexpr int64_t kGrain = 1 << 15;
    pool.for_ranges(count, kGrain, [&](int64_t begin, int64_t end) {
      widen_halves(dtype, halves.as<uint16_t>() + begin, floats + begin, end - begin);
    });
  }

  const Matrices& matrices() const { return matrices_; }

 private:
  std::optional<Scratch> floats_;
  std::array<int64_t, kMaxRank + 2> strides_{};
  Matrices matrices_;
};

}  // namespace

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

int64_t carriable_rows(const Attention& attention, const Caches& caches, int64_t settled) {
  const size_t rank = attention.batch.size();
  if (has_no_output(attention) || !goes_by_rows(attention, caches)) return 0;
  for (const CachedRows& rows : {caches.k, caches.v}) {
    // No two tasks may copy one matrix.
    int64_t matrices = 1;
    for (size_t axis = 0; axis < rank; ++axis)
      matrices *= rows.strides[axis] == 0 ? 1 : attention.batch[axis];
    if (rows.past_strides[rank + 1] != 1 ||
        matrices * sharing_heads(attention, caches) != count_of(attention.batch))
      return 0;
  }
  return std::min(settled, attention.keys) / kBlockKeys * kBlockKeys;
}

void attend(const Attention& given, const Caches& caches, ThreadPool& pool) {
  UNBENT_CHECK(given.batch.size() <= kMaxRank && given.biases.size() <= kMaxScoreBiases);
  if (has_no_output(given)) return;
  Attention attention = given;
  attention.k = attention.v = {nullptr, kNoStrides.data()};
  if (attention.keys == 0) {
    for (int64_t index = 0; index < count_of(attention.batch); ++index) {
      const Head head(attention, index);
      for (int64_t query = 0; query < attention.queries; ++query) {
        std::fill_n(head.out + query * head.out_stride, attention.value_width, 0.0F);
      }
    }
    return;
  }
  if (goes_by_rows(attention, caches)) return attend_by_rows(attention, caches, pool);
  const Widened k(attention, caches.dtype, caches.k, attention.width, pool);
  const Widened v(attention, caches.dtype, caches.v, attention.value_width, pool);
  attention.k = k.matrices();
  attention.v = v.matrices();
  attend_by_panels(attention, pool);
}

void attend(const Attention& attention, ThreadPool& pool) {
  const auto rows = [](const Matrices& all) { return CachedRows{const_cast<float*>(all.data), all.strides}; };
  attend(attention, {DType::F32, rows(attention.k), rows(attention.v)}, pool);
}

}  // namespace unbent::kernels
