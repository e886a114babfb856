#include "base/cancellation.h"
#include "kernels/cpu/reduce/reduce.h"

namespace unbent::kernels {
namespace {

/// Fibres advance together, so that each has time for its latency and columns share cache lines.
template <Combine kCombine, class T>
void scan_panel(const Panel& panel, const T* in, T* out, const ScanOptions& options) {
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;
  constexpr int64_t kMostFibres = 64;
  const int64_t together = panel.has_columns() ? kMostFibres : 4;
  for (int64_t first = 0; first < panel.width; first += together) {
    const int64_t count = std::min(together, panel.width - first);
    Total totals[kMostFibres];
    std::fill_n(totals, count, identity<kCombine, Total>());
    for_each_polled(0, panel.length, [&](int64_t step) {
      const int64_t j = options.reverse ? panel.length - 1 - step : step;
      const T* from = in + j * panel.in.along + first * panel.in.across;
      T* to = out + j * panel.out.along + first * panel.out.across;
      for (int64_t i = 0; i < count; ++i) {
        const Total before = totals[i];
        totals[i] = combine<kCombine, Total>(before, from[i * panel.in.across]);
        to[i * panel.out.across] = static_cast<T>(options.exclusive ? before : totals[i]);
      }
    });
  }
}

}  // namespace

void prefix_scan(const ScanOptions& options, const Strided& in, const Strided& out, int axis,
                 ThreadPool& pool) {
  if (in.count() == 0) return;
  Panels panels;
  panels.prepare(in.shape, in.strides, out.strides, 1U << axis);
  panels.run(32, pool, [&](const Panel& panel, int64_t in_offset, int64_t out_offset) {
    with_native_type(in.dtype, [&]<class T>(T) {
      const auto scan = options.combine == Combine::Product ? &scan_panel<Combine::Product, T>
                                                            : &scan_panel<Combine::Sum, T>;
      scan(panel, in.as<T>() + in_offset, out.as<T>() + out_offset, options);
    });
  });
}

}  // namespace unbent::kernels
