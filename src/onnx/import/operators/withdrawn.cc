#include "onnx/import/operators/reading.h"

// Operators that left the standard, which old files still hold. The withdrawn activations are with the
// others.

namespace unbent::onnx {
namespace {

void image_scaler(Context& c) {
  const Expr x = input(c, 0, 4).widened();
  Expr y = x * c.real("scale", 1);
  if (const int64_t count = std::ssize(c.reals("bias")); count > 0) {
    c.b.require(equal(x->dim(1), count), "expected a bias for each of {} channels, found {}",
                {x->dim(1), count});
    y = y + x.with(c.b.constant(real_list(c, "bias"))).to(x->dtype()).placed(1, 4);
  }
  c.set_output(y.to(c.input(0)->dtype()));
}

void scale(Context& c) { c.set_output((input(c, 0).widened() * c.real("scale", 1)).to(c.input(0)->dtype())); }

/// The borders are left, top, right and bottom. A "scale" is the height and width to keep.
void crop(Context& c) {
  const Shape& borders = c.integers("border");
  const Shape& kept = c.integers("scale");
  expect_count("attribute border", borders.size(), 4);
  if (!kept.empty()) expect_count("attribute scale", kept.size(), 2);
  for (const int64_t border : borders) {
    if (border < 0 || border > kMaxExtent)
      fail("expected borders from 0 to {}, found {}", kMaxExtent, border);
  }
  Expr x = input(c, 0, 4);
  for (const int axis : {2, 3}) {
    const int64_t before = borders[3 - axis];
    x = x.slice(axis, before, kept.empty() ? x->dim(axis) - (before + borders[5 - axis]) : kept[axis - 2]);
  }
  c.set_output(x);
}

void dynamic_slice(Context& c) { find_operator("", "Slice", 10)->import(c); }

void mean_variance_norm(Context& c) {
  const Expr x = input_of_rank_from(c, 0, 2).widened();
  std::vector<int> axes = axes_between(0, x->rank());
  if (!c.flag("across_channels")) axes.erase(axes.begin() + 1);
  Expr y = x - x.mean(axes);
  if (c.flag("normalize_variance", true)) y = y / ((y * y).mean(axes).apply(Fn::Sqrt) + 1e-9);
  c.set_output(y.to(c.input(0)->dtype()));
}

constexpr Operator kTable[] = {
    {"Crop", crop, {1, "border scale"}},
    {"DynamicSlice", dynamic_slice, {4}},
    {"ImageScaler", image_scaler, {1, "bias scale"}},
    {"MeanVarianceNormalization", mean_variance_norm, {1, "across_channels normalize_variance"}},
    {"Scale", scale, {1, "scale"}},
};

}  // namespace

Operators withdrawn_operators() { return kTable; }

}  // namespace unbent::onnx
