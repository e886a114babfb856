#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/nest.h"

namespace unbent::kernels {

/// `width` fibres of `length` elements: what a kernel that works along an axis takes in one call.
struct Panel {
  struct Strides {
    int64_t along;
    int64_t across;
  };

  int64_t length;
  int64_t width;
  Strides in;
  Strides out;

  /// Whether the elements of each input fibre are contiguous.
  bool has_rows() const { return in.along == 1; }
  /// Whether neighbouring fibres are, in both arrays.
  bool has_columns() const { return in.across == 1 && out.across == 1; }
};

/// A set of axes, one bit for each.
using AxisSet = uint32_t;

constexpr bool contains(AxisSet axes, size_t axis) { return (axes >> axis & 1) != 0; }

/// Writes the strides of a dense array in which `axes` come last.
void strides_with_axes_inside(Extents shape, AxisSet axes, int64_t* strides);

/// An input and an output, cut into panels whose fibres run along some axes.
class Panels {
 public:
  /// False if the axes do not merge into one; a single axis always does. An output that has no
  /// extent along them may have any stride there.
  bool prepare(Extents shape, Extents in_strides, Extents out_strides, AxisSet axes);

  /// All panels are like this one, but for their width.
  const Panel& panel() const { return panel_; }

  bool is_single() const { return outer_.rank() == 0; }

  /// Calls kernel(panel, input offset, output offset). `cost` is the bytes that take as long to
  /// stream as one element takes to process.
  template <class Kernel>
  void run(int64_t cost, ThreadPool& pool, Kernel kernel) const {
    if (outer_.rank() == 0 && panel_.length * panel_.width * cost < 2 * kTaskBytes) {
      if (panel_.width > 0) kernel(panel_, 0, 0);
    } else {
      share(cost, pool, kernel);
    }
  }

 private:
  void share(int64_t cost, ThreadPool& pool, FunctionRef<void(const Panel&, int64_t, int64_t)> kernel) const;

  Panel panel_;
  Nest<2> outer_;
};

}  // namespace unbent::kernels
