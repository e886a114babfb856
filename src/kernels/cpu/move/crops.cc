#include "kernels/cpu/move/crops.h"

#include <algorithm>

#include "base/cancellation.h"
#include "base/check.h"
#include "base/memory.h"

namespace unbent::kernels {
namespace {

/// The offsets of the pixels on either side of a position along one axis.
struct Neighbours {
  int64_t low = 0;
  int64_t high = 0;
  float fraction = 0;
  bool inside = false;
};

Neighbours neighbours_of(float position, int64_t size, int64_t stride, bool nearest) {
  const bool inside = position >= 0 && position <= static_cast<double>(size - 1);
  if (!inside) return {};
  const auto whole = static_cast<int64_t>(position);
  const float fraction = position - static_cast<float>(whole);
  return {(whole + (nearest && fraction >= 0.5F ? 1 : 0)) * stride, (whole + (fraction > 0 ? 1 : 0)) * stride,
          fraction, true};
}

float between(float low, float high, float fraction) { return low + (high - low) * fraction; }

template <bool kNearest>
void sample_row(const float* plane, Neighbours row, std::span<const Neighbours> columns, float fill,
                float* out) {
  for (const Neighbours& column : columns) {
    const auto along = [&](const float* line) {
      return between(line[column.low], line[column.high], column.fraction);
    };
    *out++ = !row.inside || !column.inside ? fill
             : kNearest                    ? plane[row.low + column.low]
                        : between(along(plane + row.low), along(plane + row.high), row.fraction);
  }
}

}  // namespace

void sample_crops(const Strided& images, const Crops& crops, const Strided& out, ThreadPool& pool) {
  constexpr int64_t kGrain = 1 << 13;
  if (out.count() == 0) return;
  const int64_t channels = out.shape[1];
  const int64_t height = out.shape[2];
  const int64_t width = out.shape[3];
  const auto locate = [&](const float* positions, int axis, std::span<Neighbours> found) {
    for (Neighbours& each : found)
      each = neighbours_of(*positions++, images.shape[axis], images.strides[axis], crops.nearest);
  };
  pool.for_ranges(out.shape[0] * channels, 1 + kGrain / (height * width), [&](int64_t begin, int64_t end) {
    const Scratch memory((height + width) * sizeof(Neighbours));
    const std::span rows(memory.as<Neighbours>(), height);
    const std::span columns(memory.as<Neighbours>() + height, width);
    float* to = out.as<float>() + begin * height * width;
    WorkMeter meter;
    for (int64_t crop = begin / channels; crop * channels < end; ++crop) {
      const int64_t image = crops.batch[crop];
      if (image < 0 || image >= images.shape[0])
        fail("expected a batch index from 0 to {}, found {}", images.shape[0] - 1, image);
      locate(crops.rows + crop * height, 2, rows);
      locate(crops.columns + crop * width, 3, columns);
      const int64_t last = std::min(channels, end - crop * channels);
      for (int64_t channel = std::max<int64_t>(begin - crop * channels, 0); channel < last; ++channel) {
        const float* plane = images.as<float>() + image * images.strides[0] + channel * images.strides[1];
        for (const Neighbours& row : rows) {
          meter.add(width);
          crops.nearest ? sample_row<true>(plane, row, columns, crops.fill, to)
                        : sample_row<false>(plane, row, columns, crops.fill, to);
          to += width;
        }
      }
    }
  });
}

}  // namespace unbent::kernels
