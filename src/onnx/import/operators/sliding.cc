#include "onnx/import/operators/sliding.h"

namespace unbent::onnx {
namespace {

void expect_extents(std::string_view what, const Shape& values, int64_t least) {
  for (const int64_t value : values) {
    if (value < least || value > kMaxExtent)
      fail("{} must be from {} to {}, but has {}", what, least, kMaxExtent, value);
  }
}

Shape list_of(const Context& c, std::string_view name, size_t count, int64_t least) {
  Shape values = c.integers(name);
  if (values.empty()) values.assign(count, least);
  expect_count(name, values.size(), count);
  expect_extents(name, values, least);
  return values;
}

}  // namespace

Dims spatial_sizes(const Value* x) {
  if (x->rank() < 3) fail("expected a batch, channels and spatial axes, but found {}", to_string(x->fact));
  return dims_between(x, 2, x->rank());
}

Shape kernel_size(const Context& c, const Value* weights) {
  Shape size;
  for (const Dim& extent : spatial_sizes(weights)) size.push_back(c.concrete(extent));
  if (!c.integers("kernel_shape").empty() && c.integers("kernel_shape") != size) {
    fail("attribute kernel_shape disagrees with the weights, which are {}", to_string(weights->fact));
  }
  return size;
}

ops::Window explicit_window(const Context& c, Shape size) {
  expect_extents("the kernel's shape", size, 1);
  const size_t rank = size.size();
  const Shape pads = list_of(c, "pads", 2 * rank, 0);
  const auto middle = pads.begin() + static_cast<ptrdiff_t>(rank);
  return {std::move(size), list_of(c, "strides", rank, 1), list_of(c, "dilations", rank, 1),
          Dims(pads.begin(), middle), Dims(middle, pads.end())};
}

ops::Window read_window(const Context& c, Shape size, const Dims& spatial) {
  expect_count("the kernel's shape", size.size(), spatial.size());
  ops::Window window = explicit_window(c, std::move(size));
  const std::string_view mode = choice(c, "auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
  if (mode == "NOTSET" || mode.empty()) return window;
  for (size_t i = 0; i < spatial.size(); ++i) {
    const Dim total =
        mode == "VALID" ? 0 : max(reach(window, i) - 1 - mod(spatial[i] - 1, window.strides[i]), 0);
    window.pad_before[i] = floor_div(mode == "SAME_LOWER" ? total + 1 : total, 2);
    window.pad_after[i] = total - window.pad_before[i];
  }
  return window;
}

int64_t reach(const ops::Window& window, size_t axis) {
  return (window.size[axis] - 1) * window.dilations[axis] + 1;
}

Dims window_positions(const ops::Window& window, const Dims& spatial) {
  Dims positions;
  for (size_t i = 0; i < spatial.size(); ++i) {
    const Dim slack = spatial[i] + window.pad_before[i] + window.pad_after[i] - reach(window, i);
    positions.push_back(floor_div(slack, window.strides[i]) + 1);
  }
  return positions;
}

}  // namespace unbent::onnx
