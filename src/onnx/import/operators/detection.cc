#include "onnx/import/operators/reading.h"
#include "ops/boxes.h"
#include "ops/suppression.h"

namespace unbent::onnx {
namespace {

using ops::BoxPooling;

void non_max_suppression(Context& c) {
  Expr boxes = input(c, 0, 3);
  if (c.flag("center_point_box")) {
    const Expr centres = boxes.slice(2, 0, 2);
    const Expr halves = boxes.slice(2, 2, boxes->dim(2) - 2) * 0.5;
    boxes = boxes.with(ops::concat(c.b, {centres - halves, centres + halves}, 2));
  }
  Values operands = {boxes, c.input(1), c.has_input(3) ? scalar_input(c, 3) : zero(c.b, DType::F32)};
  if (c.has_input(4)) operands.push_back(scalar_input(c, 4));
  c.set_output(c.b.add(ops::SuppressBoxes(c.has_input(2) ? c.size(2) : 0), operands));
}

/// Gives the output from the image, which is the first input.
void pool_boxes(Context& c, const ops::PoolBoxes& op, const Expr& boxes, const Expr& batch) {
  const Values inputs{input(c, 0, 4).widened().move_axis(1, -1), boxes, batch};
  Value* y = c.b.add(op, inputs);
  if (!ops::PoolBoxes::is_common(inputs)) y = op.decompose(c.b, inputs)[0];
  c.set_output(boxes.with(y).move_axis(-1, 1).to(c.input(0)->dtype()));
}

float spatial_scale(const Context& c) { return static_cast<float>(c.real("spatial_scale", 1)); }

void roi_align(Context& c) {
  const Expr boxes = input(c, 1, 2).widened();
  const bool average = choice(c, "mode", {"avg", "max"}) == "avg";
  ops::PoolBoxes op(average ? BoxPooling::Average : BoxPooling::LargestTerm, positive(c, "output_height", 1),
                    positive(c, "output_width", 1), spatial_scale(c));
  op.samples = std::max<int64_t>(c.integer("sampling_ratio", 0), 0);
  op.half_pixel = c.opset() >= 16 && choice(c, "coordinate_transformation_mode",
                                            {"half_pixel", "output_half_pixel"}) == "half_pixel";
  pool_boxes(c, op, boxes, index_input(c, 2).reshape({boxes->dim(0)}));
}

void max_roi_pool(Context& c) {
  const Expr regions = input(c, 1, 2).widened();
  const Shape& bins = c.integers("pooled_shape");
  expect_count("attribute pooled_shape", bins.size(), 2);
  pool_boxes(c, {BoxPooling::LargestPixel, bins[0], bins[1], spatial_scale(c)},
             regions.slice(1, 1, regions->dim(1) - 1), regions.at(1, 0).to(DType::I64));
}

constexpr Operator kTable[] = {
    {"MaxRoiPool", max_roi_pool, {2, "pooled_shape spatial_scale"}},
    {"NonMaxSuppression", non_max_suppression, {5, "center_point_box"}},
    {"RoiAlign", roi_align, {3, "mode output_height output_width sampling_ratio spatial_scale"}},
    {"RoiAlign",
     roi_align,
     {3, "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
     16},
};

}  // namespace

Operators detection_operators() { return kTable; }

}  // namespace unbent::onnx
