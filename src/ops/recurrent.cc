#include "ops/recurrent.h"

#include <algorithm>

#include "ir/core_ops.h"
#include "ir/storable.h"
#include "ops/byte_scale.h"
#include "ops/inference.h"
#include "ops/interpreter.h"
#include "ops/linear.h"
#include "ops/movement.h"

namespace unbent::ops {
namespace {

using enum Recurrent::Input;

void expect(Inference& in, size_t input, std::string_view what, DType dtype, const Dims& shape) {
  const Fact& found = in[input];
  if (found.elements || found.dtype != dtype || found.shape.size() != shape.size()) {
    fail("expected {} of {}{}, found {}", what, dtype, to_string(shape), to_string(found));
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    in.require(equal(shape[axis], found.shape[axis]),
               fmt::format("expected size {{}} on axis {} of {}, found {{}}", axis, what),
               {shape[axis], found.shape[axis]});
  }
}

/// The loop of one direction. Its states are the outputs so far, the state, and the cell state.
class Unfolding {
 public:
  Unfolding(const Recurrent& op, Builder& outer, const Values& inputs, int64_t direction,
            std::optional<Recurrent::Product> product)
      : op_(op),
        product_(product),
        outer_(outer),
        inputs_(inputs),
        direction_(direction),
        hidden_(inputs[kWeights]->dim(2)),
        body_(outer.graph().new_region(outer.region())),
        b_(outer.graph(), body_) {
    b_.sources = outer.sources;
  }

  Values build() {
    Graph& graph = outer_.graph();
    const Dim steps = inputs_[kProjected]->dim(0);
    Value* zero = scalar(outer_, inputs_[kState]->dtype(), 0);
    Values initial = {expand(outer_, zero, {steps, inputs_[kState]->dim(1), hidden_}), own(kState)};
    if (op_.cell == Cell::Lstm) initial.push_back(own(kCellState));
    if (steps == 0) {
      graph.discard(body_);
      return initial;
    }
    Facts facts;
    for (const Value* state : initial) {
      graph.add_param(body_, facts.emplace_back(Fact{.dtype = state->dtype(), .shape = state->shape()}));
    }
    const Dim iteration = graph.new_symbol("step");
    graph.bind_iteration(iteration, body_);
    const bool backwards =
        op_.backwards && (direction_ + 1) * activation_count(op_.cell) == std::ssize(op_.activations);
    graph.set_results(body_, advance(backwards ? steps - 1 - iteration : iteration, zero));
    Node* loop = graph.insert(outer_.position(), std::make_shared<Loop>(iteration, steps, 1, 1), initial,
                              std::move(facts), {body_});
    loop->sources = outer_.sources;
    return loop->outputs;
  }

 private:
  /// This direction's part of an input.
  Value* own(size_t input, int axis = 0) const {
    return squeeze(outer_, slice(outer_, inputs_[input], axis, direction_, 1), axis);
  }

  /// Whether every sequence is known to have all the steps.
  bool are_all_whole() const {
    const Value* lengths = inputs_[kLengths];
    while (lengths->producer != nullptr && lengths->producer->op->is_view())
      lengths = lengths->producer->inputs[0];
    const auto is_whole = [&](const Dim& length) { return length == inputs_[kProjected]->dim(0); };
    return lengths->fact.contents && std::ranges::all_of(*lengths->fact.contents, is_whole);
  }

  Values advance(const Dim& time, Value* zero) {
    projected_ = squeeze(b_, slice(b_, own(kProjected, 2), 0, time, 1), 0);
    Value* state = body_->params[1];
    Values next = op_.cell == Cell::Lstm    ? lstm(state, body_->params[2])
                  : op_.cell == Cell::Plain ? Values{gate(0, 0, product(state, 0))}
                                            : Values{gru(state)};
    const auto if_live = [&, always = are_all_whole()](Value* fresh, Value* otherwise) {
      if (always) return fresh;
      Value* live = apply(b_, Fn::Less, {size_value(b_, time), unsqueeze(outer_, inputs_[kLengths], 1)});
      return apply(b_, Fn::Select, {live, fresh, otherwise});
    };
    Value* output = unsqueeze(b_, if_live(next[0], zero), 0);
    Values results = {
        b_.add(ScatterND(Reduction::None), {body_->params[0], b_.size_tensor({time}, {1, 1}), output})};
    for (size_t i = 0; i < next.size(); ++i) {
      Value* old = body_->params[i + 1];
      results.push_back(reshape(b_, if_live(next[i], old), old->shape()));
    }
    return results;
  }

  Value* add(Value* x, Value* y) { return apply(b_, Fn::Add, {x, y}); }
  Value* times(Value* x, Value* y) { return apply(b_, Fn::Mul, {x, y}); }

  Value* product(Value* state, int64_t gate) {
    if (op_.is_quantised) return slice(b_, integer_product(state), 1, gate * hidden_, hidden_);
    if (product_) return slice(b_, (*product_)(b_, state, direction_), 1, gate * hidden_, hidden_);
    Value* weights = slice(outer_, own(kWeights), 0, gate * hidden_, hidden_);
    return matmul(b_, state, transpose(outer_, weights, {1, 0}));
  }

  /// Of all the gates.
  Value* integer_product(Value* state) {
    const DynamicallyQuantised x = quantised_dynamically({b_, state});
    Value* zeros = own(inputs_.size() - 1);
    const Values operands{x.codes, transpose(outer_, own(kWeights), {1, 0}), x.zero, zeros,
                          times(x.scale, own(inputs_.size() - 2))};
    return b_.add(Linear(IntegerWeights()), with_neutral_epilogue(outer_, operands, zeros->dim(0)));
  }

  Value* activate(int64_t activation, Value* x) {
    return op_.activations[direction_ * activation_count(op_.cell) + activation].apply(b_, x);
  }

  Value* gate(int64_t index, int64_t activation, Value* recurrent) {
    Value* sum = add(slice(b_, projected_, 1, index * hidden_, hidden_), recurrent);
    if (op_.clip) sum = apply(b_, Fn::Min, apply(b_, Fn::Max, sum, -*op_.clip), *op_.clip);
    return activate(activation, sum);
  }

  Value* gru(Value* state) {
    Value* update = gate(0, 0, product(state, 0));
    Value* reset = gate(1, 0, product(state, 1));
    Value* recurrent = op_.cell == Cell::Gru ? times(reset, add(product(state, 2), own(kCandidateBias)))
                                             : product(times(reset, state), 2);
    return add(times(apply(b_, Fn::Sub, 1, update), gate(2, 1, recurrent)), times(update, state));
  }

  Values lstm(Value* state, Value* cell) {
    const auto peeping_gate = [&](int64_t index, Value* seen) {
      Value* recurrent = product(state, index);
      if (op_.has_peepholes(inputs_.size())) {
        recurrent = add(recurrent, times(seen, slice(outer_, own(kPeepholes), 0, index * hidden_, hidden_)));
      }
      return gate(index, 0, recurrent);
    };
    Value* input = peeping_gate(0, cell);
    Value* forget = op_.coupled ? apply(b_, Fn::Sub, 1, input) : peeping_gate(2, cell);
    cell = add(times(forget, cell), times(input, gate(3, 1, product(state, 3))));
    return {times(peeping_gate(1, cell), activate(2, cell)), cell};
  }

  const Recurrent& op_;
  std::optional<Recurrent::Product> product_;
  Builder& outer_;
  const Values& inputs_;
  int64_t direction_;
  Dim hidden_;
  Region* body_;
  Builder b_;
  Value* projected_ = nullptr;
};

}  // namespace

Value* Recurrent::Activation::apply(Builder& b, Value* x) const {
  if (!is_common()) return uncommon(b, x);
  if (text == "Relu") return ops::apply(b, Fn::Max, x, 0);
  return ops::apply(b, text == "Sigmoid" ? Fn::Sigmoid : Fn::Tanh, {x});
}

bool Recurrent::is_common(const Values& inputs) const {
  const bool relu = cell == Cell::Plain && activations[0].text == "Relu";
  for (size_t i = 0; i < activations.size(); ++i) {
    const bool gate = cell != Cell::Plain && i % activation_count(cell) == 0;
    if (activations[i].text != (relu ? "Relu" : gate ? "Sigmoid" : "Tanh")) return false;
  }
  return inputs[kProjected]->dtype() == DType::F32 && !clip && !coupled && !has_peepholes(inputs.size());
}

Facts Recurrent::infer(Inference& in) const {
  const Fact& projected = in[kProjected];
  UNBENT_CHECK(projected.shape.size() == 4 && in[kWeights].shape.size() == 3);
  const int64_t each = activation_count(cell);
  UNBENT_CHECK(std::ssize(activations) == each || std::ssize(activations) == 2 * each);
  for (const Activation& activation : activations)
    UNBENT_CHECK(activation.is_common() || activation.uncommon);
  const DType dtype = projected.dtype;
  if (!is_float(dtype)) fail("expected floats, found {}", dtype);
  const Dim& steps = projected.shape[0];
  const Dim& batch = projected.shape[1];
  const Dim directions = std::ssize(activations) / each;
  const Dim& hidden = in[kWeights].shape[2];
  const Dims state = {directions, batch, hidden};
  const DType stored = !is_quantised ? dtype : in[kWeights].dtype == DType::U8 ? DType::U8 : DType::I8;
  expect(in, kWeights, "the recurrent weights", stored, {directions, gate_count(cell) * hidden, hidden});
  if (is_quantised) {
    UNBENT_CHECK(cell == Cell::Lstm && in.size() >= kPeepholes + 2);
    expect_dtype(projected, DType::F32, "the input of a quantised layer");
    expect(in, in.size() - 2, "the scales of the recurrent weights", dtype, {directions, 4 * hidden});
    expect(in, in.size() - 1, "the zero points of the recurrent weights", stored, {directions, 4 * hidden});
    require_within(in, hidden, 0, INT32_MAX / (UINT8_MAX * UINT8_MAX),
                   "the hidden size of a quantised layer");
  }
  expect(in, kProjected, "the projected input", dtype, {steps, batch, directions, gate_count(cell) * hidden});
  expect(in, kLengths, "the lengths", DType::I64, {batch});
  expect(in, kState, "the initial state", dtype, state);
  if (cell == Cell::Gru) expect(in, kCandidateBias, "the bias", dtype, {directions, hidden});
  Facts outputs = {{.dtype = dtype, .shape = {steps, batch, directions, hidden}},
                   {.dtype = dtype, .shape = state}};
  if (cell != Cell::Lstm) return outputs;
  expect(in, kCellState, "the initial cell state", dtype, state);
  if (has_peepholes(in.size())) expect(in, kPeepholes, "the peepholes", dtype, {directions, 3 * hidden});
  outputs.push_back({.dtype = dtype, .shape = state});
  return outputs;
}

std::vector<Datum> Recurrent::evaluate(const Evaluation& call) const {
  // A Loop does not fold as it is built, so the decomposition is run.
  Graph graph;
  Builder builder(graph, graph.root());
  Values inputs;
  for (size_t i = 0; i < call.inputs.size(); ++i) inputs.push_back(graph.constant(call.tensor(i)));
  graph.set_results(graph.root(), decompose(builder, inputs));
  const RunOptions options;
  RunControl control(options);
  return interpret(graph, {}, control);
}

Values Recurrent::decompose(Builder& b, const Values& inputs) const {
  return unfold(b, inputs, std::nullopt);
}

Values Recurrent::unfold(Builder& b, const Values& inputs, std::optional<Product> product) const {
  std::vector<Values> parts(cell == Cell::Lstm ? 3 : 2);
  for (int64_t direction = 0; direction * activation_count(cell) < std::ssize(activations); ++direction) {
    const Values states = Unfolding(*this, b, inputs, direction, product).build();
    for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(unsqueeze(b, states[i], i == 0 ? 2 : 0));
  }
  Values outputs;
  for (size_t i = 0; i < parts.size(); ++i) outputs.push_back(concat(b, parts[i], i == 0 ? 2 : 0));
  return outputs;
}

const Storable kStorable{Recurrent()};

}  // namespace unbent::ops
