#include <utility>

#include "base/cancellation.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/reduce/reduce.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce/prefix_scan.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

template <class T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;

/// With the totals in registers. Several fibres give each time for its latency.
template <Combine kCombine, int kFibres, class T>
HWY_INLINE void scan_fibres(const Panel panel, const T* in, T* out) {
  Total<T> totals[kFibres];
  for (Total<T>& total : totals) total = identity<kCombine, Total<T>>();
  for_each_polled(0, panel.length, [&](int64_t j) {
#pragma GCC unroll 4
    for (int i = 0; i < kFibres; ++i) {
      totals[i] = combine<kCombine, Total<T>>(totals[i], in[j * panel.in.along + i * panel.in.across]);
      out[j * panel.out.along + i * panel.out.across] = static_cast<T>(totals[i]);
    }
  });
}

template <Combine kCombine, class T>
HWY_INLINE void scan_columns(const Panel panel, const T* in, T* out) {
  constexpr int64_t kStrip = 2048;
  WorkMeter meter;
  for (int64_t first = 0; first < panel.width; first += kStrip) {
    const int64_t count = std::min(kStrip, panel.width - first);
    Total<T> totals[kStrip];
    std::fill_n(totals, count, identity<kCombine, Total<T>>());
    for (int64_t j = 0; j < panel.length; ++j) {
      meter.add(count);
      const T* from = in + j * panel.in.along + first;
      T* to = out + j * panel.out.along + first;
#pragma GCC ivdep
      for (int64_t i = 0; i < count; ++i)
        to[i] = static_cast<T>(totals[i] = combine<kCombine, Total<T>>(totals[i], from[i]));
    }
  }
}

template <Combine kCombine, class T>
HWY_FLATTEN void scan_panel_of(Panel panel, const T* in, T* out, const ScanOptions& options) {
  if (options.reverse) {
    in += (panel.length - 1) * std::exchange(panel.in.along, -panel.in.along);
    out += (panel.length - 1) * std::exchange(panel.out.along, -panel.out.along);
  }
  if (options.exclusive) {
    for (int64_t i = 0; i < panel.width; ++i) out[i * panel.out.across] = identity<kCombine, T>();
    if (--panel.length == 0) return;
    out += panel.out.along;
  }
  constexpr int kTogether = 4;
  if (panel.has_columns() && panel.width > 2 * kTogether) return scan_columns<kCombine>(panel, in, out);
  int64_t i = 0;
  for (; i + kTogether <= panel.width; i += kTogether)
    scan_fibres<kCombine, kTogether>(panel, in + i * panel.in.across, out + i * panel.out.across);
  for (; i < panel.width; ++i)
    scan_fibres<kCombine, 1>(panel, in + i * panel.in.across, out + i * panel.out.across);
}

}  // namespace

void scan_panel(const Panel& panel, DType dtype, const void* in, void* out, const ScanOptions& options) {
  with_native_type(dtype, [&]<class T>(T) {
    const auto scan = options.combine == Combine::Product ? &scan_panel_of<Combine::Product, T>
                                                          : &scan_panel_of<Combine::Sum, T>;
    scan(panel, static_cast<const T*>(in), static_cast<T*>(out), options);
  });
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void prefix_scan(const ScanOptions& options, const Strided& in, const Strided& out, int axis,
                 ThreadPool& pool) {
  if (in.count() == 0) return;
  const int64_t size = in.element_size();
  Panels panels;
  panels.prepare(in.shape, in.strides, out.strides, 1U << axis);
  // Threads that write parts of the same short rows take lines of the cache from each other.
  constexpr int64_t kShortRowBytes = 8192;
  const bool is_narrow =
      panels.is_single() && panels.panel().has_columns() && panels.panel().width * size < kShortRowBytes;
  panels.run(2 * size, is_narrow ? ThreadPool::serial() : pool,
             [&](const Panel& panel, int64_t in_offset, int64_t out_offset) {
               UNBENT_DISPATCH(scan_panel)(panel, in.dtype, in.as() + in_offset * size,
                                           out.as() + out_offset * size, options);
             });
}

}  // namespace unbent::kernels
#endif
