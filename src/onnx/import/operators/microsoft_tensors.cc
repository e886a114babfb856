#include "onnx/import/operators/reading.h"
#include "ops/crops.h"
#include "ops/keys.h"
#include "ops/numerics.h"
#include "ops/sampling.h"

// The general operators of com.microsoft. Several are early forms of standard ones.

namespace unbent::onnx {
namespace {

/// For one whose standard namesake reads the same inputs and attributes.
void as_standard(Context& c) { find_operator("", c.op_type(), 11)->import(c); }

void transpose_matmul(Context& c) { find_operator(kMicrosoft, "FusedMatMul", 1)->import(c); }

void expand_dims(Context& c) {
  c.set_output(input(c, 0).unsqueeze(ops::normal_axis(c.concrete(c.size(1)), c.input(0)->rank() + 1)));
}

void unique(Context& c) {
  const Expr x = input(c, 0, 1);
  const Values found = c.b.add_all(std::make_shared<ops::UniqueRows>(false), {x.unsqueeze(1)});
  c.set_outputs({x.gather(found[0], 0), found[1], found[2]});
}

void unfold_tensor(Context& c) {
  const Expr x = input(c, 0);
  const int axis = ops::normal_axis(c.integer("dim", -1), x->rank());
  const int64_t size = positive(c, "size");
  c.b.require(less_equal(size, x->dim(axis)), "expected an axis of size {} or more, found {}",
              {size, x->dim(axis)});
  const Dims before = dims_between(x, 0, axis);
  const Dims after = dims_between(x, axis + 1, x->rank());
  const Expr frames = x.with(c.b.add(ops::Frames(size, positive(c, "step", 1)),
                                     {x.reshape({product(before), x->dim(axis), product(after)})}));
  c.set_output(frames.reshape(joined(joined(before, {frames->dim(1), size}), after)).move_axis(axis + 1, -1));
}

void matmul_integer16(Context& c) {
  for (const Value* x : {c.input(0), c.input(1)}) {
    if (x->dtype() != DType::I16 && x->dtype() != DType::U16)
      fail("expected int16 or uint16, found {}", x->dtype());
  }
  const bool is_unsigned = c.input(0)->dtype() == DType::U16 && c.input(1)->dtype() == DType::U16;
  const Expr sums = input(c, 0).to(DType::I32).matmul(input(c, 1).to(DType::I32));
  c.set_output(is_unsigned ? sums.convert(Fn::Bitcast, DType::U32) : sums);
}

void inverse(Context& c) { c.set_output(c.b.add(ops::MatrixInverse(), {c.input(0)})); }

void dynamic_time_warping(Context& c) {
  const Expr costs = c.input(0)->rank() == 3 ? input(c, 0).squeeze(0) : input(c, 0);
  c.set_output(costs.with(c.b.add(ops::CheapestPath(), {costs})).to(DType::I32));
}

/// By one product, as ONNX Runtime does, so a square has the rounding error of the points' own squares.
void distances(Context& c) {
  const Expr from = input(c, 0, 2).widened();
  const Expr to = input(c, 1, 2).widened();
  ops::expect_floats(from->fact);
  const Expr products = from.matmul(to.transpose({1, 0}));
  const Expr squares =
      maximum((from * from).sum({1}) - products * 2 + (to * to).sum({1}).reshape({1, to->dim(0)}), 0);
  const bool squared = choice(c, "metric", {"sqeuclidean", "euclidean"}) == "sqeuclidean";
  c.set_output((squared ? squares : squares.apply(Fn::Sqrt)).to(c.input(0)->dtype()));
}

/// As [boxes, count]: evenly spaced from edge to edge of each box along an axis, or its middle if there is
/// one.
Expr crop_positions(const Expr& boxes, int axis, const Dim& count, const Dim& size) {
  boxes.builder().require(less(0, count), "expected a positive size for the crops, found {}", {count});
  const Expr start = boxes.slice(1, axis, 1);
  const Expr end = boxes.slice(1, axis + 2, 1);
  const Expr index = counting(boxes.builder(), count);
  const Expr inner =
      start * (size - 1) + index.to(boxes->dtype()) * ((end - start) * (size - 1) / max(count - 1, 1));
  // Summed, the last could be rounded to just outside the image.
  const Expr last = where(index > 0, end, (start + end) * 0.5) * (size - 1);
  return where(index < count - 1, inner, last);
}

void crop_and_resize(Context& c) {
  const Expr image = input(c, 0, 4).widened();
  const Expr boxes = input(c, 1, 2).to(image->dtype());
  c.b.require(equal(boxes->dim(1), 4), "expected 4 edges for each box, found {}", {boxes->dim(1)});
  const Dims size = sizes_input(c, 3, 2);
  const ops::SampleCrops op(choice(c, "mode", {"bilinear", "nearest"}) == "nearest",
                            c.real("extrapolation_value", 0));
  const Values inputs{image, index_input(c, 2), crop_positions(boxes, 0, size[0], image->dim(2)),
                      crop_positions(boxes, 1, size[1], image->dim(3))};
  c.set_output(image.with(c.b.add(op, inputs)).to(c.input(0)->dtype()));
}

constexpr Operator kTable[] = {
    {"CDist", distances, {2, "metric"}, 1, kMicrosoft},
    {"CropAndResize", crop_and_resize, {4, "extrapolation_value mode"}, 1, kMicrosoft},
    {"DynamicTimeWarping", dynamic_time_warping, {1}, 1, kMicrosoft},
    {"ExpandDims", expand_dims, {2}, 1, kMicrosoft},
    {"GatherND", as_standard, {2}, 1, kMicrosoft},
    {"Inverse", inverse, {1}, 1, kMicrosoft},
    {"MatMulInteger16", matmul_integer16, {2}, 1, kMicrosoft},
    {"Pad", as_standard, {3, "mode"}, 1, kMicrosoft},
    {"Range", as_standard, {3}, 1, kMicrosoft},
    {"TransposeMatMul", transpose_matmul, {2, "alpha transA transB"}, 1, kMicrosoft},
    {"UnfoldTensor", unfold_tensor, {1, "dim size step"}, 1, kMicrosoft},
    {"Unique", unique, {1}, 1, kMicrosoft},
};

}  // namespace

Operators microsoft_tensor_operators() { return kTable; }

}  // namespace unbent::onnx
