#include "kernels/cpu/reduce/reduce.h"

#include <bit>

#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/move/copy.h"
#include "kernels/cpu/reduce/fibres.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce/reduce.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/reduce/fold-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

template <Combine kCombine>
void reduce_rows(const Panel& panel, const void* in, void* out, double factor) {
  for (int64_t i = 0; i < panel.width; ++i) {
    const float result =
        fold_row<kCombine>(static_cast<const float*>(in) + i * panel.in.across, panel.length);
    static_cast<float*>(out)[i * panel.out.across] = static_cast<float>(result * factor);
  }
}

constexpr int64_t kStrip = 512;

/// Writes whole vectors of `totals`.
template <Combine kCombine>
void fold_columns(const float* x, int64_t length, int64_t stride, int64_t width, float* totals) {
  constexpr int64_t kLongestRun = 256;
  if (length > kLongestRun) {
    float others[kStrip];
    fold_columns<kCombine>(x, length / 2, stride, width, totals);
    fold_columns<kCombine>(x + length / 2 * stride, length - length / 2, stride, width, others);
    for (int64_t c = 0; c < width; c += kFloatLanes) {
      store_floats(fold<kCombine>(load_floats(totals + c), load_floats(others + c)), totals + c);
    }
    return;
  }
  for (int64_t c = 0; c < width; c += kFloatLanes)
    store_floats(splat(identity<kCombine, float>()), totals + c);
  int64_t row = 0;
  for (; row + 4 <= length; row += 4) {
    const float* top = x + row * stride;
    for_vectors(width, [=](int64_t c, auto part) HWY_ATTR {
      const Floats upper = fold<kCombine>(part.load(top + c), part.load(top + stride + c));
      const Floats lower = fold<kCombine>(part.load(top + 2 * stride + c), part.load(top + 3 * stride + c));
      store_floats(fold<kCombine>(load_floats(totals + c), fold<kCombine>(upper, lower)), totals + c);
    });
  }
  for (; row < length; ++row) {
    for_vectors(width, [=](int64_t c, auto part) HWY_ATTR {
      store_floats(fold<kCombine>(load_floats(totals + c), part.load(x + row * stride + c)), totals + c);
    });
  }
}

template <Combine kCombine>
void reduce_columns(const Panel& panel, const void* in, void* out, double factor) {
  for (int64_t first = 0; first < panel.width; first += kStrip) {
    const int64_t width = std::min(kStrip, panel.width - first);
    float totals[kStrip];
    fold_columns<kCombine>(static_cast<const float*>(in) + first, panel.length, panel.in.along, width,
                           totals);
    // With a float32 reciprocal, the mean of 41 ones would not be 1.
    const Floats count = splat(static_cast<float>(1 / factor));
    transform_floats(totals, static_cast<float*>(out) + first, width,
                     [=](Floats total) HWY_ATTR { return factor == 1 ? total : hn::Div(total, count); });
  }
}

}  // namespace

std::pair<float, float> extremes_of(const float* row, int64_t count) {
  Floats least = splat(kInfinity);
  Floats largest = splat(-kInfinity);
  Floats total = splat(0);
  int64_t i = 0;
  for (; i + 2 * kFloatLanes <= count; i += 2 * kFloatLanes) {
    const Floats a = load_floats(row + i);
    const Floats b = load_floats(row + i + kFloatLanes);
    least = at_most(least, at_most(a, b));
    largest = at_least(largest, at_least(a, b));
    total = total + (a + b);
  }
  // As in `fold_run`.
  if (!hn::AllFalse(FloatTag(), hn::IsNaN(total))) i = 0;
  return {
      combine<Combine::Min>(fold_lanes<Combine::Min>(least), fold_row<Combine::Min>(row + i, count - i)),
      combine<Combine::Max>(fold_lanes<Combine::Max>(largest), fold_row<Combine::Max>(row + i, count - i))};
}

ReducePlan::Kernel float_reducer(Combine combine, bool rows) {
  if (combine == Combine::Max) return rows ? &reduce_rows<Combine::Max> : &reduce_columns<Combine::Max>;
  if (combine == Combine::Min) return rows ? &reduce_rows<Combine::Min> : &reduce_columns<Combine::Min>;
  return rows ? &reduce_rows<Combine::Sum> : &reduce_columns<Combine::Sum>;
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {
namespace {

constexpr int64_t kFewestParts = 4;

/// Into how many parts a tall panel's rows are cut. No result may depend on the number of threads.
int64_t count_parts(const Panel& panel) {
  constexpr int64_t kMostParts = 64;
  // Each part adds a row to write and to read again.
  constexpr int64_t kRowsInPart = 128;
  const int64_t parts = std::min(panel.length / kRowsInPart, panel.length * panel.width * 4 / kTaskBytes);
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp(parts, kFewestParts, kMostParts)));
}

ReducePlan::Kernel pick_kernel(DType dtype, Combine combine, const Panel& panel) {
  const bool has_long_rows = panel.has_rows() && panel.length >= kLongRow;
  // A product of floats takes double, so that it does not overflow on the way.
  if (dtype == DType::F32 && combine != Combine::Product && (has_long_rows || panel.has_columns()))
    return UNBENT_DISPATCH(float_reducer)(combine, has_long_rows);
  return fibre_reducer(dtype, combine);
}

}  // namespace

std::pair<float, float> extremes_of(const float* row, int64_t count) {
  return UNBENT_DISPATCH(extremes_of)(row, count);
}

bool ReducePlan::supports(DType dtype, Combine combine) {
  if (dtype == DType::Bool) return combine == Combine::Max || combine == Combine::Min;
  return is_native(dtype) || dtype == DType::I8 || dtype == DType::U8;
}

void ReducePlan::prepare(Combine combine, const Strided& in, const Strided& out, AxisSet axes) {
  copies_ = !panels_.prepare(in.shape, in.strides, out.strides, axes);
  if (copies_) {
    strides_with_axes_inside(in.shape, axes, copy_strides_);
    panels_.prepare(in.shape, copy_strides_, out.strides, axes);
  }
  // A product of floats keeps its order, so its rows never fill a vector.
  const bool keeps_order = combine == Combine::Product && is_float(in.dtype);
  turned_ = TurnedFibres::of(in, out.strides, axes, true,
                             keeps_order              ? 4 * kLongRow
                             : in.dtype == DType::F32 ? 2 * kLongRow
                                                      : kLongRow - 1);
  kernel_ = pick_kernel(in.dtype, combine, turned_ ? turned_->panel() : panels_.panel());
  const Panel& panel = panels_.panel();
  const bool is_tall = panels_.is_single() && (panel.width == 1 || panel.has_columns()) &&
                       panel.length >= 8 * kFewestParts && panel.length * panel.width * 4 >= 2 * kTaskBytes;
  const bool splits = is_tall && in.dtype == DType::F32 && combine != Combine::Product;
  merge_ = splits ? UNBENT_DISPATCH(float_reducer)(combine, false) : nullptr;
  factor_ = combine == Combine::Mean ? 1.0 / static_cast<double>(panels_.panel().length) : 1.0;
}

/// Each thread then reads whole rows, most likely the ones that it wrote.
void ReducePlan::run_in_parts(const float* in, float* out, ThreadPool& pool) const {
  const Panel& whole = panels_.panel();
  const int64_t stride = round_up(whole.width, 16);
  const int64_t parts = count_parts(whole);
  const Scratch partials(parts * stride * sizeof(float));
  // Wide rows are cut too, so that a few parts are still work for many threads.
  constexpr int64_t kBand = 2048;
  const int64_t bands = ceil_div(whole.width, kBand);
  const auto width_from = [&](int64_t column) { return std::min(whole.width - column, int64_t{kBand}); };
  pool.for_ranges(parts * bands, 1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t i = task / bands;
      const int64_t column = task % bands * kBand;
      const int64_t first = whole.length * i / parts;
      const Panel part{whole.length * (i + 1) / parts - first, width_from(column), whole.in, whole.out};
      kernel_(part, in + first * whole.in.along + column, partials.as<float>() + i * stride + column, 1);
    }
  });
  pool.for_ranges(bands, grain_for(parts * kBand * 4), [&](int64_t begin, int64_t end) {
    for (int64_t column = begin * kBand; column < end * kBand; column += kBand)
      merge_({parts, width_from(column), {stride, 1}, {0, 1}}, partials.as<float>() + column, out + column,
             factor_);
  });
}

void ReducePlan::run(const Strided& in, const Strided& out, ThreadPool& pool) const {
  const int64_t size = in.element_size();
  if (turned_) {
    return turned_->run(
        in.data, std::array{TurnedFibres::Output{out.data, size}}, pool,
        [&](const Panel& panel, const void* x, auto results) { kernel_(panel, x, results[0], factor_); });
  }
  const std::byte* from = in.as();
  std::optional<Scratch> scratch;
  if (copies_) {
    from = scratch.emplace(in.count() * size).as<std::byte>();
    copy(in, {scratch->as<void>(), in.dtype, in.shape, copy_strides_}, pool);
  }
  if (merge_ != nullptr) return run_in_parts(reinterpret_cast<const float*>(from), out.as<float>(), pool);
  panels_.run(size, pool, [&](const Panel& panel, int64_t in_offset, int64_t out_offset) {
    kernel_(panel, from + in_offset * size, out.as() + out_offset * size, factor_);
  });
}

}  // namespace unbent::kernels
#endif
