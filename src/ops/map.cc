#include "ops/map.h"

#include <numeric>

#include "ir/storable.h"
#include "ops/inference.h"
#include "ops/step.h"
#include "ops/strided.h"

namespace unbent::ops {
namespace {

Dim remainder(const Dim& a, const Dim& b) {
  if (a.bounds().low >= 0 && b.bounds().low >= 0) return mod(a, b);
  return select(equal(b, 0), 0, a - trunc_div(a, b) * b);
}

std::optional<Dim> symbolic_step(const Step& step, const Dim& a, const Dim& b, const Dim& c) {
  using enum Fn;
  const bool logical = step.dtype == DType::Bool;
  if (!logical && (step.fn == Not || step.fn == And || step.fn == Or || step.fn == Xor)) return std::nullopt;
  // clang-format off
  switch (step.fn) {
    case Literal: return step.integer;
    case Cast: case CastUnsaturated: return logical ? negate(equal(a, 0)) : a;
    case Neg: return -a;
    case Abs: return select(less(a, 0), -a, a);
    case Not: return negate(a);
    case Add: return a + b;
    case Sub: return a - b;
    case Mul: return a * b;
    case Div: return trunc_div(a, b);
    case Mod: return mod(a, b);
    case Rem: return remainder(a, b);
    case Min: return min(a, b);
    case Max: return max(a, b);
    case And: return both(a, b);
    case Or: return either(a, b);
    case Xor: return negate(equal(a, b));
    case Equal: return equal(a, b);
    case Less: return less(a, b);
    case LessEqual: return less_equal(a, b);
    case Select: return select(a, b, c);
    default: return std::nullopt;
  }
  // clang-format on
}

/// The element of `fact`'s contents that broadcasts to `index`.
const Dim& content_at(const Fact& fact, Extents index) {
  int64_t position = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    const int64_t size = fact.shape[axis].value();
    position = position * size + index[axis] % size;
  }
  return fact.contents->at(position);
}

std::optional<Dim> symbolic_element(Inference& in, const Formula& formula, Extents index) {
  Dims values;
  for (const Step& step : formula) {
    const auto operand = [&](int i) { return i < arity(step.fn) ? values[step.args[i]] : Dim(); };
    std::optional<Dim> value = step.fn == Fn::Input ? content_at(in[step.args[0]], index)
                                                    : symbolic_step(step, operand(0), operand(1), operand(2));
    if (value) value = as_content(in, step.dtype, *value);
    if (!value) return std::nullopt;
    values.push_back(*value);
  }
  return values.back();
}

std::optional<Dims> symbolic_contents(Inference& in, const Formula& formula, const Dims& shape) {
  for (const Step& step : formula) {
    if (!can_have_contents(step.dtype, shape)) return std::nullopt;
    if (step.fn == Fn::Input && !in[step.args[0]].contents) return std::nullopt;
  }
  std::optional<Dims> contents = Dims();
  for_each_index(constants_of(shape).value(), [&](Extents index) {
    const std::optional<Dim> element = contents ? symbolic_element(in, formula, index) : std::nullopt;
    element ? contents->push_back(*element) : contents.reset();
  });
  return contents;
}

}  // namespace

Facts Map::infer(Inference& in) const {
  Dims shape(in.size() > 0 ? in[0].shape.size() : 0, 1);
  std::vector<DType> dtypes;
  for (size_t i = 0; i < in.size(); ++i) {
    expect_tensor(in[i]);
    expect_rank(in[i], rank_of(in[0]), "an operand");
    dtypes.push_back(in[i].dtype);
    for (int axis = 0; axis < rank_of(in[i]); ++axis) {
      shape[axis] = broadcast_size(in, shape[axis], in[i].shape[axis], axis);
    }
  }
  check_formula(formula, dtypes);
  Fact fact = tensor_fact(formula.back().dtype, std::move(shape));
  fact.contents = symbolic_contents(in, formula, fact.shape);
  return {std::move(fact)};
}

std::vector<Datum> Map::evaluate(const Evaluation& call) const {
  const Tensor out = call.allocate();
  std::vector<StepBlock> blocks(formula.size());
  std::vector<Cursor> cursors;
  for (size_t i = 0; i < formula.size(); ++i) {
    const Step& step = formula[i];
    if (step.fn == Fn::Input) cursors.emplace_back(expanded(call.tensor(step.args[0]), out.shape()));
    if (step.fn == Fn::Literal) run_step(formula, i, blocks, std::min(kStepBlock, out.count()));
  }
  Cursor writer(out);
  for (int64_t first = 0; first < out.count(); first += kStepBlock) {
    const int64_t count = std::min(kStepBlock, out.count() - first);
    auto cursor = cursors.begin();
    for (size_t i = 0; i < formula.size(); ++i) {
      if (formula[i].fn == Fn::Input) (cursor++)->read(blocks[i].data(), count);
      if (arity(formula[i].fn) > 0) run_step(formula, i, blocks, count);
    }
    writer.write(blocks.back().data(), count);
  }
  return {owning(out)};
}

int Map::input_axis(const Values& /*inputs*/, size_t /*input*/, int output_axis) const { return output_axis; }

OpPtr Map::permuted(const Values& /*inputs*/, std::span<const int> /*order*/) const {
  return std::make_shared<Map>(*this);
}

Facts Iota::infer(Inference& in) const {
  expect_tensors(in, 0);
  require_not_negative(in, count, "the length of a range");
  Fact fact = tensor_fact(DType::I64, {count});
  if (can_have_contents(fact.dtype, fact.shape)) {
    fact.contents.emplace(count.value());
    std::iota(fact.contents->begin(), fact.contents->end(), int64_t{0});
  }
  return {std::move(fact)};
}

std::vector<Datum> Iota::evaluate(const Evaluation& call) const {
  const Tensor out = call.allocate();
  for_each_polled(0, out.count(), [&](int64_t i) { out.data<int64_t>()[i] = i; });
  return {out};
}

const Storable kStorable{Map({}), Iota(0)};

}  // namespace unbent::ops
