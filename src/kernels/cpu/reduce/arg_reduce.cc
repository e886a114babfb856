#include "base/cancellation.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/reduce/fibres.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce/arg_reduce.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/reduce/fold-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

using Choice = ArgReducePlan::Choice;

/// The first or last place of `value` in a row that holds it.
int64_t find_in_row(const float* x, int64_t length, float value, bool last) {
  const auto matches = [=](int64_t i) { return x[i] == value || is_nan(x[i]); };
  const auto misses_all = [=](int64_t i) HWY_ATTR {
    const Floats v = load_floats(x + i);
    return hn::AllFalse(FloatTag(), hn::Or(hn::Eq(v, splat(value)), hn::IsNaN(v)));
  };
  if (last) {
    while (length >= kFloatLanes && misses_all(length - kFloatLanes)) length -= kFloatLanes;
    while (!matches(length - 1)) --length;
    return length - 1;
  }
  int64_t i = 0;
  while (i + kFloatLanes <= length && misses_all(i)) i += kFloatLanes;
  while (!matches(i)) ++i;
  return i;
}

void search_rows(const Panel& panel, const void* in, void* values, int64_t* indices, Choice choice) {
  WorkMeter meter;
  for (int64_t i = 0; i < panel.width; ++i) {
    meter.add(panel.length);
    const float* x = static_cast<const float*>(in) + i * panel.in.across;
    const float best =
        choice.largest ? fold_row<Combine::Max>(x, panel.length) : fold_row<Combine::Min>(x, panel.length);
    const int64_t index = find_in_row(x, panel.length, best, choice.last);
    static_cast<float*>(values)[i * panel.out.across] = x[index];
    indices[i * panel.out.across] = index;
  }
}

/// The state of a search down a vector of columns.
template <Combine kCombine>
struct Search {
  HWY_INLINE void see(Floats x, Ints at) {
    const auto no_better = kCombine == Combine::Max ? hn::Le(x, best) : hn::Ge(x, best);
    index = hn::IfThenElse(hn::RebindMask(IntTag(), hn::Or(no_better, hn::IsNaN(best))), index, at);
    best = fold<kCombine>(best, x);
  }

  HWY_INLINE void write(float* values, int64_t* indices) const {
    int32_t lanes[kFloatLanes];
    hn::StoreU(index, IntTag(), lanes);
    store_floats(best, values);
    std::copy_n(lanes, kFloatLanes, indices);
  }

  Floats best;
  Ints index;
};

/// For at least a vector of columns. Three searches run together, to hide each one's latency; at
/// the end of the panel they overlap.
template <Combine kCombine>
void search_columns(const Panel& panel, const void* in, void* values, int64_t* indices, Choice choice) {
  const int64_t start = choice.last ? panel.length - 1 : 0;
  const int direction = choice.last ? -1 : 1;
  const int64_t stride = direction * panel.in.along;
  const int64_t rightmost = panel.width - kFloatLanes;
  for (int64_t column = 0; column < panel.width; column += 3 * kFloatLanes) {
    const int64_t left = std::min(column, rightmost);
    const int64_t middle = std::min(column + kFloatLanes, rightmost);
    const int64_t right = std::min(column + 2 * kFloatLanes, rightmost);
    const float* x = static_cast<const float*>(in) + start * panel.in.along;
    Ints at = hn::Set(IntTag(), static_cast<int32_t>(start));
    Search<kCombine> a{load_floats(x + left), at};
    Search<kCombine> b{load_floats(x + middle), at};
    Search<kCombine> c{load_floats(x + right), at};
    for (int64_t row = 1; row < panel.length; ++row) {
      x += stride;
      at = hn::Add(at, hn::Set(IntTag(), direction));
      a.see(load_floats(x + left), at);
      b.see(load_floats(x + middle), at);
      c.see(load_floats(x + right), at);
    }
    a.write(static_cast<float*>(values) + left, indices + left);
    b.write(static_cast<float*>(values) + middle, indices + middle);
    c.write(static_cast<float*>(values) + right, indices + right);
  }
}

}  // namespace

/// Null if the panel does not suit vectors.
ArgReducePlan::Kernel float_searcher(const Panel& panel, bool largest) {
  if (panel.has_rows()) return panel.length >= kLongRow ? &search_rows : nullptr;
  if (!panel.has_columns() || panel.width < kFloatLanes || panel.length > INT32_MAX) return nullptr;
  return largest ? &search_columns<Combine::Max> : &search_columns<Combine::Min>;
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {
namespace {

ArgReducePlan::Kernel pick_kernel(DType dtype, const Panel& panel, bool largest) {
  const auto kernel = dtype == DType::F32 ? UNBENT_DISPATCH(float_searcher)(panel, largest) : nullptr;
  return kernel != nullptr ? kernel : fibre_searcher(dtype, largest);
}

}  // namespace

void ArgReducePlan::prepare(Choice choice, const Strided& in, Extents out_strides, int axis) {
  UNBENT_CHECK(in.shape[axis] > 0);
  panels_.prepare(in.shape, in.strides, out_strides, 1U << axis);
  turned_ = TurnedFibres::of(in, out_strides, 1U << axis, true, 2 * kLongRow);
  kernel_ = pick_kernel(in.dtype, panels_.panel(), choice.largest);
  choice_ = choice;
  dtype_ = in.dtype;
}

void ArgReducePlan::run(const void* in, void* values, int64_t* indices, ThreadPool& pool) const {
  const auto size = static_cast<int64_t>(size_of(dtype_));
  if (turned_) {
    const std::array<TurnedFibres::Output, 2> outputs{{{values, size}, {indices, sizeof(int64_t)}}};
    return turned_->run(in, outputs, pool, [&](const Panel& panel, const void* x, auto results) {
      pick_kernel(dtype_, panel, choice_.largest)(panel, x, results[0], static_cast<int64_t*>(results[1]),
                                                  choice_);
    });
  }
  panels_.run(2 * size, pool, [&](const Panel& panel, int64_t in_offset, int64_t out_offset) {
    // The last share of a panel may be too short for the kernel of the whole.
    const Kernel kernel =
        panel.width == panels_.panel().width ? kernel_ : pick_kernel(dtype_, panel, choice_.largest);
    kernel(panel, static_cast<const std::byte*>(in) + in_offset * size,
           static_cast<std::byte*>(values) + out_offset * size, indices + out_offset, choice_);
  });
}

}  // namespace unbent::kernels
#endif
