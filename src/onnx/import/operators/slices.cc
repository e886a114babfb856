#include <algorithm>

#include "onnx/import/importer.h"
#include "onnx/import/operators/reading.h"

// Operators that cut, join and pad along axes.

namespace unbent::onnx {
namespace {

/// Exporters write the ends of int32 or int64 for "no limit", which they are for all but the longest axes.
bool is_past(const Context& c, const Dim& size, int64_t distance) {
  constexpr int64_t kPastAnySize = int64_t{1} << 57;
  if (size.is_constant() || distance < INT32_MAX) return false;
  return distance >= kPastAnySize || c.presume(less(size, distance));
}

Dim from_front(const Context& c, const Dim& position, const Dim& size) {
  if (is_past(c, size, position.bounds().low)) return size;
  if (is_past(c, size, -std::max(position.bounds().high, -INT64_MAX))) return -1;
  return c.presume(less_equal(0, position)) ? position : select(less(position, 0), position + size, position);
}

/// Whether a position is unlikely to be a spelling of "no limit".
bool is_modest(const Dim& position) {
  constexpr int64_t kLargest = 4096;
  return !position.is_constant() || (position.value() >= -kLargest && position.value() <= kLargest);
}

struct Cut {
  Dim start;
  Dim count;
};

/// A loop over `range(size)` never passes the end, though its counter has no bound that says so.
bool ends_within(const Context& c, const Dim& end, const Dim& size) {
  const auto leaves_room = [&](const Dim& left) { return less_equal(0, size - end - left) == 1; };
  return (end.bounds().low >= 0 && std::ranges::any_of(c.importer().iterations_left, leaves_room)) ||
         c.presume(less_equal(end, size));
}

/// Passes fuse only on provably equal sizes, so this clamps as little as it can: table[:length] has
/// `length` elements under a guard, and x[1:] as many as x[:-1] in any case.
Cut forward_cut(const Context& c, const Dim& size, const Dim& from, const Dim& to, const Dim& step) {
  Dim start = from_front(c, from, size);
  Dim end = from_front(c, to, size);
  start = is_modest(from) && c.presume(less_equal(0, start)) ? start : max(start, 0);
  end = is_modest(to) && ends_within(c, end, size) ? end : min(end, size);
  if (c.presume(less_equal(start, end))) return {start, ceil_div(end - start, step)};
  const bool may_overflow = !from.is_constant() || !to.is_constant() || size.is_constant();
  const Dim length = max((may_overflow ? max(end, 0) : end) - start, 0);
  return {may_overflow ? min(start, size) : start, ceil_div(length, step)};
}

Cut backward_cut(const Context& c, const Dim& size, const Dim& from, const Dim& to, const Dim& step) {
  const Dim start = from == -1 ? size - 1 : min(max(from_front(c, from, size), 0), size - 1);
  const Dim end = min(max(from_front(c, to, size), -1), size - 1);
  return {start, max(ceil_div(end - start, step), 0)};
}

Expr slice_axis(const Context& c, const Expr& x, int axis, const Dim& from, const Dim& to, const Dim& step) {
  c.b.require(negate(equal(step, 0)), "the step of a slice must not be 0");
  const Dim back = less(step, 0);
  const Cut forward = back == 1 ? Cut() : forward_cut(c, x->dim(axis), from, to, step);
  const Cut backward = back == 0 ? Cut() : backward_cut(c, x->dim(axis), from, to, step);
  return x.slice(axis, select(back, backward.start, forward.start),
                 select(back, backward.count, forward.count), step);
}

void slice(Context& c) {
  Expr x = input(c, 0);
  const Dims starts = sizes_of(c, "starts", 1);
  const Dims ends = sizes_of(c, "ends", 2);
  const Dims steps = c.has_input(4) ? sizes_input(c, 4, starts.size()) : Dims(starts.size(), 1);
  std::vector<int> axes = axes_of(c, 3, x->rank());
  if (axes.empty()) axes = axes_between(0, static_cast<int>(starts.size()));
  expect_count("ends", ends.size(), starts.size());
  expect_count("axes", axes.size(), starts.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    x = slice_axis(c, x, ops::normal_axis(axes[i], x->rank()), starts[i], ends[i], steps[i]);
  }
  c.set_output(x);
}

/// Equal parts, of which the last ones are cut short if need be.
Dims even_parts(const Dim& size, int64_t count) {
  const Dim part = ceil_div(size, count);
  Dims parts;
  for (int64_t i = 0; i < count; ++i) parts.push_back(min(part, max(size - part * i, 0)));
  return parts;
}

void split(Context& c) {
  const Expr x = input(c, 0);
  const int axis = axis_of(c, x->rank(), 0);
  const auto count = static_cast<int64_t>(c.output_count());
  Dims parts = sizes_of(c, "split", 1);
  if (parts.empty() && c.has("num_outputs")) {
    expect_count("the list of outputs", c.output_count(), positive(c, "num_outputs"));
    parts = even_parts(x->dim(axis), count);
  } else {
    if (parts.empty()) parts.assign(count, floor_div(x->dim(axis), count));
    expect_count("split", parts.size(), c.output_count());
    const Dim total = sum(parts);
    c.b.require(equal(total, x->dim(axis)), "the parts add up to {}, but the axis has size {}",
                {total, x->dim(axis)});
  }
  Dim start;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (c.wants(i)) c.set_output(i, x.slice(axis, start, parts[i]));
    start = start + parts[i];
  }
}

void concat(Context& c) {
  c.set_output(ops::concat(c.b, c.inputs(), ops::normal_axis(c.integer("axis"), c.input(0)->rank())));
}

/// Removes the negative amounts.
Expr cropped(const Expr& x, int axis, const Dim& before, const Dim& after) {
  return x.slice(axis, -min(before, 0), x->dim(axis) + min(before, 0) + min(after, 0));
}

Expr pad_with_value(const Expr& x, const Dims& before, const Dims& after, Value* fill) {
  Dims added_before;
  Dims added_after;
  for (int axis = 0; axis < x->rank(); ++axis) {
    added_before.push_back(max(before[axis], 0));
    added_after.push_back(max(after[axis], 0));
  }
  Expr y = x.with(ops::pad(x.builder(), x, std::move(added_before), std::move(added_after), fill));
  for (int axis = 0; axis < x->rank(); ++axis) {
    y = y.slice(axis, -min(before[axis], 0), x->dim(axis) + before[axis] + after[axis]);
  }
  return y;
}

/// `count` elements from `start` on, where the axis continues past both its ends as `mode` says.
Expr border(const Context& c, const Expr& x, int axis, const Dim& start, const Dim& count,
            std::string_view mode) {
  const Dim& size = x->dim(axis);
  // Views show which elements are read, so a stream can tell that they are near its ends.
  const bool leads = start == -count;
  if (count == 0) return x.slice(axis, 0, 0);
  if (mode == "reflect" && c.presume(less(count, size)))
    return x.slice(axis, leads ? count : size - 2, count, -1);
  if (mode == "wrap" && c.presume(less_equal(count, size)))
    return x.slice(axis, leads ? size - count : 0, count);
  if (mode == "edge" && c.presume(less(0, size))) {
    Dims shape = x->shape();
    shape[axis] = count;
    return x.slice(axis, leads ? 0 : size - 1, 1).expand(std::move(shape));
  }
  const Expr position = counting(x.builder(), count) + start;
  if (mode == "edge") return x.gather(clamp(position, 0, size - 1), axis);
  if (mode == "wrap") return x.gather(position % size, axis);
  const Dim period = max((size - 1) * 2, 1);
  return x.gather(minimum(position % period, period - position % period), axis);
}

Expr pad_with_borders(const Context& c, Expr x, const Dims& before, const Dims& after,
                      std::string_view mode) {
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    x = cropped(x, axis, before[axis], after[axis]);
    const Dim lead = max(before[axis], 0);
    const Values parts = {border(c, x, axis, -lead, lead, mode), x,
                          border(c, x, axis, x->dim(axis), max(after[axis], 0), mode)};
    x = x.with(ops::concat(x.builder(), parts, axis));
  }
  return x;
}

void pad(Context& c) {
  const Expr x = input(c, 0);
  const Dims amounts = sizes_of(c, "pads", 1);
  const std::vector<int> axes = c.has_input(3) ? axes_of(c, 3, x->rank()) : axes_between(0, x->rank());
  expect_count("pads", amounts.size(), 2 * axes.size());
  Dims before(x->rank());
  Dims after(x->rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = amounts[i];
    after[axes[i]] = amounts[axes.size() + i];
  }
  const std::string_view mode = choice(c, "mode", {"constant", "reflect", "edge", "wrap"});
  if (mode != "constant") return c.set_output(pad_with_borders(c, x, before, after, mode));
  Value* fill = c.has("value") ? ops::scalar(c.b, x->dtype(), c.real("value")) : zero(c.b, x->dtype());
  if (c.has_input(2) && product(c.input(2)->shape()) != 0) fill = scalar_input(c, 2);
  c.set_output(pad_with_value(x, before, after, fill));
}

void center_crop_pad(Context& c) {
  const Expr x = input(c, 0);
  const std::vector<int> axes =
      c.has("axes") ? normal_axes(c.integers("axes"), x->rank()) : axes_between(0, x->rank());
  const Dims target = sizes_input(c, 1, axes.size());
  Dims before(x->rank());
  Dims after(x->rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = target[i] - x->dim(axes[i]);
    before[axes[i]] = trunc_div(growth, 2);
    after[axes[i]] = growth - before[axes[i]];
  }
  c.set_output(pad_with_value(x, before, after, zero(c.b, x->dtype())));
}

constexpr Operator kTable[] = {
    {"CenterCropPad", center_crop_pad, {2, "axes"}},
    {"Concat", concat, {kAnyNumber, "axis"}, 4},
    {"Pad", pad, {4, "mode pads value"}, 2},
    {"Slice", slice, {5, "axes ends starts"}},
    {"Split", split, {2, "axis num_outputs split"}, 2},
};

}  // namespace

Operators slice_operators() { return kTable; }

}  // namespace unbent::onnx
