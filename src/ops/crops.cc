#include "ops/crops.h"

#include <cmath>

#include "base/cancellation.h"
#include "base/elements.h"
#include "ir/storable.h"
#include "ops/inference.h"

namespace unbent::ops {

Facts SampleCrops::infer(Inference& in) const {
  expect_tensors(in, 4);
  expect_floats(in[0]);
  expect_rank(in[0], 4, "the images");
  expect_dtype(in[1], DType::I64, "the batch indices");
  expect_rank(in[1], 1, "the batch indices");
  Dim crops = in[1].shape[0];
  for (const size_t input : {2, 3}) {
    expect_dtype(in[input], in[0].dtype, "the positions");
    expect_rank(in[input], 2, "the positions");
    crops = agree(in, in[input].shape[0], crops, "the number of batch indices");
  }
  return {tensor_fact(in[0].dtype, {crops, in[0].shape[1], in[2].shape[1], in[3].shape[1]})};
}

std::vector<Datum> SampleCrops::evaluate(const Evaluation& call) const {
  const Tensor images = call.dense(0);
  const Tensor batch = call.dense(1);
  const Tensor rows = call.dense(2);
  const Tensor columns = call.dense(3);
  const Tensor out = call.allocate();
  const Shape& from = images.shape();
  const Shape& to = out.shape();
  const auto is_inside = [](double position, int64_t size) {
    return position >= 0 && position <= static_cast<double>(size - 1);
  };
  const auto interpolate = [&](double position, const auto& at) {
    if (nearest) return at(static_cast<int64_t>(std::round(position)));
    const double low = at(static_cast<int64_t>(position));
    return low + (at(static_cast<int64_t>(std::ceil(position))) - low) * (position - std::floor(position));
  };
  for_each_polled(0, out.count(), [&](int64_t i) {
    const int64_t plane = i / (to[2] * to[3]);
    const int64_t crop = plane / to[1];
    const int64_t image = integer_at(batch, crop);
    if (image < 0 || image >= from[0])
      fail("expected a batch index from 0 to {}, found {}", from[0] - 1, image);
    const double y = real_at(rows, crop * to[2] + i / to[3] % to[2]);
    const double x = real_at(columns, crop * to[3] + i % to[3]);
    const auto along_row = [&](int64_t row) {
      const int64_t first = ((image * from[1] + plane % to[1]) * from[2] + row) * from[3];
      return interpolate(x, [&](int64_t column) { return real_at(images, first + column); });
    };
    set_real(out, i, is_inside(y, from[2]) && is_inside(x, from[3]) ? interpolate(y, along_row) : fill);
  });
  return {out};
}

const Storable kStorable{SampleCrops(false, 0)};

}  // namespace unbent::ops
