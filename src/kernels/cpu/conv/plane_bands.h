#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/geometry.h"

namespace unbent::kernels {

/// Dense channels-first images.
struct ImagePlanes {
  void* data;
  int64_t channels;
  int64_t element_size;
};

/// Slides a window over dense channels-last images, on the calling thread.
using SlideOver = FunctionRef<void(const void* images, const Geometry& geometry, void* out)>;

/// Has a kernel for channels-last images work on planes, a band at a time, so that both transposes stay in
/// the cache of one core.
void slide_in_bands(const ImagePlanes& in, const Geometry& geometry, const ImagePlanes& out, ThreadPool& pool,
                    SlideOver slide);

}  // namespace unbent::kernels
