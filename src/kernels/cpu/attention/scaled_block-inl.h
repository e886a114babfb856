// Attention's two products in int16. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_ATTENTION_SCALED_BLOCK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_ATTENTION_SCALED_BLOCK_INL_H
#undef UNBENT_ATTENTION_SCALED_BLOCK_INL_H
#else
#define UNBENT_ATTENTION_SCALED_BLOCK_INL_H
#endif

#include <cmath>

#include "kernels/cpu/attention/block-inl.h"
#include "kernels/cpu/product/formats/scaling.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// A block's keys, and the columns of its values, are the rows of the products. A panel's queries and its
/// weights are their columns. Whatever is not resolved is left to the plain products.
class ScaledBlock {
 public:
  /// Rows that must follow a panel's weights, for `mix` to use.
  static constexpr int64_t kSpareKeys = 6;

  ScaledBlock(const Tile& tile, int64_t width, int64_t value_width)
      : tile_(tile),
        value_width_(value_width),
        keys_(tile.left, width),
        values_(tile.left, kBlockKeys),
        ones_(round_up(width, 32) * sizeof(float)),
        key_rows_(kBlockKeys * keys_.row_room()),
        value_rows_(value_width * values_.row_room()),
        spare_(std::max(value_width * kColumnStride, (values_.words + 2) * tile.columns) * sizeof(float)),
        refused_(std::max(kBlockKeys, value_width) * sizeof(int64_t)) {
    std::fill_n(ones_.as<float>(), round_up(width, 32), 1.0F);
    keys_.balance = ones_.as<float>();
  }

  /// What `take_queries` writes for each vector of them.
  static int64_t query_rows(const Tile& tile, int64_t width) { return Scaling(tile.left, width).words + 2; }

  /// From [width, vectors]. Their scores will be multiplied by the factor.
  bool take_queries(const Floats* q, int64_t vectors, float factor, Floats* to) const {
    bool resolved = true;
    for_each_part(vectors, [&](int64_t first, int64_t count) HWY_ATTR {
      Floats* panel = to + first * (keys_.words + 2);
      resolved &= keys_.scale_panel({floats(q + first), vectors * kFloatLanes},
                                    {floats(panel), count * kFloatLanes}, nullptr) == 0;
      for (int64_t i = 0; i < count; ++i) panel[i] *= splat(factor);
    });
    return resolved;
  }

  /// Their rows are contiguous.
  void take(StridedMatrix keys, StridedMatrix values, int64_t count) {
    has_keys_ = keys_.scale_rows({keys.data, keys.row_stride}, count, rows_in(key_rows_, keys_),
                                 refused_.as<int64_t>()) == 0;
    values_ = Scaling(tile_.left, count);
    values_.balance = balance_;
    // Values that are mostly zeros may be made by hand, to pick out weights exactly.
    values_.fewest_nonzero = count / 2;
    has_values_ = balance_values(values, count);
    if (!has_values_) return;
    const OutputRows columns{spare_.as<float>(), kColumnStride};
    for (int64_t key = 0; key < count; key += kFloatLanes) {
      load_columns(values.from(key), count - key, value_width_,
                   [=](int64_t column, Floats x) HWY_ATTR { store_floats(x, columns.row(column) + key); });
    }
    has_values_ = values_.scale_rows({columns.data, columns.stride}, value_width_,
                                     rows_in(value_rows_, values_), refused_.as<int64_t>()) == 0;
  }

  bool has_keys() const { return has_keys_; }
  /// Only for all the keys of the block at once.
  bool has_values(int64_t keys) const { return has_values_ && keys == values_.depth; }

  /// Of `keys` keys from the first on, as [keys, vectors].
  void score(const Floats* queries, int64_t vectors, int64_t first_key, int64_t keys, Floats* scores) const {
    for_each_part(vectors, [&](int64_t first, int64_t count) HWY_ATTR {
      multiply(rows_in(key_rows_, keys_).from(first_key, 0), keys, keys_.words,
               floats(queries + first * (keys_.words + 2)), count,
               {floats(scores + first), vectors * kFloatLanes}, false);
    });
  }

  /// As `multiply_panel`, for the values and these weights.
  void mix(Floats* weights, int64_t vectors, const Floats* kept, Floats* mixed) const {
    std::fill_n(weights + values_.depth * vectors, kSpareKeys * vectors, splat(0));
    for (int64_t i = 0; kept != nullptr && i < vectors; ++i) {
      if (hn::AllTrue(FloatTag(), hn::Eq(kept[i], splat(1)))) continue;
      for (int64_t column = 0; column < value_width_; ++column) mixed[column * vectors + i] *= kept[i];
    }
    for_each_part(vectors, [&](int64_t first, int64_t count) HWY_ATTR {
      values_.scale_fractions({floats(weights + first), vectors * kFloatLanes}, gains_,
                              {spare_.as<float>(), count * kFloatLanes});
      multiply(rows_in(value_rows_, values_), value_width_, values_.words, spare_.as<float>(), count,
               {floats(mixed + first), vectors * kFloatLanes}, kept != nullptr);
    });
  }

 private:
  static constexpr int64_t kColumnStride = kBlockKeys + 16;

  static float* floats(Floats* vectors) { return reinterpret_cast<float*>(vectors); }
  static const float* floats(const Floats* vectors) { return reinterpret_cast<const float*>(vectors); }
  static OutputRows rows_in(const Scratch& memory, const Scaling& scaling) {
    return {memory.as<float>(), scaling.row_room() / kWordBytes};
  }

  /// Calls visit(first vector, count) for each panel of the tile.
  template <class Visit>
  HWY_INLINE void for_each_part(int64_t vectors, Visit visit) const {
    const int64_t most = tile_.columns / kFloatLanes;
    for (int64_t first = 0; first < vectors; first += most) visit(first, std::min(most, vectors - first));
  }

  /// A weight counts by the size of its key's values, so one that meets faint values drowns no others.
  bool balance_values(StridedMatrix values, int64_t count) {
    // Past this, squares of balanced weights could vanish.
    constexpr float kWidestRange = 0x1p20F;
    for (int64_t key = 0; key < count; key += kFloatLanes) {
      const Floats sizes =
          reduce_rows(values.from(key), count - key, value_width_,
                      [](Floats x, int64_t, Floats sum) HWY_ATTR { return sum + hn::Abs(x); });
      store_floats(hn::And(sizes, splat(kInfinity)), gains_ + key);
    }
    const float largest = *std::max_element(gains_, gains_ + count);
    if (!std::isnormal(largest)) return false;
    bool in_range = true;
    for (int64_t key = 0; key < count; ++key) {
      in_range &= gains_[key] == 0 || gains_[key] * kWidestRange >= largest;
      gains_[key] = std::max(gains_[key] / largest, 1 / kWidestRange);
      balance_[key] = 1 / gains_[key];
    }
    std::fill(gains_ + count, std::end(gains_), 0.0F);
    return in_range;
  }

  void multiply(OutputRows a, int64_t rows, int64_t words, const float* panel, int64_t vectors, OutputRows to,
                bool adds) const {
    Strip strip{.a = as_bytes(a),
                .panel = reinterpret_cast<const std::byte*>(panel),
                .depth = words,
                .residual = adds ? Rows{to.data, to.stride} : Rows(),
                .to = to,
                .ahead = reinterpret_cast<uintptr_t>(panel)};
    const TileForm& form = tile_.form_for(vectors * kFloatLanes);
    form.multiply(Heights(rows, form.rows), strip);
  }

  const Tile& tile_;
  int64_t value_width_;
  Scaling keys_;
  Scaling values_;
  bool has_keys_ = false;
  bool has_values_ = false;
  /// For each key. Both are powers of two.
  float gains_[kBlockKeys + kSpareKeys] = {};
  float balance_[kBlockKeys] = {};
  Scratch ones_;
  Scratch key_rows_;
  Scratch value_rows_;
  /// The values transposed, and later a panel of weights.
  Scratch spare_;
  Scratch refused_;
};

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
