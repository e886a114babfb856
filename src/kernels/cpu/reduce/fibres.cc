#include "kernels/cpu/reduce/fibres.h"

#include "base/cancellation.h"
#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce/fibres.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// So many fibres advance together.
constexpr int64_t kStrip = 512;

template <Combine kCombine, class T, int kLanes>
HWY_INLINE T fold_lanes(const T (&lanes)[kLanes]) {
  if constexpr (kLanes == 1) {
    return lanes[0];
  } else {
    T half[kLanes / 2];
    for (int j = 0; j < kLanes / 2; ++j) half[j] = combine<kCombine, T>(lanes[j], lanes[j + kLanes / 2]);
    return fold_lanes<kCombine>(half);
  }
}

/// For a row that is short enough not to poll.
template <Combine kCombine, class Total, class T>
HWY_INLINE Total fold_run(const T* x, int64_t length) {
  Total total = identity<kCombine, Total>();
  int64_t i = 0;
  if constexpr (std::is_floating_point_v<T>) {
    // The compiler may not reorder these itself.
    constexpr int64_t kLanes = 8;
    Total lanes[4][kLanes];
    for (auto& set : lanes) std::fill_n(set, kLanes, total);
    const auto take = [&](Total(&into)[kLanes], const auto* from) {
      for (int64_t j = 0; j < kLanes; ++j) into[j] = combine<kCombine, Total>(into[j], from[j]);
    };
    for (; i + 4 * kLanes <= length; i += 4 * kLanes) {
#pragma GCC unroll 4
      for (int set = 0; set < 4; ++set) take(lanes[set], x + i + set * kLanes);
    }
    for (; i + kLanes <= length; i += kLanes) take(lanes[0], x + i);
    take(lanes[0], lanes[1]);
    take(lanes[2], lanes[3]);
    take(lanes[0], lanes[2]);
    total = fold_lanes<kCombine>(lanes[0]);
  }
  for (; i < length; ++i) total = combine<kCombine, Total>(total, x[i]);
  return total;
}

/// In order, but for runs whose lanes each come to an ordinary size: those are too short to have left the
/// range of a double on the way.
HWY_INLINE double product_of_row(const float* x, int64_t length) {
  constexpr int64_t kLanes = 32;
  constexpr int64_t kRun = 8 * kLanes;
  double total = 1;
  for_each_polled(0, ceil_div(length, kRun), [&](int64_t run) {
    const float* first = x + run * kRun;
    const int64_t count = std::min(kRun, length - run * kRun);
    double lanes[kLanes];
    int ordinary = 0;
    for (int64_t j = 0; count == kRun && j < kLanes; ++j) {
      double lane = 1;
#pragma GCC unroll 8
      for (int64_t i = 0; i < kRun; i += kLanes) lane *= first[i + j];
      lanes[j] = lane;
      ordinary += (std::abs(lane) > 0x1p-16) & (std::abs(lane) < 0x1p16);
    }
    if (ordinary == kLanes) {
      total *= fold_lanes<Combine::Product>(lanes);
    } else {
      for (int64_t i = 0; i < count; ++i) total *= first[i];
    }
  });
  return total;
}

constexpr int64_t kRun = 1024;

template <Combine kCombine, class Total, class T>
HWY_INLINE void fold_strip(const T* x, const Panel& panel, int64_t count, Total* __restrict totals) {
  const auto [along, across] = panel.in;
  std::fill_n(totals, count, identity<kCombine, Total>());
  // A product of floats keeps its order, so that it does not overflow on the way.
  const bool by_rows = panel.has_rows() && panel.length >= kLongRow &&
                       !(kCombine == Combine::Product && std::is_floating_point_v<T>);
  WorkMeter meter;
  for (int64_t i = 0; by_rows && i < count; ++i) {
    for (int64_t j = 0; j < panel.length; j += kRun) {
      meter.add(std::min(kRun, panel.length - j));
      totals[i] = combine<kCombine, Total>(
          totals[i], fold_run<kCombine, Total>(x + i * across + j, std::min(kRun, panel.length - j)));
    }
  }
  if (by_rows) return;
  if constexpr (kCombine == Combine::Product && std::is_same_v<T, float>) {
    if (count == 1 && panel.has_rows()) return static_cast<void>(totals[0] = product_of_row(x, panel.length));
  }
  if (count == 1) {
    Total total = totals[0];
    for_each_polled(0, panel.length,
                    [&](int64_t j) { total = combine<kCombine, Total>(total, x[j * along]); });
    totals[0] = total;
    return;
  }
  for (int64_t j = 0; j < panel.length; ++j) {
    meter.add(count);
    const T* row = x + j * along;
    if (across == 1) {
      for (int64_t i = 0; i < count; ++i) totals[i] = combine<kCombine, Total>(totals[i], row[i]);
    } else {
      for (int64_t i = 0; i < count; ++i) totals[i] = combine<kCombine, Total>(totals[i], row[i * across]);
    }
  }
}

/// How many fibres to take together: few, if each has lines of the cache to itself.
int64_t strip_of(const Panel& panel) { return std::abs(panel.in.across) < kLongRow ? kStrip : 8; }

template <class Total>
HWY_INLINE void divide(Total* totals, int64_t count, int64_t divisor) {
  // Doubles have a vector instruction, and give the whole quotient of integers that are this small.
  constexpr int64_t kSmall = int64_t{1} << 52;
  int64_t large = 0;
  if constexpr (std::is_integral_v<Total>) {
    for (int64_t i = 0; i < count; ++i) large += (totals[i] >= kSmall) | (totals[i] <= -kSmall);
  }
  for (int64_t i = 0; large > 0 && i < count; ++i) totals[i] = static_cast<Total>(totals[i] / divisor);
  for (int64_t i = 0; large == 0 && i < count; ++i)
    totals[i] = static_cast<Total>(static_cast<double>(totals[i]) / static_cast<double>(divisor));
}

template <Combine kCombine, class T, class Total>
HWY_FLATTEN void reduce_fibres(const Panel& panel, const void* in, void* out, double factor) {
  const int64_t step = panel.out.across;
  for (int64_t first = 0, strip = strip_of(panel); first < panel.width; first += strip) {
    const int64_t count = std::min(strip, panel.width - first);
    Total totals[kStrip];
    fold_strip<kCombine>(static_cast<const T*>(in) + first * panel.in.across, panel, count, totals);
    if constexpr (kCombine == Combine::Sum) {
      if (factor != 1 && (std::is_floating_point_v<T> || panel.length > 0))
        divide(totals, count, panel.length);
    }
    T* to = static_cast<T*>(out) + first * step;
    if (step == 1) {
      for (int64_t i = 0; i < count; ++i) to[i] = static_cast<T>(totals[i]);
    } else {
      for (int64_t i = 0; i < count; ++i) to[i * step] = static_cast<T>(totals[i]);
    }
  }
}

template <class T>
ReducePlan::Kernel reducer_of(Combine combine) {
  using Wide = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;
  if (combine == Combine::Max) return &reduce_fibres<Combine::Max, T, T>;
  if (combine == Combine::Min) return &reduce_fibres<Combine::Min, T, T>;
  return combine == Combine::Product ? &reduce_fibres<Combine::Product, T, Wide>
                                     : &reduce_fibres<Combine::Sum, T, Wide>;
}

/// The least of no bytes is 255, which is no bool.
void reduce_by_and(const Panel& panel, const void* in, void* out, double factor) {
  if (panel.length > 0) return reduce_fibres<Combine::Min, uint8_t, uint8_t>(panel, in, out, factor);
  for (int64_t i = 0; i < panel.width; ++i) static_cast<uint8_t*>(out)[i * panel.out.across] = 1;
}

template <Combine kCombine, class T>
HWY_INLINE bool beats(T value, T best) {
  const bool no_better = kCombine == Combine::Max ? value <= best : value >= best;
  return !(no_better | is_nan(best));
}

/// Finds the run that holds the best, and then the best in it.
template <Combine kCombine, class T>
HWY_INLINE int64_t search_row(const T* x, int64_t length, bool last) {
  constexpr int64_t kSearchRun = 256;
  const int64_t runs = ceil_div(length, kSearchRun);
  T best = identity<kCombine, T>();
  int64_t start = 0;
  WorkMeter meter;
  for (int64_t run = 0; run < runs; ++run) {
    meter.add(kSearchRun);
    const int64_t first = (last ? runs - 1 - run : run) * kSearchRun;
    const T own = fold_run<kCombine, T>(x + first, std::min(kSearchRun, length - first));
    if (run > 0 && !beats<kCombine>(own, best)) continue;
    best = own;
    start = first;
  }
  int64_t index = last ? std::min(start + kSearchRun, length) - 1 : start;
  while (x[index] != best && !is_nan(x[index])) index += last ? -1 : 1;
  return index;
}

template <Combine kCombine, class T>
HWY_INLINE void search_strip(const T* x, const Panel& panel, int64_t count, bool last,
                             int64_t* __restrict places) {
  const auto [along, across] = panel.in;
  const int64_t start = last ? panel.length - 1 : 0;
  T best[kStrip];
  for (int64_t i = 0; i < count; ++i) best[i] = x[start * along + i * across];
  std::fill_n(places, count, start);
  WorkMeter meter;
  for (int64_t step = 1; step < panel.length; ++step) {
    meter.add(count);
    const int64_t j = last ? start - step : step;
    const auto see = [&](int64_t i, T value) {
      const bool better = beats<kCombine>(value, best[i]);
      places[i] = better ? j : places[i];
      best[i] = better ? value : best[i];
    };
    if (across == 1) {
      for (int64_t i = 0; i < count; ++i) see(i, x[j * along + i]);
    } else {
      for (int64_t i = 0; i < count; ++i) see(i, x[j * along + i * across]);
    }
  }
}

template <Combine kCombine, class T>
HWY_FLATTEN void search_fibres(const Panel& panel, const void* in, void* values, int64_t* indices,
                               ArgReducePlan::Choice choice) {
  const bool by_rows = panel.has_rows() && panel.length >= kLongRow;
  for (int64_t first = 0, strip = strip_of(panel); first < panel.width; first += strip) {
    const int64_t count = std::min(strip, panel.width - first);
    const T* x = static_cast<const T*>(in) + first * panel.in.across;
    int64_t places[kStrip];
    if (!by_rows) search_strip<kCombine>(x, panel, count, choice.last, places);
    for (int64_t i = 0; i < count; ++i, x += panel.in.across) {
      const int64_t index = by_rows ? search_row<kCombine>(x, panel.length, choice.last) : places[i];
      static_cast<T*>(values)[(first + i) * panel.out.across] = x[index * panel.in.along];
      indices[(first + i) * panel.out.across] = index;
    }
  }
}

template <class Use>
auto with_ordered_type(DType dtype, Use use) {
  if (dtype == DType::I8) return use(int8_t{});
  return dtype == DType::U8 || dtype == DType::Bool ? use(uint8_t{}) : with_native_type(dtype, use);
}

}  // namespace

ReducePlan::Kernel fibre_reducer(DType dtype, Combine combine) {
  if (dtype == DType::Bool && combine == Combine::Min) return &reduce_by_and;
  return with_ordered_type(dtype, [=]<class T>(T) { return reducer_of<T>(combine); });
}

ArgReducePlan::Kernel fibre_searcher(DType dtype, bool largest) {
  return with_ordered_type(dtype, [=]<class T>(T) {
    return largest ? &search_fibres<Combine::Max, T> : &search_fibres<Combine::Min, T>;
  });
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

ReducePlan::Kernel fibre_reducer(DType dtype, Combine combine) {
  return UNBENT_DISPATCH(fibre_reducer)(dtype, combine);
}

ArgReducePlan::Kernel fibre_searcher(DType dtype, bool largest) {
  return UNBENT_DISPATCH(fibre_searcher)(dtype, largest);
}

}  // namespace unbent::kernels
#endif
