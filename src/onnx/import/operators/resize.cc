#include <algorithm>
#include <cmath>

#include "onnx/import/operators/reading.h"
#include "ops/movement.h"
#include "ops/taps.h"
#include "ops/window.h"

namespace unbent::onnx {
namespace {

using ops::Taps;

/// One axis to resize. Its scale is `grown / original`, kept apart so that a ratio of sizes is exact.
struct Stretch {
  int axis;
  Dim size;
  Expr grown;
  Expr original;
  /// Its place among the listed axes.
  int64_t place;
};

/// Looks through a Concat: exporters join constant scales for the batch and channels to computed ones.
Expr element(const Expr& list, int64_t index) {
  if (list->made_by<ops::Concat>() == nullptr) return list.at(0, index);
  int64_t rest = index;
  for (Value* part : list->producer->inputs) {
    if (!part->dim(0).is_constant()) break;
    if (rest < part->dim(0).value()) return list.with(part).at(0, rest);
    rest -= part->dim(0).value();
  }
  return list.at(0, index);
}

Dim scaled_size(const Context& c, const Dim& size, const Expr& scale) {
  // A multiple of this is exact in float32, so the size can stay symbolic.
  constexpr int64_t kFraction = 64;
  if (const auto known = ops::uniform_value(scale)) {
    if (!(*known > 0 && *known < kMaxExtent)) fail("a scale must be positive and finite, but is {}", *known);
    const double parts = *known * kFraction;
    if (parts == std::floor(parts)) return floor_div(size * static_cast<int64_t>(parts), kFraction);
  }
  return c.size((scale * size).apply(Fn::Floor).to(DType::I64));
}

std::vector<Stretch> by_scales(const Context& c, const std::vector<int>& axes, const Expr& scales) {
  const auto count = static_cast<int64_t>(axes.size());
  c.b.require(equal(scales->dim(0), count), "expected {} scales, found {}", {count, scales->dim(0)});
  std::vector<Stretch> stretches;
  for (int64_t i = 0; i < count; ++i) {
    const Expr scale = element(scales, i).to(DType::F32);
    stretches.push_back(
        {axes[i], scaled_size(c, c.input(0)->dim(axes[i]), scale), scale, ExprOrNumber(1).beside(scale), i});
  }
  return stretches;
}

std::vector<Stretch> by_sizes(const Context& c, const std::vector<int>& axes) {
  const Dims sizes = sizes_input(c, 3, axes.size());
  const auto real = [&](const Dim& size) { return Expr(c.b, ops::size_value(c.b, size, DType::F64)); };
  std::vector<Stretch> stretches;
  stretches.reserve(axes.size());
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    stretches.push_back({axes[i], sizes[i], real(sizes[i]), real(c.input(0)->dim(axes[i])), i});
  }
  const std::string_view policy =
      choice(c, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch" || stretches.empty()) return stretches;
  Expr scale = stretches[0].grown / stretches[0].original;
  for (const Stretch& s : stretches)
    scale = combine(policy == "not_larger" ? Fn::Min : Fn::Max, scale, s.grown / s.original);
  for (Stretch& s : stretches) {
    s = {s.axis, c.size((scale * s.original + 0.5).to(DType::I64)), scale, real(1), s.place};
  }
  return stretches;
}

std::string_view coordinate_mode(const Context& c) {
  if (c.opset() < 11) return "asymmetric";
  return choice(c, "coordinate_transformation_mode",
                {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                 "tf_half_pixel_for_nn", "tf_crop_and_resize"});
}

/// Where each new element lies on the original axis.
Expr source_positions(const Context& c, const Stretch& s, int64_t axis_count) {
  const std::string_view mode = coordinate_mode(c);
  const Dim& size = c.input(0)->dim(s.axis);
  const Expr index = counting(c.b, s.size).to(s.grown->dtype());
  if (mode == "asymmetric") return index * s.original / s.grown;
  if (mode == "align_corners") return index * (size - 1) / max(s.size - 1, 1);
  const Expr single = index.with(ops::size_value(c.b, equal(s.size, 1), DType::Bool));
  if (mode == "tf_crop_and_resize") {
    const Expr region = input(c, 1).reshape({2, axis_count}).at(1, s.place).to(index->dtype());
    const Expr span = region.at(0, 1) - region.at(0, 0);
    return where(single, span * (size - 1) * 0.5, index * span * (size - 1) / max(s.size - 1, 1)) +
           region.at(0, 0) * (size - 1);
  }
  const Expr centre = (index + 0.5) * s.original / s.grown;
  if (mode == "tf_half_pixel_for_nn") return centre;
  if (mode == "pytorch_half_pixel") return where(single, 0, centre - 0.5);
  if (mode == "half_pixel") return centre - 0.5;
  return (size - s.original * s.size / s.grown) * 0.5 + (centre - 0.5);
}

std::string_view rounding_mode(const Context& c) {
  if (c.opset() < 11) return "floor";
  return choice(c, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
}

/// How many times nearest upsampling gives each element, if that is the same for all.
std::optional<int64_t> repeats(const Context& c, const Stretch& s) {
  const std::optional<double> scale = ops::uniform_value(s.grown / s.original);
  if (!scale || !(*scale >= 1 && *scale < kMaxExtent) || *scale != std::floor(*scale)) return std::nullopt;
  const std::string_view mode = coordinate_mode(c);
  const bool even = mode == "asymmetric" ? rounding_mode(c) == "floor"
                                         : mode == "half_pixel" && rounding_mode(c).starts_with("round");
  const auto times = static_cast<int64_t>(*scale);
  return even && s.size == c.input(0)->dim(s.axis) * times ? std::optional(times) : std::nullopt;
}

Expr nearest(const Context& c, const Expr& x, const Stretch& s, const Expr& position) {
  const int axis = s.axis;
  // In integers, which a stream can follow.
  if (const std::optional<int64_t> times = repeats(c, s))
    return x.gather(counting(c.b, s.size) / *times, axis);
  const std::string_view mode = rounding_mode(c);
  const double shift = mode == "round_prefer_floor" ? -0.5 : mode == "round_prefer_ceil" ? 0.5 : 0;
  const Expr cell = (position + shift).apply(mode == "ceil" || shift < 0 ? Fn::Ceil : Fn::Floor);
  return x.gather(clamp(cell.to(DType::I64), 0, x->dim(axis) - 1), axis);
}

Expr interpolated(const Context& c, const Expr& x, const Stretch& s, const Expr& position, bool cubic) {
  const bool antialias = c.flag("antialias");
  const bool exclude_outside = c.flag("exclude_outside");
  const int support = cubic ? 2 : 1;
  const Expr shrink = antialias ? minimum(s.grown / s.original, 1) : ExprOrNumber(1).beside(position);
  const Dim count = 2 * c.size(where(shrink > 0, support / shrink, 1).apply(Fn::Ceil).to(DType::I64));
  Taps taps = taps_around(position, count, [&](const Expr& distance) {
    return cubic ? cubic_weight(distance * shrink, c.real("cubic_coeff_a", -0.75F))
                 : linear_weight(distance * shrink);
  });
  const Expr cells = clamp(taps.cells, 0, x->dim(s.axis) - 1);
  if (exclude_outside) taps.weights = where(equals(cells, taps.cells), taps.weights, 0);
  if (exclude_outside || antialias) taps.weights = taps.weights / taps.weights.sum({1});
  return x.with(c.b.add(ops::Resample(s.axis), {x, cells, taps.weights.to(x->dtype())}));
}

void resize_by(Context& c, const std::vector<Stretch>& stretches) {
  const std::string_view mode = choice(c, "mode", {"nearest", "linear", "cubic", "bilinear"});
  const bool crops = coordinate_mode(c) == "tf_crop_and_resize";
  const DType dtype = c.input(0)->dtype();
  Expr x = mode == "nearest" ? input(c, 0) : input(c, 0).floated();
  Expr outside = zero(c.b, DType::Bool);
  // The last axis is the slowest to resample, so it goes first if the tensor is about to grow.
  std::vector<Stretch> order = stretches;
  if (!order.empty() && less(order.back().size, x->dim(order.back().axis)) != 1) std::ranges::reverse(order);
  for (const Stretch& s : order) {
    if (s.size == x->dim(s.axis) && static_cast<Value*>(s.grown) == s.original && !crops) continue;
    const Expr position = source_positions(c, s, std::ssize(stretches));
    if (crops)
      outside = outside | ((position < 0) | (position > x->dim(s.axis) - 1)).placed(s.axis, x->rank());
    x = mode == "nearest" ? nearest(c, x, s, position) : interpolated(c, x, s, position, mode == "cubic");
  }
  if (crops) x = where(outside, c.real("extrapolation_value", 0), x);
  c.set_output((is_integer(dtype) && mode != "nearest" ? x.apply(Fn::Round) : x).to(dtype));
}

void resize(Context& c) {
  const int rank = c.input(0)->rank();
  const std::vector<int> axes = c.has("axes") ? normal_axes(c.integers("axes"), rank) : axes_between(0, rank);
  const bool has_sizes = c.has_input(3) && product(c.input(3)->shape()) != 0;
  resize_by(c, has_sizes ? by_sizes(c, axes) : by_scales(c, axes, input(c, 2, 1)));
}

void upsample(Context& c) {
  const int rank = c.input(0)->rank();
  std::vector<float> stated = c.reals("scales");
  if (c.has("height_scale")) stated = {1, 1, c.real("height_scale"), c.real("width_scale")};
  const Expr scales =
      c.opset() < 9 ? Expr(c.b, c.b.constant(Tensor::of({std::ssize(stated)}, stated))) : input(c, 1, 1);
  resize_by(c, by_scales(c, axes_between(0, rank), scales));
}

constexpr Operator kTable[] = {
    {"Resize", upsample, {2, "mode"}, 10},
    {"Resize",
     resize,
     {4,
      "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
      "keep_aspect_ratio_policy mode nearest_mode"},
     11},
    {"Upsample", upsample, {1, "height_scale mode scales width_scale"}},
    {"Upsample", upsample, {2, "mode"}, 9},
};

}  // namespace

Operators resize_operators() { return kTable; }

}  // namespace unbent::onnx
