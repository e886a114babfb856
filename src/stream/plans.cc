#include "stream/plans.h"

#include <algorithm>

#include "passes/passes.h"
#include "stream/flow.h"
#include "stream/rules.h"

namespace unbent::stream {
namespace {

/// The streamed inputs share one symbol. Every other size is fixed, unless this is a draft.
Hints hints_for(const Stages& stages, const Axes& axes, std::span<const Datum> inputs, bool is_draft) {
  Hints hints = is_draft ? stages.declared() : Hints();
  const std::vector<onnx::Port>& ports = stages.model().graph.inputs;
  for (size_t i = 0; !is_draft && i < inputs.size(); ++i) {
    if (const auto* tensor = std::get_if<Tensor>(&inputs[i])) {
      hints[ports[i].id] = {tensor->dtype(), {tensor->shape().begin(), tensor->shape().end()}};
    }
  }
  const Dim time = Dim::symbol(INT32_MAX, "time", {.low = 1});
  for (const auto& [input, axis] : axes) hints.at(ports[input].id).shape[axis] = time;
  return hints;
}

Clock clock_of(const Guards& guards, const Axes& axes) {
  for (const auto& [symbol, place] : guards.symbols) {
    if (axes.contains(place.input) && axes.at(place.input) == place.index && !place.is_element)
      return Clock(symbol);
  }
  fail("cannot stream the model: it does not use the streamed input");
}

void expect_one_stage(const onnx::Model& model, const ImportedStage& stage) {
  if (stage.plan.ending != StagePlan::Ending::Finished) {
    fail("cannot stream node '{}': {}", model.name_of(model.graph.nodes[stage.plan.end]), stage.plan.reason);
  }
  const Values& results = stage.graph->root()->results();
  if (results.size() != model.graph.outputs.size() || std::ranges::any_of(results, &Value::is_sequence)) {
    fail("cannot stream the model: its outputs must be tensors");
  }
}

/// What the importer assumed of the length, such as that it is not 1 where a squeeze has no axes.
std::vector<Check> assumptions_of(const Guards& guards, const Clock& clock) {
  std::vector<Check> checks;
  for (const auto& [size, value] : guards.expressions) {
    if (!clock.affects(size)) continue;
    if (clock.settled(size) != value)
      fail("cannot stream the model: its ranks or operators depend on the length of the input");
    checks.push_back({equal(size, value), "it treats that length unlike longer ones"});
  }
  return checks;
}

}  // namespace

std::shared_ptr<const Plan> Plans::draft(const Axes& axes) {
  std::vector<Datum> inputs;
  for (const auto& [id, declared] : model().graph.inputs) {
    const int input = static_cast<int>(inputs.size());
    Datum& datum = inputs.emplace_back();
    if (!axes.contains(input) && (model().values[id].overridable || declared.is_optional)) continue;
    if (!declared.shape || declared.is_sequence) {
      fail("cannot stream the model: input '{}' must be a tensor of declared rank", declared.name);
    }
    Shape shape;
    for (const auto& size : *declared.shape)
      shape.push_back(std::holds_alternative<int64_t>(size) ? std::get<int64_t>(size) : 1);
    if (axes.contains(input)) shape[axes.at(input)] = Clock::kLong;
    datum = repeated(declared.dtype.value_or(DType::F32), std::move(shape));
  }
  return drafts_.find_or_make(axes, inputs, [&] { return make(axes, inputs, true); });
}

std::shared_ptr<const Plan> Plans::plan(const Axes& axes, std::span<const Datum> inputs) {
  return plans_.find_or_make(axes, inputs, [&] { return make(axes, inputs, false); });
}

Plans::Cache::Guarded Plans::make(const Axes& axes, std::span<const Datum> inputs, bool is_draft) const {
  stages_.expect_files_unchanged();
  const ImportedStage stage = import_stage({model(), model().graph, 0, stages_.first().inputs, inputs,
                                            hints_for(stages_, axes, inputs, is_draft)});
  expect_one_stage(model(), stage);
  const Clock clock = clock_of(stage.plan.guards, axes);
  const std::vector<Check> assumptions = assumptions_of(stage.plan.guards, clock);

  Graph& graph = *stage.graph;
  sweep(graph);
  expose_padding(graph, clock);
  // A transpose between two windows would be a segment of its own.
  passes::Rewriter rewriter(graph);
  passes::sink_transposes(rewriter);
  expose_scans(graph, clock);
  sweep(graph);

  std::map<const Value*, int> streamed;
  for (size_t i = 0; i < stage.plan.parameters.size(); ++i) {
    if (const auto axis = axes.find(stage.plan.parameters[i]); axis != axes.end())
      streamed[graph.root()->params[i]] = axis->second;
  }
  const Timeline timeline(graph, clock, streamed);
  Plan plan = is_draft ? Plan{.clock = clock, .outline = outline_of(timeline)}
                       : compile_plan(timeline, stage.plan.parameters, stages_.compiler());
  plan.checks.insert(plan.checks.end(), assumptions.begin(), assumptions.end());
  return {stage.plan.guards, std::make_shared<const Plan>(std::move(plan))};
}

}  // namespace unbent::stream
