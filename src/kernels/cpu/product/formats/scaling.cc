#include "kernels/cpu/product/formats/scaling.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/product/resolution.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product/formats/scaling.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/lanes-inl.h"
#include "kernels/cpu/product/tiles/scaled-inl.h"

#if HWY_TARGET <= HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

using ShortTag = hn::Repartition<int16_t, FloatTag>;

/// By Cauchy-Schwarz, a row and a column within these L2 norms cannot overflow an int32 sum.
constexpr float kRowNorm = 32767;
constexpr float kColumnNorm = 65535;
/// Rounding moves an element of this size by 1/256 at most.
constexpr int kWellResolved = 128;
constexpr float kFaintWeight = 32;
/// A row's squares outside these have lost precision, or would give a scale that has.
constexpr float kLeastSquares = 1e-24F;
constexpr float kMostSquares = 1e24F;
/// A column of weights under this has died out, and counts as resolved.
constexpr float kDeadWeight = 0x1p-100F;
constexpr float kHugeWeight = 1e12F;

template <Left kLeft>
constexpr bool kRounds = kLeft != Left::PairedFloats;
template <Left kLeft>
constexpr float kLargestElement = kLeft == Left::Int16 ? 32766 : 16382;
template <Left kLeft>
using NumbersOf = std::conditional_t<kRounds<kLeft>, Int16Numbers, FloatNumbers>;
template <Left kLeft>
using DotOf = std::conditional_t<kRounds<kLeft>, Vpmaddwd, Fma>;

/// What is left of a norm after the errors of summing its squares and of rounding each element.
float headroom(float norm, int64_t depth) {
  return norm * (1 - 0x1p-11F) - std::sqrt(static_cast<float>(depth)) / 2;
}

HWY_INLINE Floats power_of_two_below(Floats x) { return hn::And(x, splat(kInfinity)); }
HWY_INLINE Floats power_of_two_near(Floats x) { return power_of_two_below(x * splat(1.4142135F)); }

/// Adding 1.5 * 2^23 leaves the nearest integer in a float's low bits.
HWY_INLINE Ints rounded(Floats x, Floats factor) { return as_ints(hn::MulAdd(x, factor, splat(0x1.8p23F))); }

HWY_INLINE Words word_of(Floats low, Floats high, Floats factor) {
  return as_words(
      hn::Or(hn::And(rounded(low, factor), splat_int(0xFFFF)), hn::ShiftLeft<16>(rounded(high, factor))));
}

template <Left kLeft>
HWY_INLINE Words negated(Words sum) {
  return kRounds<kLeft> ? as_words(hn::Neg(as_ints(sum))) : hn::Neg(sum);
}

/// Calls visit(first depth, low, high) for each two vectors of the balanced row, padded with zeros.
template <class Visit>
HWY_INLINE void for_each_two(const float* row, int64_t depth, const float* balance, Visit visit) {
  int64_t k = 0;
  for (; k + 2 * kFloatLanes <= depth; k += 2 * kFloatLanes) {
    visit(k, load_floats(row + k) * load_floats(balance + k),
          load_floats(row + k + kFloatLanes) * load_floats(balance + k + kFloatLanes));
  }
  if (k == depth) return;
  const int64_t middle = std::min(k + kFloatLanes, depth);
  visit(k, load_first(row + k, middle - k) * load_floats(balance + k),
        load_first(row + middle, depth - middle) * load_floats(balance + k + kFloatLanes));
}

HWY_INLINE Floats squares_of(const float* row, int64_t depth, const float* balance) {
  // Four sums take turns, to hide the latency of each.
  Floats sums[4] = {splat(0), splat(0), splat(0), splat(0)};
  for_each_two(row, depth, balance, [&](int64_t /*k*/, Floats low, Floats high) HWY_ATTR {
    sums[0] = std::exchange(sums[2], hn::MulAdd(low, low, sums[0]));
    sums[1] = std::exchange(sums[3], hn::MulAdd(high, high, sums[1]));
  });
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/// Returns the number of elements that are not faint.
template <Left kLeft>
HWY_INLINE int64_t write_row(const float* row, int64_t depth, const float* balance, Floats factor,
                             float* to) {
  size_t resolved = 0;
  for_each_two(row, depth, balance, [&](int64_t k, Floats low, Floats high) HWY_ATTR {
    if constexpr (kRounds<kLeft>) {
      const ShortTag tag;
      const auto shorts = hn::ConcatEven(tag, hn::BitCast(tag, rounded(high, factor)),
                                         hn::BitCast(tag, rounded(low, factor)));
      store_floats(hn::BitCast(FloatTag(), shorts), to + k / 2);
      resolved += hn::CountTrue(tag, hn::Gt(hn::Abs(shorts), hn::Set(tag, kWellResolved - 1)));
    } else {
      const auto put = [&](Floats x, int64_t at) HWY_ATTR {
        store_floats(x, to + at);
        resolved += hn::CountTrue(FloatTag(), hn::Ge(hn::Abs(x), splat(faintest_resolved(1))));
      };
      put(low * factor, k);
      if (k + kFloatLanes < depth) put(high * factor, k + kFloatLanes);
    }
  });
  return static_cast<int64_t>(resolved);
}

HWY_INLINE int64_t count_nonzero(const float* row, int64_t depth) {
  size_t count = 0;
  for_vectors(depth, [&](int64_t k, auto part) HWY_ATTR {
    count += hn::CountTrue(FloatTag(), hn::Ne(part.load(row + k), splat(0)));
  });
  return static_cast<int64_t>(count);
}

template <Left kLeft>
HWY_INLINE Words term_of(const float* words, int64_t third) {
  Words sums[2] = {splat(0), splat(0)};
  for_vectors(third, [&](int64_t k, auto part) HWY_ATTR {
    sums[0] = std::exchange(sums[1],
                            DotOf<kLeft>::add(part.load(words + k), part.load(words + third + k), sums[0]));
  });
  return NumbersOf<kLeft>::add_sums(sums[0], sums[1]);
}

/// What each row's unit will stand for, from the squares in each of its lanes. NaN if it is too large.
template <Left kLeft>
HWY_INLINE Floats row_scales(Floats (&squares)[kFloatLanes], float per_norm) {
  Floats largest = splat(0);
  if constexpr (kLeft == Left::PairedInt16) {
    // A lane's squares bound those of its elements, at no cost for each element.
    Floats copy[kFloatLanes];
    std::ranges::copy(squares, copy);
    largest = fold_lanes(copy, [](Floats a, Floats b) HWY_ATTR { return hn::Max(a, b); });
  }
  const Floats total = sums_of_lanes(squares);
  const Floats norm = hn::Sqrt(hn::Max(hn::Max(total, largest * splat(4)), splat(kLeastSquares)));
  return hn::IfThenElse(hn::Le(total, splat(kMostSquares)),
                        kRounds<kLeft> ? norm * splat(per_norm) : power_of_two_near(norm), splat(kNaN));
}

/// Rows go in batches that stay in the first cache, so that sums across lanes serve many at once.
template <Left kLeft>
HWY_FLATTEN int64_t scale_rows_as(const Scaling& scaling, Rows from, int64_t rows, OutputRows to,
                                  int64_t* refused) {
  constexpr int64_t kFloatsInCache = 4096;
  const auto [left, depth, words, balance, fewest_nonzero] = scaling;
  const int64_t batch = std::clamp<int64_t>(kFloatsInCache / depth, 1, kFloatLanes);
  const int64_t filled = kRounds<kLeft> ? ceil_div(depth, 2) : depth;
  const float per_norm = 1 / headroom(kRowNorm, depth);
  int64_t missed = 0;
  for (int64_t first = 0; first < rows; first += batch) {
    const int64_t count = std::min(batch, rows - first);
    Floats sums[kFloatLanes];
    for (int64_t i = 0; i < kFloatLanes; ++i)
      sums[i] = i < count ? squares_of(from.row(first + i), depth, balance) : splat(0);
    HWY_ALIGN float scales[kFloatLanes];
    HWY_ALIGN float factors[kFloatLanes];
    store_floats(row_scales<kLeft>(sums, per_norm), scales);
    store_floats(splat(1) / load_floats(scales), factors);
    for (int64_t i = 0; i < count; ++i) {
      const float* row = from.row(first + i);
      float* out = to.row(first + i);
      const int64_t resolved = write_row<kLeft>(row, depth, balance, splat(factors[i]), out);
      out[filled] = out[filled + 1] = 0;
      out[words] = scales[i];
      if (4 * resolved >= depth && resolved >= fewest_nonzero && !std::isnan(scales[i])) continue;
      const int64_t nonzero = count_nonzero(row, depth);
      // Pairs need not cancel exactly, and a row of zeros must give the bias.
      if (nonzero == 0) out[words] = 0;
      if (4 * resolved < nonzero || (nonzero > 0 && nonzero < fewest_nonzero) || std::isnan(scales[i]))
        refused[missed++] = first + i;
    }
    if constexpr (kLeft != Left::Int16) {
      for (int64_t i = 0; i < count; ++i) sums[i] = term_of<kLeft>(to.row(first + i), words / 3);
      const auto add = [](Words a, Words b) HWY_ATTR { return NumbersOf<kLeft>::add_sums(a, b); };
      store_floats(negated<kLeft>(fold_lanes(sums, add)), factors);
      for (int64_t i = 0; i < count; ++i) std::memcpy(to.row(first + i) + words + 1, factors + i, kWordBytes);
    }
  }
  return missed;
}

/// Calls visit(word, row of the panel).
template <Left kLeft, class Visit>
HWY_INLINE void for_each_word(int64_t words, Visit visit) {
  constexpr int64_t kParts = kLeft == Left::Int16 ? 1 : 3;
  for (int64_t part = 0, word = 0; part < kParts; ++part) {
    for (int64_t row = 2 + part; row < 2 + words; row += kParts) visit(word++, row);
  }
}

HWY_INLINE uint16_t bits_of(hn::Mask<FloatTag> mask) {
  uint16_t bits = 0;
  hn::StoreMaskBits(FloatTag(), mask, reinterpret_cast<uint8_t*>(&bits));
  return bits;
}

/// One vector of a panel's columns.
template <Left kLeft>
class Columns {
 public:
  HWY_INLINE Columns(const Scaling& scaling, Rows from, int64_t first, std::vector<FaintWeight>* faint)
      : scaling_(scaling), from_(from.from(0, first)), first_(first), faint_(faint) {}

  /// Gives a bit for each that is refused.
  HWY_INLINE uint16_t scale(OutputRows to) {
    Floats largest = splat(0);
    for (int64_t k = 0; k < scaling_.depth; ++k) largest = hn::Max(largest, hn::Abs(balanced(k)));
    // Squares of the weights themselves may vanish.
    const Floats unit = power_of_two_below(hn::Max(largest, splat(kDeadWeight)));
    const Floats per_unit = splat(1) / unit;
    Floats squares = splat(0);
    for (int64_t k = 0; k < scaling_.depth; ++k) {
      const Floats x = balanced(k) * per_unit;
      squares = hn::MulAdd(x, x, squares);
    }
    const Floats norm = hn::Sqrt(hn::Max(squares, splat(1))) * unit;
    const Floats scale = kRounds<kLeft> ? hn::Max(norm / splat(headroom(kColumnNorm, scaling_.depth)),
                                                  largest / splat(kLargestElement<kLeft>))
                                        : power_of_two_near(norm);
    // Pairs need not cancel exactly, and a column of zeros must give the bias.
    store_floats(hn::IfThenZeroElse(hn::Eq(largest, splat(0)), scale), to.row(0));
    factor_ = splat(1) / scale;
    for_each_word<kLeft>(scaling_.words, [&](int64_t word, int64_t row)
                                             HWY_ATTR { store_floats(word_at(word), to.row(row)); });
    write_term(to);
    const auto in_range = hn::And(hn::Le(largest, splat(kHugeWeight)), hn::IsFinite(squares));
    return bits_of(
        hn::Or(hn::Not(in_range), hn::And(hn::Lt(votes_, splat(0)), hn::Ge(largest, splat(kDeadWeight)))));
  }

  HWY_INLINE void rescale(OutputRows to) const {
    const Floats scale = load_floats(to.row(0));
    const Floats factor = hn::IfThenZeroElse(hn::Eq(scale, splat(0)), splat(1) / scale);
    const auto at = [&](int64_t k) HWY_ATTR { return k < scaling_.depth ? balanced(k) : splat(0); };
    for_each_word<kLeft>(scaling_.words, [&](int64_t word, int64_t row) HWY_ATTR {
      store_floats(kRounds<kLeft> ? word_of(at(2 * word), at(2 * word + 1), factor) : at(word) * factor,
                   to.row(row));
    });
    write_term(to);
  }

 private:
  HWY_INLINE Floats balanced(int64_t k) const {
    // The inverse of a power of two, with no division.
    const uint32_t inverse = 0x7F000000 - std::bit_cast<uint32_t>(scaling_.balance[k]);
    return load_floats(from_.row(k)) * splat(std::bit_cast<float>(inverse));
  }

  HWY_INLINE void write_term(OutputRows to) const {
    store_floats(kLeft == Left::Int16 ? splat(0) : term({to.row(2), to.stride}), to.row(1));
  }

  HWY_INLINE Words word_at(int64_t word) {
    if constexpr (!kRounds<kLeft>) return scaled(word);
    const Floats low = scaled(2 * word);
    return word_of(low, scaled(2 * word + 1), splat(1));
  }

  HWY_INLINE Floats scaled(int64_t k) {
    if (k >= scaling_.depth) return splat(0);
    const Floats x = balanced(k) * factor_;
    const auto nonzero = hn::Ne(load_floats(from_.row(k)), splat(0));
    const Floats least = splat(kRounds<kLeft> ? kWellResolved : faintest_resolved(1));
    votes_ += hn::IfThenElse(hn::Ge(hn::Abs(x), least), splat(3), hn::IfThenElseZero(nonzero, splat(-1)));
    if (!kRounds<kLeft> || faint_ == nullptr) return x;
    uint16_t lanes = bits_of(hn::And(nonzero, hn::Lt(hn::Abs(x), splat(kFaintWeight))));
    for (; lanes != 0; lanes &= lanes - 1) {
      const int lane = std::countr_zero(lanes);
      faint_->push_back({static_cast<uint16_t>(k), static_cast<uint16_t>(first_ + lane), from_.row(k)[lane]});
    }
    return x;
  }

  /// In runs, so that it rounds less than the sums that it corrects.
  HWY_INLINE Words term(Rows words) const {
    constexpr int64_t kRun = 48;
    Words total = splat(0);
    for (int64_t first = 0; first < scaling_.words; first += kRun) {
      Words sum = splat(0);
      for (int64_t row = first; row < std::min(first + kRun, scaling_.words); row += 3)
        sum = DotOf<kLeft>::add(load_floats(words.row(row)), load_floats(words.row(row + 1)), sum);
      total = NumbersOf<kLeft>::add_sums(total, sum);
    }
    return negated<kLeft>(total);
  }

  Floats factor_ = splat(1);
  /// Three for each element that is not faint, and minus one for each other that is not zero.
  Floats votes_ = splat(0);
  const Scaling& scaling_;
  Rows from_;
  int64_t first_;
  std::vector<FaintWeight>* faint_;
};

template <Left kLeft>
uint64_t scale_panel_as(const Scaling& scaling, Rows from, OutputRows to, std::vector<FaintWeight>* faint) {
  uint64_t refused = 0;
  for (int64_t first = 0; first < to.stride; first += kFloatLanes)
    refused |= uint64_t{Columns<kLeft>(scaling, from, first, faint).scale(to.from(0, first))} << first;
  return refused;
}

template <Left kLeft>
HWY_FLATTEN void rescale_panel_as(const Scaling scaling, Rows from, OutputRows to) {
  for (int64_t first = 0; first < to.stride; first += kFloatLanes)
    Columns<kLeft>(scaling, from, first, nullptr).rescale(to.from(0, first));
}

template <Left kLeft>
HWY_FLATTEN void scale_fractions_as(const Scaling& scaling, Rows from, const float* gains, OutputRows to) {
  constexpr int kParts = is_paired(kLeft) ? 3 : 1;
  const int64_t part_words = scaling.words / kParts;
  const int64_t depth = scaling.depth;
  for (int64_t first = 0; first < to.stride; first += kFloatLanes) {
    const auto balanced = [=](int64_t k)
                              HWY_ATTR { return load_floats(from.row(k) + first) * splat(gains[k]); };
    Floats sums[4] = {splat(0), splat(0), splat(0), splat(0)};
    for (int64_t k = 0; k < depth; k += 4) {
      UNBENT_UNROLLED for (int i = 0; i < 4; ++i) sums[i] =
          hn::MulAdd(balanced(k + i), balanced(k + i), sums[i]);
    }
    const Floats squares = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    const Floats norm = hn::Sqrt(at_least(squares, splat(kLeastSquares)));
    const Floats scale = norm * splat(1 / kLargestElement<kLeft>);
    const Floats factor = splat(1) / scale;
    // Squares that are zero or NaN stay so.
    store_floats(hn::IfThenElse(hn::Gt(squares, splat(0)), scale, squares), to.data + first);
    Words terms[2] = {splat(0), splat(0)};
    for (int64_t turn = 0; turn < part_words; ++turn) {
      Words words[kParts];
      UNBENT_UNROLLED for (int part = 0; part < kParts; ++part) {
        const int64_t k = part * part_words + turn;
        words[part] = word_of(balanced(2 * k), balanced(2 * k + 1), factor);
        store_floats(words[part], to.row(2 + turn * kParts + part) + first);
      }
      if constexpr (kParts > 1)
        terms[0] = std::exchange(terms[1], DotOf<kLeft>::add(words[0], words[1], terms[0]));
    }
    store_floats(negated<kLeft>(NumbersOf<kLeft>::add_sums(terms[0], terms[1])), to.row(1) + first);
  }
}

template <Left kLeft>
void restore_panel_as(const Scaling& scaling, Rows from, std::span<const uint16_t> depths, int64_t count,
                      OutputRows to) {
  const int64_t third = scaling.words / 3;
  for (const int64_t k : depths) {
    const int64_t word = kRounds<kLeft> ? k / 2 : k;
    const int64_t part = word >= 2 * third ? 2 : word >= third ? 1 : 0;
    const float* row = from.row(2 + (is_paired(kLeft) ? 3 * (word - part * third) + part : word));
    for (int64_t first = 0; first < count; first += kFloatLanes) {
      Floats x = load_floats(row + first);
      if (kRounds<kLeft>)
        x = to_floats(hn::ShiftRight<16>(k % 2 == 0 ? hn::ShiftLeft<16>(as_ints(x)) : as_ints(x)));
      store_floats(x * load_floats(from.data + first) * splat(scaling.balance[k]), to.data + first);
    }
    to.data += to.stride;
  }
}

}  // namespace

#define UNBENT_BY_LEFT(function)                                      \
  (scaling.left == Left::PairedFloats  ? function<Left::PairedFloats> \
   : scaling.left == Left::PairedInt16 ? function<Left::PairedInt16>  \
                                       : function<Left::Int16>)

int64_t scale_rows(const Scaling& scaling, Rows from, int64_t rows, OutputRows to, int64_t* refused) {
  return UNBENT_BY_LEFT(scale_rows_as)(scaling, from, rows, to, refused);
}

uint64_t scale_panel(const Scaling& scaling, Rows from, OutputRows to, std::vector<FaintWeight>* faint) {
  return UNBENT_BY_LEFT(scale_panel_as)(scaling, from, to, faint);
}

void rescale_panel(const Scaling& scaling, Rows from, OutputRows to) {
  UNBENT_BY_LEFT(rescale_panel_as)(scaling, from, to);
}

void scale_fractions(const Scaling& scaling, Rows from, const float* gains, OutputRows to) {
  (is_paired(scaling.left) ? scale_fractions_as<Left::PairedInt16>
                           : scale_fractions_as<Left::Int16>)(scaling, from, gains, to);
}

void restore_panel(const Scaling& scaling, Rows from, std::span<const uint16_t> depths, int64_t count,
                   OutputRows to) {
  UNBENT_BY_LEFT(restore_panel_as)(scaling, from, depths, count, to);
}

#undef UNBENT_BY_LEFT

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace unbent::kernels {

int64_t Scaling::scale_rows(Rows from, int64_t rows, OutputRows to, int64_t* refused) const {
  return UNBENT_DISPATCH_AVX(int64_t, scale_rows, *this, from, rows, to, refused);
}

uint64_t Scaling::scale_panel(Rows from, OutputRows to, std::vector<FaintWeight>* faint) const {
  return UNBENT_DISPATCH_AVX(uint64_t, scale_panel, *this, from, to, faint);
}

void Scaling::rescale_panel(Rows from, OutputRows to) const {
  UNBENT_DISPATCH_AVX(void, rescale_panel, *this, from, to);
}

void Scaling::scale_fractions(Rows from, const float* gains, OutputRows to) const {
  UNBENT_DISPATCH_AVX(void, scale_fractions, *this, from, gains, to);
}

void Scaling::restore_panel(Rows from, std::span<const uint16_t> depths, int64_t count, OutputRows to) const {
  UNBENT_DISPATCH_AVX(void, restore_panel, *this, from, depths, count, to);
}

}  // namespace unbent::kernels
#endif
