#include "ops/recurrent.h"

#include <algorithm>
#include <limits>

#include "onnx/import/operators/activations.h"
#include "onnx/import/operators/quantising.h"
#include "onnx/import/operators/scores.h"

namespace unbent::onnx {
namespace {

using ops::Cell;
using ops::Recurrent;

struct Function {
  std::string_view name;
  /// Whether it takes an alpha (1), or an alpha and a beta (2).
  size_t parameters = 0;
};

constexpr Function kFunctions[] = {
    {"Affine", 2},          {"Elu", 1},  {"HardSigmoid", 2}, {"LeakyRelu", 1}, {"Relu"},
    {"ScaledTanh", 2},      {"Sigmoid"}, {"Softplus"},       {"Softsign"},     {"Tanh"},
    {"ThresholdedRelu", 1},
};

/// Exporters differ in their capitals.
const Function& find_function(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const Function& function : kFunctions) {
    if (std::ranges::equal(function.name, name, {}, lower, lower)) return function;
  }
  fail("'{}' is not an activation of recurrent layers", name);
}

std::vector<Recurrent::Activation> read_activations(const Context& c, Cell cell, int64_t directions) {
  const int64_t each = activation_count(cell);
  std::vector<std::string_view> names = c.texts("activations");
  for (int64_t i = 0; i < directions * each && !c.has("activations"); ++i) {
    names.emplace_back(each > 1 && i % each == 0 ? "Sigmoid" : "Tanh");
  }
  // RNN's own default lists two, whatever the direction.
  if (cell == Cell::Plain && names.size() == 2) names.resize(directions);
  expect_count("activations", names.size(), directions * each);
  std::span<const float> unused[] = {c.reals("activation_alpha"), c.reals("activation_beta")};
  std::vector<Recurrent::Activation> activations;
  for (const std::string_view name : names) {
    const Function& function = find_function(name);
    std::string text(function.name);
    std::vector<float> parameters;
    for (size_t i = 0; i < function.parameters && !unused[i].empty(); ++i) {
      text += fmt::format(" {}", parameters.emplace_back(unused[i].front()));
      unused[i] = unused[i].subspan(1);
    }
    activations.push_back({text, [&function, parameters](Builder& b, Value* x) -> Value* {
                             return named_activation(function.name, {b, x}, parameters);
                           }});
  }
  return activations;
}

Expr read_lengths(Context& c, const Dim& steps, const Dim& batch) {
  if (!c.has_input(4)) return Expr(c.b, ops::size_value(c.b, steps)).expand({batch});
  const Expr lengths = input(c, 4, 1).to(DType::I64);
  for (const ops::Reduction extreme : {ops::Reduction::Min, ops::Reduction::Max}) {
    const Dim length = c.size(lengths.reduce(extreme, {0}));
    c.b.require(extreme == ops::Reduction::Min ? less_equal(0, length) : less_equal(length, steps),
                "expected sequence lengths from 0 to {}, found {}", {steps, length});
  }
  return lengths;
}

struct Biases {
  /// [directions, gates * hidden]
  Expr projected;
  /// [directions, hidden]
  Expr candidate;
};

Biases read_biases(Context& c, Cell cell, const Expr& recurrent_weights) {
  const Dim& width = recurrent_weights->dim(1);
  const Dim& hidden = recurrent_weights->dim(2);
  const Expr all =
      c.has_input(3)
          ? input(c, 3, 2).widened()
          : zero(c.b, input(c, 0).widened()->dtype()).expand({recurrent_weights->dim(0), 2 * width});
  c.b.require(equal(all->dim(1), 2 * width), "expected {} biases for each direction, found {}",
              {2 * width, all->dim(1)});
  const Dim late = cell == Cell::Gru ? hidden : 0;
  return {all.slice(1, 0, width) + all.slice(1, width, width - late).pad(1, 0, late),
          all.slice(1, 2 * width - late, late)};
}

struct Weights {
  /// Of an input, as [..., directions * gates * hidden].
  FunctionRef<Expr(const Expr& x)> project;
  /// [directions, gates * hidden, hidden]
  Expr recurrent;
  /// If set, it multiplies the state, and only the shape of `recurrent` counts.
  std::optional<Recurrent::Product> feed_back;
  /// If `recurrent` is of bytes, its scales and zero points.
  Values quantisation;
};

void import_layer(Context& c, Cell cell, const Weights& weights) {
  const std::string_view direction = choice(c, "direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  Recurrent op;
  op.cell = cell;
  op.backwards = direction != "forward";
  op.coupled = c.flag("input_forget");
  if (c.has("clip")) op.clip = c.real("clip");
  op.activations = read_activations(c, cell, directions);

  const bool batch_first = c.flag("layout");
  const auto swapped = [&](const Expr& x) { return batch_first ? x.move_axis(0, 1) : x; };
  const Expr x = swapped(input(c, 0, 3).widened());
  const Expr& r = weights.recurrent;
  const Dim steps = x->dim(0);
  const Dim batch = x->dim(1);
  const Dim width = directions * r->dim(1);
  const Biases biases = read_biases(c, cell, r);
  const Expr projected = weights.project(x) + biases.projected.reshape({width});
  const auto state = [&](size_t index) {
    return c.has_input(index) ? swapped(input(c, index, 3).widened())
                              : zero(c.b, x->dtype()).expand({directions, batch, r->dim(2)});
  };
  Values inputs = {projected.reshape({steps, batch, directions, r->dim(1)}), r, read_lengths(c, steps, batch),
                   state(5)};
  if (cell == Cell::Gru) inputs.push_back(biases.candidate);
  if (cell == Cell::Lstm) inputs.push_back(state(6));
  if (cell == Cell::Lstm && c.has_input(7) && ops::uniform_value(c.input(7)) != 0.0)
    inputs.push_back(input(c, 7).widened());
  op.is_quantised = !weights.quantisation.empty();
  inputs.insert(inputs.end(), weights.quantisation.begin(), weights.quantisation.end());

  // Adding the op checks the operands, whether or not its outputs are used.
  Values outputs = c.b.add_all(std::make_shared<Recurrent>(op), inputs);
  if (weights.feed_back) outputs = op.unfold(c.b, inputs, weights.feed_back);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Expr y = x.with(outputs[i]).to(c.input(0)->dtype());
    c.set_output(i, i == 0 && !batch_first ? y.move_axis(1, 2) : swapped(y));
  }
}

void import_layer(Context& c, Cell cell) {
  const Expr w = input(c, 1, 3).widened();
  const auto project = [&](const Expr& x) {
    return x.matmul(w.reshape({w->dim(0) * w->dim(1), w->dim(2)}).transpose({1, 0}));
  };
  import_layer(c, cell, {project, input(c, 2, 3).widened()});
}

/// The input, and the state at each step, are rounded to bytes for products of integers.
void dynamic_quantize_lstm(Context& c) {
  const Expr w = input(c, 1, 3);
  const Expr r = input(c, 2, 3);
  const Dims columns = {r->dim(0), r->dim(2)};
  const auto by_column = [&](size_t index) {
    const Expr given = input(c, index);
    return (given->rank() == 1 ? given.unsqueeze(1) : given).expand(columns);
  };
  const auto project = [&](const Expr& x) {
    const auto flat = [&](size_t index) { return by_column(index).reshape({1, product(columns)}); };
    const Expr codes = w.transpose({1, 0, 2}).reshape({w->dim(1), product(columns)});
    return rounded_dynamically(x).matmul(dequantised(codes, flat(8).to(DType::F32), flat(9)));
  };
  import_layer(c, Cell::Lstm,
               {.project = project,
                .recurrent = r.move_axis(1, 2),
                .quantisation = {by_column(10).to(DType::F32), by_column(11)}});
}

/// What Bahdanau's attention over the memory makes of one direction's state [batch, hidden].
class MemoryReader {
 public:
  MemoryReader(const Context& c, int64_t direction)
      : memory_(input(c, 11, 3)),
        keys_(memory_.matmul(input(c, 9, 3).at(0, direction))),
        to_query_(input(c, 8, 3).at(0, direction)),
        to_score_(input(c, 10, 2).at(0, direction)) {
    if (c.has_input(12))
      is_padding_ = counting(c.b, memory_->dim(1), 1, 2) >= input(c, 12, 1).to(DType::I64).unsqueeze(1);
    if (c.has_input(13)) layer_ = input(c, 13, 3).at(0, direction);
  }

  /// Built where the state is.
  Expr read(const Expr& state) const {
    Expr scores =
        ((state.matmul(to_query_).unsqueeze(1) + keys_).apply(Fn::Tanh) * to_score_).sum({2}).squeeze(2);
    if (is_padding_) scores = where(*is_padding_, -std::numeric_limits<double>::infinity(), scores);
    const Expr context = softmax(scores).unsqueeze(1).matmul(memory_).squeeze(1);
    return layer_ ? state.with(ops::concat(state.builder(), {state, context}, 1)).matmul(*layer_) : context;
  }

 private:
  Expr memory_, keys_, to_query_, to_score_;
  std::optional<Expr> is_padding_, layer_;
};

/// An LSTM whose input is joined by what the step before read from a memory. That depends on the state alone,
/// so it is part of the state's product, and is taken out again for the first step.
void attention_lstm(Context& c) {
  const Expr w = input(c, 1, 3);
  const Expr r = input(c, 2, 3);
  const Dim width = input(c, 0, 3)->dim(2);
  std::vector<MemoryReader> readers;
  Values from_reading, from_state;
  for (int64_t direction = 0; direction < std::min<int64_t>(c.concrete(r->dim(0)), 2); ++direction) {
    readers.emplace_back(c, direction);
    from_reading.push_back(w.at(0, direction).slice(1, width, w->dim(2) - width).transpose({1, 0}));
    from_state.push_back(r.at(0, direction).transpose({1, 0}));
  }
  const auto project = [&](const Expr& x) {
    Values parts;
    for (int64_t direction = 0; direction < std::ssize(readers); ++direction) {
      const Expr state = c.has_input(5) ? input(c, 5, 3).at(0, direction)
                                        : zero(c.b, x->dtype()).expand({x->dim(1), r->dim(2)});
      const bool goes_back = direction == 1 || c.text("direction", "") == "reverse";
      const Expr first =
          goes_back ? read_lengths(c, x->dim(0), x->dim(1)).unsqueeze(1) - 1 : zero(c.b, DType::I64);
      const Expr surplus = readers[direction].read(state).matmul(from_reading[direction]);
      parts.push_back(x.matmul(w.at(0, direction).slice(1, 0, width).transpose({1, 0})) -
                      where(equals(counting(c.b, x->dim(0), 0, 3), first), surplus, 0));
    }
    if (parts.empty()) fail("expected weights for 1 or 2 directions, found none");
    return x.with(ops::concat(c.b, parts, 2));
  };
  const auto feed_back = [&](Builder& body, Value* given, int64_t direction) -> Value* {
    const Expr state(body, given);
    return state.matmul(from_state.at(direction)) +
           readers[direction].read(state).matmul(from_reading[direction]);
  };
  import_layer(c, Cell::Lstm, {project, r, feed_back});
}

void gru(Context& c) { import_layer(c, c.flag("linear_before_reset") ? Cell::Gru : Cell::GruResetFirst); }
void lstm(Context& c) { import_layer(c, Cell::Lstm); }
void rnn(Context& c) { import_layer(c, Cell::Plain); }

constexpr Operator kTable[] = {
    {"GRU",
     gru,
     {6, "activation_alpha activation_beta activations clip direction layout linear_before_reset"}},
    {"LSTM", lstm, {8, "activation_alpha activation_beta activations clip direction input_forget layout"}},
    {"RNN", rnn, {6, "activation_alpha activation_beta activations clip direction layout"}},
    {"AttnLSTM",
     attention_lstm,
     {14, "activation_alpha activation_beta activations clip direction input_forget"},
     1,
     kMicrosoft},
    {"DynamicQuantizeLSTM",
     dynamic_quantize_lstm,
     {12, "activation_alpha activation_beta activations clip direction input_forget"},
     1,
     kMicrosoft},
};

}  // namespace

Operators recurrent_operators() { return kTable; }

}  // namespace unbent::onnx
