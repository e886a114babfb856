#include "backends/cpu/bands.h"

#include <cstring>

#include "base/cancellation.h"
#include "base/memory.h"

namespace unbent::cpu {
namespace {

int64_t reach_of(const kernels::WindowAxis& axis, int64_t outputs) {
  return (outputs - 1) * axis.stride + (axis.size - 1) * axis.dilation + 1;
}

}  // namespace

Bands::Bands(const SlabbedImages& images, int64_t threads, const Core& core) : images_(images) {
  const kernels::WindowAxis& axis = images.slabs;
  const int64_t slab_bytes = images.slab_pixels * images.pixel_bytes;
  // Neighbouring tasks both make the slabs that their windows share, which must be a small part.
  const int64_t overlap = std::max<int64_t>(reach_of(axis, 1) - axis.stride, 1);
  const int64_t most_tasks =
      std::min(images.images * axis.input / (8 * overlap), images.images * axis.output);
  if (most_tasks < threads || images.images * axis.input * slab_bytes <= threads * core.level2_bytes / 2)
    return;
  height_ = std::max(core.level2_bytes / 4 / slab_bytes / axis.stride, overlap);
  tasks_ = threads == 1 ? 1 : threads * std::clamp<int64_t>(most_tasks / threads / 4, 1, 4);
}

void Bands::run(int64_t task, Visit make, Visit read) const {
  const kernels::WindowAxis& axis = images_.slabs;
  const int64_t slab_bytes = images_.slab_pixels * images_.pixel_bytes;
  const int64_t all = images_.images * axis.output;
  const Scratch band(std::min(reach_of(axis, height_), axis.input) * slab_bytes);
  kernels::Interval held;
  for (int64_t first = all * task / tasks_, last = all * (task + 1) / tasks_, count = 0; first < last;
       first += count) {
    poll_cancellation();
    const int64_t top = first / axis.output * axis.input;
    count = std::min({height_, last - first, axis.output - first % axis.output});
    const int64_t start = axis.position(first % axis.output, 0);
    const kernels::Interval needed{top + std::clamp<int64_t>(start, 0, axis.input),
                                   top + std::clamp<int64_t>(start + reach_of(axis, count), 0, axis.input)};
    const int64_t kept = std::max<int64_t>(held.end - needed.begin, 0);
    if (kept > 0)
      std::memmove(band.as<std::byte>(), band.as<std::byte>() + (needed.begin - held.begin) * slab_bytes,
                   kept * slab_bytes);
    held = needed;
    const uintptr_t origin = reinterpret_cast<uintptr_t>(band.as<std::byte>()) - needed.begin * slab_bytes;
    make({(needed.begin + kept) * images_.slab_pixels, needed.end * images_.slab_pixels}, origin);
    read({first, first + count}, origin);
  }
}

}  // namespace unbent::cpu
