#include "kernels/cpu/reduce/panels.h"

#include "kernels/cpu/long_ranges.h"

namespace unbent::kernels {

void strides_with_axes_inside(Extents shape, AxisSet axes, int64_t* strides) {
  int64_t stride = 1;
  for (const bool inside : {true, false}) {
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (contains(axes, axis) != inside) continue;
      strides[axis] = stride;
      stride *= shape[axis];
    }
  }
}

bool Panels::prepare(Extents shape, Extents in_strides, Extents out_strides, AxisSet axes) {
  Nest<1> fibre;
  int64_t out_along = 0;
  outer_.clear();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (contains(axes, axis)) {
      fibre.push(shape[axis], {in_strides[axis]});
      out_along = out_strides[axis];
    } else {
      outer_.push(shape[axis], {in_strides[axis], out_strides[axis]});
    }
  }
  fibre.follow(0);
  outer_.follow(0);
  const int64_t length = fibre.count();
  const auto along = fibre.pop();
  const auto across = outer_.pop();
  panel_ = {length, across.size, {along.strides[0], across.strides[0]}, {out_along, across.strides[1]}};
  return fibre.rank() == 0 || length == 0;
}

void Panels::share(int64_t cost, ThreadPool& pool,
                   FunctionRef<void(const Panel&, int64_t, int64_t)> kernel) const {
  // Threads share columns by whole cache lines, and stream their part of a row faster the longer it is.
  constexpr int64_t kLine = 32;
  constexpr int64_t kLongPart = 512;
  const int64_t even = ceil_div(panel_.width, ceil_div(pool.size(), std::max<int64_t>(outer_.count(), 1)));
  const int64_t longest =
      std::min(kLongPart, (int64_t{4} << 20) / (std::max<int64_t>(panel_.length, 1) * cost));
  const int64_t unit = panel_.has_columns() ? std::max(kLine, round_up(std::min(even, longest), kLine)) : 1;
  const int64_t units = ceil_div(panel_.width, unit);
  const int64_t count = outer_.count() * units;
  const int64_t bytes =
      std::max<int64_t>(panel_.length, 1) * std::clamp<int64_t>(panel_.width, 1, unit) * cost;
  pool.for_ranges(count, grain_for_long_ranges(grain_for(bytes), count, bytes, pool),
                  [&](int64_t begin, int64_t end) {
                    outer_.visit_runs(begin, end, units, [&](auto offsets, int64_t first, int64_t run) {
                      Panel part = panel_;
                      part.width = std::min(run * unit, panel_.width - first * unit);
                      kernel(part, offsets[0] + first * unit * part.in.across,
                             offsets[1] + first * unit * part.out.across);
                    });
                  });
}

}  // namespace unbent::kernels
