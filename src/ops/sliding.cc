#include "ops/sliding.h"

#include <algorithm>

#include "ops/inference.h"

namespace unbent::ops {

std::optional<AxisWindow> Window::along(int axis) const {
  if (axis < 1 || axis > std::ssize(size)) return std::nullopt;
  const int i = axis - 1;
  return AxisWindow{size[i], strides[i], dilations[i], pad_before[i], pad_after[i]};
}

Window Window::with_padding(const Dims& before, const Dims& after) const {
  return {
      size, strides, dilations, {before.begin() + 1, before.end() - 1}, {after.begin() + 1, after.end() - 1}};
}

void check_window(Inference& in, const Window& window, const Fact& x, int64_t lowest_pad) {
  constexpr int64_t kLargest = int64_t{1} << 28;
  const size_t axes = window.size.size();
  expect_numbers(x);
  expect_rank(x, static_cast<int>(axes) + 2, "the input of this window");
  if (window.strides.size() != axes || window.dilations.size() != axes || window.pad_before.size() != axes ||
      window.pad_after.size() != axes) {
    fail("expected strides, dilations and pads for {} axes, found {}", axes, Conv(window, 1).attributes());
  }
  for (size_t axis = 0; axis < axes; ++axis) {
    require_within(in, window.size[axis], 1, kLargest, "a window's size");
    require_within(in, window.strides[axis], 1, kLargest, "a stride");
    require_within(in, window.dilations[axis], 1, kLargest, "a dilation");
    require_within(in, window.pad_before[axis], lowest_pad, kMaxAmount, "a pad");
    require_within(in, window.pad_after[axis], lowest_pad, kMaxAmount, "a pad");
  }
  checked_count(window.size);
}

bool is_pointwise(const Window& window) {
  const auto all_are = [](const auto& sizes, int64_t value) {
    return std::ranges::all_of(sizes, [&](const auto& size) { return size == value; });
  };
  return all_are(window.size, 1) && all_are(window.strides, 1) && all_are(window.pad_before, 0) &&
         all_are(window.pad_after, 0);
}

Slider::Slider(const Evaluation& call, const Window& window, const Shape& image)
    : window_(window), sizes_(image.begin() + 1, image.end() - 1) {
  for (const Dim& pad : window.pad_before) before_.push_back(call.size(pad));
  for (const Dim& pad : window.pad_after) after_.push_back(call.size(pad));
}

int64_t Slider::first_tap(size_t axis, int64_t position, int64_t coordinate) const {
  const int64_t distance = coordinate + before_[axis] - position * window_.strides[axis];
  return std::min(ceil_div(std::max<int64_t>(distance, 0), window_.dilations[axis]), window_.size[axis]);
}

void Slider::for_each_cell(Extents place, FunctionRef<void(int64_t, int64_t)> visit) const {
  const Extents position = place.subspan(1);
  Shape firsts(sizes_.size());
  Shape counts(sizes_.size());
  for (size_t axis = 0; axis < sizes_.size(); ++axis) {
    firsts[axis] = first_tap(axis, position[axis], 0);
    counts[axis] = first_tap(axis, position[axis], sizes_[axis]) - firsts[axis];
  }
  for_each_index(counts, [&](Extents index) {
    int64_t tap = 0;
    int64_t pixel = place[0];
    for (size_t axis = 0; axis < sizes_.size(); ++axis) {
      const int64_t along = firsts[axis] + index[axis];
      tap = tap * window_.size[axis] + along;
      pixel = pixel * sizes_[axis] + position[axis] * window_.strides[axis] - before_[axis] +
              along * window_.dilations[axis];
    }
    visit(tap, pixel);
  });
}

double Slider::padded_cells(Extents place) const {
  double cells = 1;
  for (size_t axis = 0; axis < sizes_.size(); ++axis) {
    cells *= static_cast<double>(first_tap(axis, place[axis + 1], sizes_[axis] + after_[axis]));
  }
  return cells;
}

}  // namespace unbent::ops
