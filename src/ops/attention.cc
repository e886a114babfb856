#include "ops/attention.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/shape.h"
#include "ir/storable.h"
#include "ops/build.h"
#include "ops/inference.h"
#include "ops/norms.h"

namespace unbent::ops {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

void expect_alike(Inference& in, std::string_view op, size_t least_rank) {
  for (size_t i = 0; i < in.size(); ++i) {
    const Fact& input = in[i];
    if (input.elements || !is_float(input.dtype) || input.dtype != in[0].dtype ||
        input.shape.size() != in[0].shape.size() || input.shape.size() < least_rank) {
      fail("{} expects floats of one dtype and rank, found {} and {}", op, to_string(in[0]),
           to_string(input));
    }
  }
}

void require_fit(Inference& in, const Dim& size, const Dim& whole, std::string_view message) {
  if (size != whole) in.require(either(equal(size, 1), equal(size, whole)), message, {whole, size});
}

Value* unit_rows(Builder& b, Value* x, float least_norm) {
  const auto filled = [&](double value) { return with_rank(b, scalar(b, x->dtype(), value), x->rank()); };
  return b.add(Norm(NormKind::L2, {x->rank() - 1}, least_norm), {x, filled(1), filled(0)});
}

}  // namespace

std::vector<int> Attention::output_order(int rank) const {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.end() - 2 - inner_axes, order.end() - 2, order.end() - 1);
  return order;
}

Facts Attention::infer(Inference& in) const {
  UNBENT_CHECK(in.size() == kFirstBias + replaces.size() && replaces.size() <= kMostBiases);
  UNBENT_CHECK(inner_axes >= 0 && inner_axes < kMaxRank);
  expect_alike(in, name(), 2 + inner_axes);
  Dims shape = in[0].shape;
  const size_t rows = shape.size() - 2;
  const size_t columns = rows + 1;
  const Dims& k = in[1].shape;
  const Dims& v = in[2].shape;
  UNBENT_CHECK(in[3].shape[rows] == 1 && in[3].shape[columns] == 1);
  in.require(equal(shape[columns], k[columns]), "queries have width {} but keys {}",
             {shape[columns], k[columns]});
  in.require(equal(k[rows], v[rows]), "there are {} keys but {} values", {k[rows], v[rows]});
  for (size_t i = 1; i < in.size(); ++i) {
    const Dims& other = in[i].shape;
    for (size_t axis = 0; axis < rows; ++axis) {
      shape[axis] = broadcast_size(in, shape[axis], other[axis], static_cast<int>(axis));
    }
    if (i < kFirstBias) continue;
    require_fit(in, other[rows], shape[rows], "there are {} queries but the mask has {} rows");
    require_fit(in, other[columns], k[rows], "there are {} keys but the mask has {} columns");
  }
  shape[columns] = v[columns];
  return {tensor_fact(in[0].dtype, permuted_dims(output_order(rank_of(in[0])), shape))};
}

std::vector<Datum> Attention::evaluate(const Evaluation& call) const {
  Attention bound = *this;
  if (causal_offset) bound.causal_offset = call.size(*causal_offset);
  return bound.Op::evaluate(call);
}

Value* Attention::products(Builder& b, const Values& inputs) const {
  Value* q = least_norm ? unit_rows(b, inputs[0], *least_norm) : inputs[0];
  Value* k = least_norm ? unit_rows(b, inputs[1], *least_norm) : inputs[1];
  Value* sums = matmul(b, apply(b, Fn::Mul, {q, inputs[3]}), move_axis(b, k, -1, -2));
  return soft_cap ? apply(b, Fn::Mul, apply(b, Fn::Tanh, {sums}), *soft_cap) : sums;
}

Value* Attention::masked(Builder& b, Value* sums, const Values& inputs) const {
  for (size_t i = 0; i < replaces.size(); ++i) {
    Value* bias = inputs[kFirstBias + i];
    sums = replaces[i] ? apply(b, Fn::Select, {apply(b, Fn::Equal, bias, 0), sums, bias})
                       : apply(b, Fn::Add, {sums, bias});
  }
  if (!causal_offset) return sums;
  Value* last = apply(b, Fn::Add, {unsqueeze(b, iota(b, sums->dim(-2)), 1), size_value(b, *causal_offset)});
  Value* future = apply(b, Fn::Less, {last, iota(b, sums->dim(-1))});
  Value* bias =
      apply(b, Fn::Select, {future, scalar(b, sums->dtype(), causal_fill), scalar(b, sums->dtype(), 0)});
  return apply(b, Fn::Add, {sums, bias});
}

Value* Attention::weights(Builder& b, Value* scores) const {
  const int keys = scores->rank() - 1;
  Value* shares = b.add(Softmax(keys), {scores});
  if (zero_rows == ZeroRows::None) return shares;
  Value* zeroed = zero_rows == ZeroRows::AnyNan
                      ? apply(b, Fn::IsNan, {shares})
                      : apply(b, Fn::Equal, reduce(b, Reduction::Max, scores, {keys}), -kInfinity);
  return apply(b, Fn::Select, {zeroed, scalar(b, scores->dtype(), 0), shares});
}

Values Attention::decompose(Builder& b, const Values& inputs) const {
  Value* mixed = matmul(b, weights(b, masked(b, products(b, inputs), inputs)), inputs[2]);
  return {transpose(b, mixed, output_order(mixed->rank()))};
}

int Attention::input_axis(const Values& inputs, size_t input, int output_axis) const {
  const int rank = inputs[0]->rank();
  const int axis = output_order(rank)[output_axis];
  if (axis < rank - 2) return axis;
  if (axis == rank - 1) return input == 2 ? axis : kUnrelated;
  if (causal_offset) return kMixed;
  return input == 0 || input >= kFirstBias ? axis : kUnrelated;
}

Facts Rotary::infer(Inference& in) const {
  UNBENT_CHECK(in.size() == 3);
  expect_alike(in, name(), 1);
  const Dims& shape = in[0].shape;
  const Dim& pairs = in[1].shape.back();
  in.require(equal(pairs, in[2].shape.back()), "there are {} cosines but {} sines",
             {pairs, in[2].shape.back()});
  in.require(less_equal(2 * pairs, shape.back()), "{} angles are too many for a width of {}",
             {pairs, shape.back()});
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    for (const size_t table : {1, 2}) {
      require_fit(in, in[table].shape[axis], shape[axis], "expected angles for a size of {}, found {}");
    }
  }
  return {{.dtype = in[0].dtype, .shape = shape}};
}

Values Rotary::decompose(Builder& b, const Values& inputs) const {
  Value* x = inputs[0];
  const Dim pairs = inputs[1]->dim(-1);
  if (pairs == 0) return {x};
  Value* first = slice(b, x, -1, 0, pairs, interleaved ? 2 : 1);
  Value* second = interleaved ? slice(b, x, -1, 1, pairs, 2) : slice(b, x, -1, pairs, pairs);
  const auto times = [&](Value* part, size_t table) { return apply(b, Fn::Mul, {part, inputs[table]}); };
  Values turned = {apply(b, Fn::Sub, {times(first, 1), times(second, 2)}),
                   apply(b, Fn::Add, {times(first, 2), times(second, 1)})};
  if (interleaved) {
    Dims shape = x->shape();
    shape.back() = 2 * pairs;
    Value* stacked = concat(b, {unsqueeze(b, turned[0], x->rank()), unsqueeze(b, turned[1], x->rank())}, -1);
    turned = {reshape(b, stacked, shape)};
  }
  if (x->dim(-1) != 2 * pairs) turned.push_back(slice(b, x, -1, 2 * pairs, x->dim(-1) - 2 * pairs));
  return {concat(b, turned, -1)};
}

int Rotary::input_axis(const Values& inputs, size_t /*input*/, int output_axis) const {
  return output_axis == inputs[0]->rank() - 1 ? kMixed : output_axis;
}

const Storable kStorable{Attention(), Rotary(false)};

}  // namespace unbent::ops
