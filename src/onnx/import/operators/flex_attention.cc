#include "onnx/import/operators/flex_attention.h"

#include "onnx/import/operators/heads.h"
#include "ops/norms.h"

namespace unbent::onnx {
namespace {

MultiHead layer_of(const Context& c) {
  const Expr q = input(c, 0, 4);
  const float scale = c.real("scale", 0);
  return {c.has("scale") && scale == 0 ? q * 0 : q, input(c, 1, 4), input(c, 2, 4), scale};
}

/// What a graph gave, which must have a number for each query and key.
Expr modified(const Context& c) {
  const Expr x = input(c, 3, 4);
  const Dims expected = joined(dims_between(input(c, 0, 4), 0, 3), {input(c, 1, 4)->dim(2)});
  for (int axis = 0; axis < 4; ++axis) {
    c.b.require(equal(x->dim(axis), expected[axis]), "expected size {} on axis {} of the scores, found {}",
                {expected[axis], axis, x->dim(axis)});
  }
  return x;
}

}  // namespace

void import_flex_scores(Context& c) {
  const MultiHead layer = layer_of(c);
  c.set_output(layer.products().to(c.dtype("softmax_precision", layer.dtype())));
}

void import_flex_softmax(Context& c) { c.set_output(c.b.add(ops::Softmax(3), {modified(c)})); }

void import_flex_mixture(Context& c) { c.set_output(layer_of(c).mix(modified(c))); }

}  // namespace unbent::onnx
