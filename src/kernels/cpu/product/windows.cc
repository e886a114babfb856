#include "kernels/cpu/product/windows.h"

namespace unbent::kernels {
namespace {

int64_t span_of(const WindowAxis& x) { return (x.size - 1) * x.dilation + 1; }

/// The bytes of the copy's rows: an odd number of cache lines, which spreads them over the cache's sets.
int64_t stride_for(const WindowAxis& x, int64_t pixels, int64_t pixel_size) {
  const int64_t lines = std::min(pixels, pixels / x.output + 2);
  const int64_t places = (pixels - lines) * x.stride + lines * span_of(x);
  return (ceil_div(places * pixel_size, kAlignment) | 1) * int64_t{kAlignment};
}

}  // namespace

bool Windows::suit(const LeftOperand& a, int64_t depth) {
  // So that offsets fit 32 bits.
  constexpr int64_t kWidestSpan = 256;
  if (a.windows == nullptr || depth == 0) return false;
  const WindowAxis& x = a.windows->x;
  return depth / a.windows->taps() * a.element_size % kWordBytes == 0 && x.stride <= span_of(x) &&
         span_of(x) <= std::min(kWidestSpan, x.size + x.output) && x.stride <= 2 * x.size;
}

int64_t Windows::row_bytes(const LeftOperand& a, int64_t depth) {
  return depth * a.element_size / a.windows->x.size * a.windows->x.stride;
}

Windows::Windows(const LeftOperand& a, Interval rows, int64_t depth)
    : pixel_size_(depth / a.windows->taps() * a.element_size),
      stride_(stride_for(a.windows->x, rows.size(), pixel_size_)),
      words_(depth * a.element_size / kWordBytes),
      corners_(rows.size() * sizeof(std::byte*)),
      offsets_(words_ * sizeof(int32_t)),
      copy_(a.windows->z.size * a.windows->y.size * stride_) {
  const WindowAxis& x = a.windows->x;
  auto* offset = offsets_.as<int32_t>();
  for (int64_t row = 0; row < a.windows->z.size * a.windows->y.size; ++row) {
    for (int64_t tap = 0; tap < x.size; ++tap) {
      const int64_t start = row * stride_ + tap * x.dilation * pixel_size_;
      for (int64_t at = start; at < start + pixel_size_; at += kWordBytes)
        *offset++ = static_cast<int32_t>(at);
    }
  }
  auto* corner = corners_.as<const std::byte*>();
  int64_t line = (a.first_pixel + rows.begin) / x.output;
  int64_t first = (a.first_pixel + rows.begin) % x.output;
  for (int64_t left = rows.size(), place = 0; left > 0; ++line, first = 0) {
    const int64_t count = std::min(left, x.output - first);
    copy_line(a, line, {first, first + count}, place);
    for (int64_t i = 0; i < count; ++i)
      *corner++ = copy_.as<std::byte>() + (place + i * x.stride) * pixel_size_;
    place += (count - 1) * x.stride + span_of(x);
    left -= count;
  }
}

void Windows::copy_line(const LeftOperand& a, int64_t line, Interval outputs, int64_t place) const {
  const Geometry& geometry = *a.windows;
  const WindowAxis& x = geometry.x;
  const int64_t start = x.position(outputs.begin, 0);
  const int64_t width = (outputs.size() - 1) * x.stride + span_of(x);
  const Interval inside = steps_within(start, 1, width, x.input);
  const RowsOf<std::byte> to{copy_.as<std::byte>() + place * pixel_size_, stride_};
  const auto pad = [&](int64_t row, int64_t begin, int64_t end) {
    if (begin < end)
      std::memset(to.row(row) + begin * pixel_size_, a.quantised.zero, (end - begin) * pixel_size_);
  };
  int64_t row = 0;
  geometry.for_each_input_row(geometry.line(line), [&](int64_t tap, int64_t first) {
    for (; row * x.size < tap; ++row) pad(row, 0, width);
    pad(row, 0, inside.begin);
    if (inside.size() > 0) {
      copy_runs(a.bytes.from(first + start + inside.begin, 0), inside.size(), pixel_size_,
                {to.row(row) + inside.begin * pixel_size_, pixel_size_});
    }
    pad(row++, inside.end, width);
  });
  for (; row < geometry.z.size * geometry.y.size; ++row) pad(row, 0, width);
}

void Windows::describe(Strip& strip) const {
  strip.a = {corners_.as<std::byte>(), sizeof(std::byte*)};
  strip.offsets = offsets_.as<int32_t>();
  strip.depth = words_;
}

}  // namespace unbent::kernels
