#include "kernels/cpu/quantised/byte_rows.h"

namespace unbent::kernels {
namespace {

constexpr uint64_t kSignBits = 0x8080808080808080;

template <size_t kSize>
void copy_ends(const uint8_t* from, int64_t count, uint8_t* to) {
  std::memcpy(to, from, kSize);
  std::memcpy(to + count - kSize, from + count - kSize, kSize);
}

/// The rows of a first layer's window are too short to be worth a call.
inline void copy_bytes(const uint8_t* from, int64_t count, uint8_t* to) {
  if (count >= 8 && count <= 16) return copy_ends<8>(from, count, to);
  if (count > 16 && count <= 32) return copy_ends<16>(from, count, to);
  std::memcpy(to, from, count);
}

/// `to` starts at the first of `outputs`, which lie in one line.
void write_windows(const ByteRows& a, const Line& line, Interval outputs, int64_t depth, RowsOf<uint8_t> to) {
  const Geometry& geometry = *a.windows;
  const WindowAxis x = geometry.x;
  const int64_t channels = a.bytes.stride;
  const bool rows_inside = geometry.z.taps_inside(line.z).size() == geometry.z.size &&
                           geometry.y.taps_inside(line.y).size() == geometry.y.size;
  const Interval whole{x.outputs_inside(0).begin, x.outputs_inside(x.size - 1).end};
  const auto is_whole = [whole](int64_t index) { return index >= whole.begin && index < whole.end; };
  for (int64_t index = outputs.begin; index < outputs.end; ++index) {
    if (!rows_inside || !is_whole(index)) std::memset(to.row(index - outputs.begin), a.zero, depth);
  }
  geometry.for_each_input_row(line, [&](int64_t first_tap, int64_t first_pixel) {
    const RowsOf<const uint8_t> pixels = a.bytes.from(first_pixel, 0);
    uint8_t* window = to.data + first_tap * channels;
    for (int64_t index = outputs.begin; index < outputs.end; ++index, window += to.stride) {
      const Interval taps = is_whole(index) ? Interval{0, x.size} : x.taps_inside(index);
      const int64_t run = x.dilation == 1 ? taps.size() : 1;
      for (int64_t tap = taps.begin; tap < taps.end; tap += run)
        copy_bytes(pixels.row(x.position(index, tap)), run * channels, window + tap * channels);
    }
  });
}

}  // namespace

void write_rows(const ByteRows& a, Interval rows, int64_t depth, RowsOf<uint8_t> to) {
  const std::span words(reinterpret_cast<uint64_t*>(to.data), rows.size() * to.stride / 8);
  for (int64_t row = 1; row <= rows.size(); ++row)
    words[row * to.stride / 8 - 1] = a.is_signed ? kSignBits : 0;
  for (int64_t row = rows.begin; row < rows.end;) {
    if (a.windows == nullptr) {
      std::memcpy(to.row(row - rows.begin), a.bytes.row(row), depth);
      ++row;
      continue;
    }
    const int64_t width = a.windows->x.output;
    const int64_t pixel = a.first_pixel + row;
    const Interval outputs{pixel % width, std::min(width, pixel % width + rows.end - row)};
    write_windows(a, a.windows->line(pixel / width), outputs, depth, to.from(row - rows.begin, 0));
    row += outputs.size();
  }
  if (!a.is_signed) return;
  for (uint64_t& word : words) word ^= kSignBits;
}

int64_t sum_of_bytes(const uint8_t* row, int64_t stride) {
  constexpr uint64_t kEvenBytes = 0x00ff00ff00ff00ff;
  constexpr uint64_t kEachPair = 0x0001000100010001;
  uint64_t sum = 0;
  for (const uint64_t word : std::span(reinterpret_cast<const uint64_t*>(row), stride / 8))
    sum += ((word & kEvenBytes) + ((word >> 8) & kEvenBytes)) * kEachPair >> 48;
  return static_cast<int64_t>(sum);
}

}  // namespace unbent::kernels
