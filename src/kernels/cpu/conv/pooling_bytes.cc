#include <cstring>

#include "base/cancellation.h"
#include "base/memory.h"
#include "kernels/cpu/conv/pooling.h"

namespace unbent::kernels {
namespace {

using Bytes = uint8_t __attribute__((vector_size(16)));

/// Of `count` pixels that are `step` bytes apart in each row. `flip` makes signed bytes sort as unsigned
/// ones.
template <class Chunk>
void pool_chunk(std::span<const uint8_t* const> rows, int64_t offset, int64_t step, int64_t count,
                uint8_t flip, uint8_t* out) {
  Chunk largest{};
  for (const uint8_t* row : rows) {
    for (int64_t i = 0; i < count; ++i) {
      Chunk value;
      std::memcpy(&value, row + offset + i * step, sizeof value);
      value ^= flip;
      largest = value > largest ? value : largest;
    }
  }
  largest ^= flip;
  std::memcpy(out, &largest, sizeof largest);
}

}  // namespace

void pool_largest_bytes(const uint8_t* images, bool is_signed, int64_t channels, const Geometry& geometry,
                        uint8_t* out, ThreadPool& pool) {
  constexpr int64_t kCellsPerTask = 1 << 17;
  constexpr int64_t kChunk = sizeof(Bytes);
  if (channels == 0 || geometry.pixels() == 0) return;
  const WindowAxis& x = geometry.x;
  const uint8_t flip = is_signed ? 0x80 : 0;
  const int64_t grain = kCellsPerTask / channels / x.output / geometry.z.size / geometry.y.size / x.size + 1;
  pool.for_ranges(geometry.lines(), grain, [&](int64_t begin, int64_t end) {
    const Scratch table(most_rows(geometry) * sizeof(uint8_t*));
    WorkMeter meter;
    for (int64_t line = begin; line < end; ++line) {
      const uint8_t** last = table.as<const uint8_t*>();
      geometry.for_each_input_row(
          geometry.line(line), [&](int64_t /*tap*/, int64_t first) { *last++ = images + first * channels; });
      const std::span rows(table.as<const uint8_t*>(), last);
      for (int64_t index = 0; index < x.output; ++index) {
        const Interval taps = x.taps_inside(index);
        const int64_t start = x.position(index, taps.begin) * channels;
        uint8_t* pixel = out + (line * x.output + index) * channels;
        meter.add(std::ssize(rows) * taps.size());
        if (channels < kChunk) {
          for (int64_t c = 0; c < channels; ++c)
            pool_chunk<uint8_t>(rows, start + c, x.dilation * channels, taps.size(), flip, pixel + c);
          continue;
        }
        // A last part of a chunk overlaps the one before it.
        for (int64_t next = 0; next < channels; next += kChunk) {
          const int64_t c = std::min(next, channels - kChunk);
          pool_chunk<Bytes>(rows, start + c, x.dilation * channels, taps.size(), flip, pixel + c);
        }
      }
    }
  });
}

}  // namespace unbent::kernels
