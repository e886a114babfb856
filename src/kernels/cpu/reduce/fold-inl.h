// Sums, maxima and minima of float vectors and rows. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_FOLD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_FOLD_INL_H
#undef UNBENT_FOLD_INL_H
#else
#define UNBENT_FOLD_INL_H
#endif

#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// Max and Min give NaN if either operand is.
template <Combine kCombine>
HWY_INLINE Floats fold(Floats a, Floats b) {
  if constexpr (kCombine == Combine::Sum) {
    return hn::Add(a, b);
  } else {
    // All bits set is a NaN.
    const Floats nan = hn::VecFromMask(FloatTag(), hn::IsNaN(b));
    return hn::Or(kCombine == Combine::Max ? at_least(a, b) : at_most(a, b), nan);
  }
}

template <Combine kCombine>
HWY_INLINE float fold_lanes(Floats v) {
  const FloatTag tag;
  if constexpr (kCombine == Combine::Sum) return sum_of_lanes(v);
  if (!hn::AllFalse(tag, hn::IsNaN(v))) return kNaN;
  return hn::GetLane(kCombine == Combine::Max ? hn::MaxOfLanes(tag, v) : hn::MinOfLanes(tag, v));
}

/// Folds term(x[i]) over a row that is short enough for rounding errors not to add up.
template <Combine kCombine, class TermOf>
HWY_INLINE float fold_run(const float* x, int64_t count, TermOf term) {
  constexpr float kIdentity = identity<kCombine, float>();
  Floats a = splat(kIdentity);
  int64_t i = 0;
  if (count >= 4 * kFloatLanes) {
    Floats b = a;
    Floats c = a;
    Floats d = a;
    // Watching each term for NaN takes more than adding them up. If that gives NaN, the run starts again.
    Floats total = splat(0);
    const auto take = [](Floats& into, Floats v) HWY_ATTR {
      into = kCombine == Combine::Sum   ? into + v
             : kCombine == Combine::Max ? at_least(into, v)
                                        : at_most(into, v);
      return v;
    };
    for (; i + 4 * kFloatLanes <= count; i += 4 * kFloatLanes) {
      const auto at = [&](int vector) HWY_ATTR { return term(load_floats(x + i + vector * kFloatLanes)); };
      total = total + ((take(a, at(0)) + take(b, at(1))) + (take(c, at(2)) + take(d, at(3))));
    }
    a = fold<kCombine>(fold<kCombine>(a, b), fold<kCombine>(c, d));
    if (kCombine != Combine::Sum && !hn::AllFalse(FloatTag(), hn::IsNaN(total))) i = 0;
  }
  for_vectors(count - i, [&](int64_t j, auto part) HWY_ATTR {
    a = fold<kCombine>(a, part.padded(term(part.load(x + i + j)), kIdentity));
  });
  return fold_lanes<kCombine>(a);
}

/// The most floats whose sum is kept in float.
inline constexpr int64_t kRunLength = 256 * kFloatLanes;

/// Folds term(x[i]) over a row of any length.
template <Combine kCombine, class TermOf>
HWY_INLINE float fold_row(const float* x, int64_t count, TermOf term) {
  double total = identity<kCombine, double>();
  for (; count > kRunLength; x += kRunLength, count -= kRunLength) {
    total = combine<kCombine, double>(total, fold_run<kCombine>(x, kRunLength, term));
  }
  return static_cast<float>(combine<kCombine, double>(total, fold_run<kCombine>(x, count, term)));
}

template <Combine kCombine>
HWY_INLINE float fold_row(const float* x, int64_t count) {
  return fold_row<kCombine>(x, count, [](Floats v) HWY_ATTR { return v; });
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
