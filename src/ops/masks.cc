#include "ops/masks.h"

#include "ir/storable.h"
#include "ops/inference.h"
#include "ops/movement.h"

namespace unbent::ops {
namespace {

/// The shape of the slices of the data that `count` true elements pick.
Dims picked_shape(const Inference& in, const Dim& count) {
  const Dims& data = in[0].shape;
  UNBENT_CHECK(in[1].dtype == DType::Bool && in[1].shape.size() <= data.size());
  Dims shape{count};
  shape.insert(shape.end(), data.begin() + std::ssize(in[1].shape), data.end());
  return shape;
}

/// Evaluates `op` with the coordinates of the mask's true elements in the mask's place.
std::vector<Datum> evaluate_by_indices(const Op& op, const Evaluation& call) {
  constexpr int kSwapped[] = {1, 0};
  const std::vector<Datum> found = NonZero().evaluate({call.inputs.subspan(1, 1), {}, call.size});
  std::vector<Datum> inputs(call.inputs.begin(), call.inputs.end());
  inputs[1] = std::get<Tensor>(found[0]).transposed(kSwapped);
  return op.evaluate({inputs, call.outputs, call.size});
}

}  // namespace

Facts MaskedSelect::infer(Inference& in) const {
  expect_tensors(in, 2);
  return {{in[0].dtype, picked_shape(in, count)}};
}

std::vector<Datum> MaskedSelect::evaluate(const Evaluation& call) const {
  return evaluate_by_indices(GatherND(), call);
}

Facts MaskedScatter::infer(Inference& in) const {
  expect_tensors(in, 3);
  const Dims expected = picked_shape(in, in[2].shape.at(0));
  UNBENT_CHECK(in[2].dtype == in[0].dtype && in[2].shape.size() == expected.size());
  for (size_t axis = 1; axis < expected.size(); ++axis) {
    in.require(equal(in[2].shape[axis], expected[axis]), "expected updates with a size of {}, found {}",
               {expected[axis], in[2].shape[axis]});
  }
  return {{in[0].dtype, in[0].shape}};
}

std::vector<Datum> MaskedScatter::evaluate(const Evaluation& call) const {
  return evaluate_by_indices(ScatterND(Reduction::None), call);
}

const Storable kStorable{MaskedSelect(0), MaskedScatter()};

}  // namespace unbent::ops
