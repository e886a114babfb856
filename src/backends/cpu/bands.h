#pragma once

#include "backends/cpu/row_tiles.h"
#include "base/function_ref.h"
#include "kernels/cpu/geometry.h"

namespace unbent::cpu {

/// Images that are made only for a window to slide over. A *slab* is the pixels at one place on the outermost
/// axis: a line, in two dimensions.
struct SlabbedImages {
  int64_t images;
  kernels::WindowAxis slabs;
  int64_t slab_pixels;
  int64_t pixel_bytes;
};

/// Cuts them so that each thread holds a few slabs at a time, in its own cache.
class Bands {
 public:
  /// Gets some pixels or output slabs, counted through all the images, and the address that the first pixel
  /// of all would have. Only what the band holds lies there.
  using Visit = FunctionRef<void(kernels::Interval, uintptr_t)>;

  Bands(const SlabbedImages& images, int64_t threads, const Core& core);

  /// 0 if it is quicker to make the images whole.
  int64_t tasks() const { return tasks_; }
  /// Has each input pixel of the task's windows made once, and its output slabs computed as soon as they can
  /// be.
  void run(int64_t task, Visit make, Visit read) const;

 private:
  SlabbedImages images_;
  /// Output slabs in a band.
  int64_t height_ = 1;
  int64_t tasks_ = 0;
};

}  // namespace unbent::cpu
