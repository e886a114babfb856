// PyTorch's spellings of a loop along time, put in the form that `loop_rule` knows.

#include <algorithm>
#include <cmath>

#include "base/elements.h"
#include "ir/core_ops.h"
#include "ops/build.h"
#include "ops/map.h"
#include "ops/movement.h"
#include "ops/views.h"
#include "stream/rules.h"

namespace unbent::stream {
namespace {

/// A scalar state that grows by a fixed amount at each iteration.
struct Counter {
  Dim symbol;
  Pace pace;
};

std::vector<Counter> counters_of(const Node& loop) {
  std::vector<Counter> counters{{loop.as<Loop>()->iteration, {}}};
  const Region& body = *loop.regions[0];
  for (size_t state = 0; state < loop.inputs.size(); ++state) {
    const std::optional<Dims>& first = loop.inputs[state]->fact.contents;
    const std::optional<Dims>& now = body.params[state]->fact.contents;
    const std::optional<Dims>& next = body.results()[state]->fact.contents;
    if (!first || !now || !next || now->size() != 1) continue;
    const Dim stride = next->front() - now->front();
    if (first->front().is_constant() && stride.is_constant() && stride.value() > 0)
      counters.push_back({now->front(), {first->front().value(), stride.value()}});
  }
  return counters;
}

/// The number that a Map of one operand divides it by, where that is whole: 1 for a cast.
std::optional<int64_t> divisor_of(const Node& node) {
  const auto* map = node.as<ops::Map>();
  if (map == nullptr || node.inputs.size() != 1) return node.op->is_view() ? std::optional(1) : std::nullopt;
  const Formula& steps = map->formula;
  const Step& last = steps.back();
  if (steps.size() == 2 && last.fn == Fn::Cast && (last.dtype == DType::F32 || last.dtype == DType::F64))
    return 1;
  if (steps.size() != 3 || last.fn != Fn::Div || steps[last.args[0]].fn != Fn::Input) return std::nullopt;
  const double divisor = steps[last.args[1]].real;
  const bool is_whole = divisor >= 1 && divisor <= INT32_MAX && divisor == std::floor(divisor);
  return is_whole ? std::optional(static_cast<int64_t>(divisor)) : std::nullopt;
}

/// The operand of the Map that makes the value, if that applies `fn` and nothing else.
const Value* operand_of(const Value* value, Fn fn) {
  const auto* map = value != nullptr ? value->made_by<ops::Map>() : nullptr;
  return map != nullptr && map->formula.size() == 2 && map->formula[1].fn == fn ? value->producer->inputs[0]
                                                                                : nullptr;
}

/// TorchScript counts the trips of `range(1, n, 2)` in floats, as ceil((n - 1) / 2).
std::optional<Dim> trips_of_range(const Graph& graph, const Dim& trips) {
  const Value* value = trips.kind() == Dim::Kind::Symbol ? graph.symbol_value(trips.symbol_id()) : nullptr;
  if (value == nullptr || value->made_by<ReadSizes>() == nullptr || value->dtype() != DType::I64)
    return std::nullopt;
  value = operand_of(operand_of(value->producer->inputs[0], Fn::Cast), Fn::Ceil);
  for (int64_t divisor = 1; value != nullptr; value = value->producer->inputs[0]) {
    if (const std::optional<Dims>& count = value->fact.contents)
      return count->size() == 1 ? std::optional(ceil_div(count->front(), divisor)) : std::nullopt;
    const std::optional<int64_t> more =
        value->producer != nullptr ? divisor_of(*value->producer) : std::nullopt;
    if (!more || (*more > 1 && divisor > 1)) break;
    divisor *= *more;
  }
  return std::nullopt;
}

/// The loop with a count of trips that shows how it follows the length, in place of floats or of `while t <
/// n`.
Loop counted(const Graph& graph, const Clock& clock, const Node& node) {
  const Loop& loop = *node.as<Loop>();
  if (loop.trips == INT64_MAX && loop.repeat.kind() == Dim::Kind::Less) {
    for (const auto& [symbol, pace] : counters_of(node)) {
      const Dim end = loop.repeat.operands()[1] - loop.repeat.operands()[0] + symbol + pace.stride;
      const bool is_fixed = std::ranges::all_of(end.symbols(), [&](int each) { return clock.knows(each); });
      if (is_fixed && loop.enter == less(pace.first, end))
        return {loop.iteration, ceil_div(end - pace.first, pace.stride), 1, 1};
    }
  }
  return {loop.iteration, trips_of_range(graph, loop.trips).value_or(loop.trips), loop.enter, loop.repeat};
}

/// Moves the reads of frames out of the branches in a loop's body, with their checks of range.
void hoist_reads(Graph& graph, const Clock& clock, const Node& loop) {
  Region* body = loop.regions[0];
  for (Node* branch : body->nodes()) {
    if (branch->as<If>() == nullptr) continue;
    const auto hoist = [&](Node* inner) {
      const auto* slice = inner->as<ops::Slice>();
      const auto* require = inner->as<Require>();
      const bool reads = slice != nullptr ? clock.growth(inner->inputs[0]->dim(slice->axis)) > 0
                                          : require != nullptr && clock.affects(require->check.condition);
      const Needs needs = needs_of(graph, inner);
      if (reads &&
          std::ranges::all_of(needs.values, [&](Value* value) { return body->is_within(value->region); }) &&
          std::ranges::all_of(needs.symbols,
                              [&](int each) { return body->is_within(graph.symbol_region(each)); })) {
        graph.move_before(inner, branch);
      }
    };
    for (Region* region : branch->regions) for_each_node(region, hoist);
  }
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
  const std::optional<Pace> pace = pace_of(*loop, *place);
  if (!pace || pace->stride != 1) return;
  const Dim lead = pace->first;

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

std::optional<Pace> pace_of(const Node& loop, const Dim& place) {
  const int64_t first = place.evaluate([](int /*symbol*/) { return 0; });
  const int64_t factor = (Dim(place.evaluate([](int /*symbol*/) { return 1; })) - first).value();
  for (const auto& [symbol, pace] : counters_of(loop)) {
    if (place != symbol * factor + first) continue;
    const Pace found{(Dim(pace.first) * factor + first).value(), (Dim(pace.stride) * factor).value()};
    if (found.first >= 0 && found.stride > 0 && std::max(found.first, found.stride) <= INT32_MAX)
      return found;
  }
  return std::nullopt;
}

void expose_scans(Graph& graph, const Clock& clock) {
  for (Node* node : graph.root()->nodes()) {
    if (node->as<Loop>() == nullptr) continue;
    const auto loop = std::make_shared<Loop>(counted(graph, clock, *node));
    if (clock.growth(loop->trips) <= 0) continue;
    node->op = loop;
    hoist_reads(graph, clock, *node);
    for (size_t state = 0; state < node->inputs.size(); ++state)
      grow_in_place_of_writing(graph, clock, node, state);
  }
}

}  // namespace unbent::stream
