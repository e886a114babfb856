// PyTorch's spellings of a loop along time, put in the form that `loop_rule` knows.

#include <algorithm>

#include "api/stream/rules.h"
#include "base/elements.h"
#include "ir/core_ops.h"
#include "ops/build.h"
#include "ops/map.h"
#include "ops/movement.h"
#include "ops/views.h"

namespace unbent::stream {
namespace {

/// Whether the node gives its operand back, if that is a whole number.
bool keeps_whole_numbers(const Node& node) {
  const auto* map = node.as<ops::Map>();
  if (map == nullptr || node.inputs.size() != 1) return node.op->is_view();
  const Formula& steps = map->formula;
  const Step& last = steps.back();
  if (last.dtype != DType::I64 && last.dtype != DType::F32 && last.dtype != DType::F64) return false;
  if (steps.size() == 2) return last.fn == Fn::Cast || last.fn == Fn::Ceil;
  return steps.size() == 3 && last.fn == Fn::Div && steps[last.args[0]].fn == Fn::Input &&
         steps[last.args[1]].fn == Fn::Literal && steps[last.args[1]].real == 1;
}

/// TorchScript counts the trips of `range(1, n)` in floats.
Dim exact_trips(const Graph& graph, const Dim& trips) {
  const Value* value = trips.kind() == Dim::Kind::Symbol ? graph.symbol_value(trips.symbol_id()) : nullptr;
  if (value == nullptr || value->made_by<ReadSizes>() == nullptr || product(value->shape()) != 1)
    return trips;
  value = value->producer->inputs[0];
  while (!value->fact.contents && value->producer != nullptr && keeps_whole_numbers(*value->producer))
    value = value->producer->inputs[0];
  return value->fact.contents && value->fact.contents->size() == 1 ? value->fact.contents->front() : trips;
}

/// What every `period`th element from `first` on is, if they are provably all the same.
std::optional<Dim> common_element(const Value* value, int64_t first, int64_t period) {
  Dims elements = value->fact.contents.value_or(Dims());
  if (elements.empty() && value->constant() != nullptr) {
    const std::vector<int64_t> numbers = to_integers(*value->constant());
    elements.assign(numbers.begin(), numbers.end());
  }
  for (int64_t i = first; i < std::ssize(elements); i += period) {
    if (elements[i] != elements[first]) return std::nullopt;
  }
  if (!elements.empty()) return elements[first];
  const Node* maker = value->producer;
  if (maker == nullptr) return std::nullopt;
  if (period == 1 && maker->op->is_view()) return common_element(maker->inputs[0], 0, 1);
  const auto* concat = maker->as<ops::Concat>();
  const bool joins_columns =
      concat != nullptr && concat->axis == value->rank() - 1 &&
      std::ranges::all_of(maker->inputs, [](const Value* part) { return part->dim(-1) == 1; });
  return joins_columns && period > 1 ? common_element(maker->inputs[first], 0, 1) : std::nullopt;
}

/// The one place along `axis` that the value's ScatterND writes.
std::optional<Dim> frame_written(const Value* value, int axis) {
  if (value->made_by<ops::ScatterND>() == nullptr) return std::nullopt;
  const Value* indices = value->producer->inputs[1];
  const Dim& width = indices->dim(-1);
  return width.is_constant() && axis < width.value() ? common_element(indices, axis, width.value())
                                                     : std::nullopt;
}

/// `out = zeros(time); out[0] = ...; for t in range(1, time): out[t] = ...` becomes a state that starts with
/// its first frames and grows by Concat. The loop keeps its facts, which from then on tell how long the
/// state ends.
void grow_in_place_of_writing(Graph& graph, const Clock& clock, Node* loop, size_t state) {
  Region* body = loop->regions[0];
  Value* param = body->params[state];
  const Value* result = body->results()[state];
  Dims shape = param->shape();
  const auto time = std::ranges::find_if(shape, [&](const Dim& size) { return clock.growth(size) > 0; });
  if (time == shape.end() || param->is_sequence()) return;
  const int axis = static_cast<int>(time - shape.begin());
  const std::optional<Dim> place = frame_written(result, axis);
  if (!place || result->producer->inputs[0] != param || result->users.size() != 1) return;
  const Dim lead = *place - loop->as<Loop>()->iteration;
  if (!lead.is_constant() || lead.value() < 0) return;

  std::vector<const Node*> first_writes;
  const Value* blank = loop->inputs[state];
  while (const std::optional<Dim> written = frame_written(blank, axis)) {
    if (both(less_equal(0, *written), less(*written, lead)) != 1) return;
    first_writes.insert(first_writes.begin(), blank->producer);
    blank = blank->producer->inputs[0];
  }
  if (blank->made_by<ops::Expand>() == nullptr || blank->producer->inputs[0]->dim(axis) != 1) return;

  Builder outside(graph, loop);
  outside.sources = loop->sources;
  const auto blank_frames = [&](const Dim& count) {
    *time = count;
    return ops::expand(outside, blank->producer->inputs[0], shape);
  };
  Value* prefix = blank_frames(lead);
  for (const Node* write : first_writes)
    prefix = outside.add_all(write->op, {prefix, write->inputs[1], write->inputs[2]}).front();

  const Node& write = *result->producer;
  Builder b(graph, body);
  b.sources = write.sources;
  std::vector<int64_t> kept(write.inputs[1]->dim(-1).value(), 1);
  kept[axis] = 0;
  Value* indices =
      ops::apply(b, Fn::Mul, {write.inputs[1], b.constant(Tensor::of({std::ssize(kept)}, kept))});
  Value* frame = b.add_all(write.op, {blank_frames(1), indices, write.inputs[2]}).front();
  graph.set_input(body->yield, state, b.add(ops::Concat(axis), {param, frame}));
  graph.set_input(loop, state, prefix);
}

}  // namespace

void expose_scans(Graph& graph, const Clock& clock) {
  for (Node* node : graph.root()->nodes()) {
    const auto* loop = node->as<Loop>();
    if (loop == nullptr) continue;
    const Dim trips = exact_trips(graph, loop->trips);
    if (clock.growth(trips) <= 0) continue;
    node->op = std::make_shared<Loop>(loop->iteration, trips, loop->enter, loop->repeat);
    for (size_t state = 0; state < node->inputs.size(); ++state)
      grow_in_place_of_writing(graph, clock, node, state);
  }
}

}  // namespace unbent::stream
