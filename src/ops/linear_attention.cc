#include "ops/linear_attention.h"

#include <algorithm>
#include <array>

#include "ir/storable.h"
#include "ops/inference.h"
#include "ops/wide.h"

namespace unbent::ops {
namespace {

/// One head's matrix.
struct State {
  float* data;
  int64_t rows;
  int64_t columns;

  void decay(const float* factors) const {
    for (int64_t i = 0; i < rows; ++i) {
      for (float& element : std::span(data + i * columns, columns)) element *= factors[i];
    }
  }

  void read(const float* query, float* out) const {
    std::fill_n(out, columns, 0.0F);
    add_product(query, data, rows, columns, out);
  }

  void write(const float* key, const float* update) const {
    for (int64_t i = 0; i < rows; ++i) add_product(key + i, update, 1, columns, data + i * columns);
  }
};

}  // namespace

Facts LinearAttention::infer(Inference& in) const {
  const bool is_packed = in.size() > kOffsets;
  expect_tensors(in, is_packed ? kOffsets + 1 : kOffsets);
  expect_rank(in[kQueries], 5, "the queries");
  expect_rank(in[kValues], 4, "the values");
  const Dims& q = in[kQueries].shape;
  const Dim& columns = in[kValues].shape[3];
  const Dims rates = {q[0], q[1], q[2]};
  if (is_packed) {
    UNBENT_CHECK(q[0] == 1 && in[kOffsets].dtype == DType::I64 && rank_of(in[kOffsets]) == 1);
    require_within(in, in[kOffsets].shape[0], 1, kMaxAmount, "the number of offsets");
  }
  const Dims state = {is_packed ? in[kOffsets].shape[0] - 1 : q[0], q[2], q[4], columns};
  const Dims shapes[] = {q,    joined(rates, {q[4]}), joined(rates, {q[4]}), joined(rates, {columns}), rates,
                         state};
  for (size_t i = 0; i <= kState; ++i) {
    expect_dtype(in[i], DType::F32, "an operand");
    expect_rank(in[i], static_cast<int>(shapes[i].size()), "an operand");
    for (size_t axis = 0; axis < shapes[i].size(); ++axis)
      agree(in, shapes[i][axis], in[i].shape[axis], "an operand's size");
  }
  require_within(in, q[3], 1, kMaxAmount, "the number of queries for each state");
  Facts facts = {tensor_fact(DType::F32, joined(rates, {q[3], columns})), tensor_fact(DType::F32, state)};
  if (keeps_states) facts.push_back(tensor_fact(DType::F32, joined(rates, {q[4], columns})));
  return facts;
}

void LinearAttention::check_offsets(std::span<const int64_t> offsets, int64_t steps) {
  if (offsets.front() != 0 || offsets.back() != steps || !std::ranges::is_sorted(offsets))
    fail("expected cumulative lengths that rise from 0 to the {} tokens", steps);
}

std::vector<Datum> LinearAttention::evaluate(const Evaluation& call) const {
  std::array<Tensor, kState> in;
  for (size_t i = 0; i < in.size(); ++i) in[i] = call.dense(i);
  const Shape& q = in[kQueries].shape();
  const int64_t steps = q[1], heads = q[2], readers = q[3], rows = q[4], columns = in[kValues].shape()[3];
  const Tensor readings = call.allocate(0);
  const Tensor last = call.tensor(kState).clone();
  const Tensor all = keeps_states ? call.allocate(2) : Tensor();
  std::vector<float> correction(in[kValues].count() > 0 ? columns : 0);
  const Tensor packed = call.inputs.size() > kOffsets ? call.dense(kOffsets) : Tensor::zeros(DType::I64, {0});
  const std::span<const int64_t> offsets(packed.data<int64_t>(), packed.count());
  if (!offsets.empty()) check_offsets(offsets, steps);
  WorkMeter meter;
  // A head at a time, so that its state stays in cache.
  for (int64_t n = 0; n < in[kRates].count() && columns > 0; ++n) {
    meter.add((1 + rows) * columns);
    const int64_t head = n / steps;
    const int64_t at = (head / heads * steps + n % steps) * heads + head % heads;
    // Only packed sequences have offsets, and their batch is 1.
    const int64_t sequence =
        offsets.empty() ? head / heads : std::ranges::upper_bound(offsets, n % steps) - offsets.begin() - 1;
    const State state{last.data<float>() + (sequence * heads + head % heads) * rows * columns, rows, columns};
    const float* key = in[kKeys].data<float>() + at * rows;
    const float* value = in[kValues].data<float>() + at * columns;
    state.decay(in[kDecays].data<float>() + at * rows);
    if (corrects) {
      state.read(key, correction.data());
      for (int64_t j = 0; j < columns; ++j)
        correction[j] = in[kRates].data<float>()[at] * (value[j] - correction[j]);
    }
    state.write(key, corrects ? correction.data() : value);
    for (int64_t reader = at * readers; reader < (at + 1) * readers; ++reader) {
      state.read(in[kQueries].data<float>() + reader * rows, readings.data<float>() + reader * columns);
    }
    if (keeps_states) std::copy_n(state.data, rows * columns, all.data<float>() + at * rows * columns);
  }
  if (keeps_states) return {readings, last, all};
  return {readings, last};
}

const Storable kStorable{LinearAttention(false, false)};

}  // namespace unbent::ops
