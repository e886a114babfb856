#include "onnx/import/operators/control_flow.h"
#include "ops/build.h"

namespace unbent::onnx {

void import_scan_length(Context& c) {
  Dims lengths;
  for (const int64_t axis : c.integers("axes")) {
    const Value* input = c.input(lengths.size());
    lengths.push_back(input->dim(ops::normal_axis(axis, input->rank())));
    c.b.require(equal(lengths.front(), lengths.back()), "the scan inputs have lengths {} and {}",
                {lengths.front(), lengths.back()});
  }
  c.set_output(c.b.size_tensor({lengths.front()}, {}));
}

void import_scan_slice(Context& c) {
  Value* whole = c.input(0);
  const int axis = ops::normal_axis(c.integer("axis"), whole->rank());
  const Dim iteration = c.size(1);
  const Dim start = c.flag("reverse") ? whole->dim(axis) - 1 - iteration : iteration;
  c.set_output(ops::squeeze(c.b, ops::slice(c.b, whole, axis, start, 1), axis));
}

void import_scan_output(Context& c) {
  Value* stacked = c.input(0);
  const int axis = ops::normal_axis(c.integer("axis"), stacked->rank());
  if (c.flag("reverse"))
    stacked = ops::slice(c.b, stacked, 0, max(stacked->dim(0) - 1, 0), stacked->dim(0), -1);
  c.set_output(ops::move_axis(c.b, stacked, 0, axis));
}

void import_scan_trim(Context& c) { c.set_output(ops::slice(c.b, c.input(0), 0, 0, c.size(1))); }

void import_scan_pad(Context& c) {
  Value* rows = c.input(0);
  Dims after(rows->rank());
  after.at(0) = c.input(1)->dim(ops::normal_axis(0, c.input(1)->rank())) - rows->dim(0);
  c.set_output(ops::pad(c.b, rows, Dims(rows->rank()), std::move(after),
                        c.b.constant(Tensor::zeros(rows->dtype(), {}))));
}

}  // namespace unbent::onnx
