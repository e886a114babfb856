#include "compile/output_facts.h"

#include <algorithm>

namespace unbent {
namespace {

using Dimension = ValueInfo::Dimension;

/// A plan whose facts hold for all inputs, if the declarations are enough to make one.
std::optional<StagePlan> plan_for_all_inputs(const Stages& stages) {
  const onnx::Model& model = stages.model();
  // Only the first keeps sizes of one name equal, but it may presume what is merely usual.
  std::vector<Evidence> kinds{Evidence::Declared, Evidence::Doubted};
  // Most often, loading has tried it.
  for (const std::shared_ptr<const Variant>& variant : stages.first().variants->values()) {
    const StagePlan& plan = variant->plan;
    if (plan.evidence != Evidence::Declared) continue;
    if (!plan.guards.expressions.empty())
      kinds = {Evidence::Doubted};
    else if (!plan.hints.empty())
      return plan;
  }
  const onnx::ValueIds& ids = stages.first().inputs;
  const std::vector<Datum> data = make_up_data(model, ids, stages.declared());
  for (const Evidence evidence : kinds) {
    try {
      stages.expect_files_unchanged();
      StagePlan plan = import_stage({model, model.graph, 0, ids, data, stages.declared(), evidence}).plan;
      if (plan.guards.expressions.empty()) return plan;
    } catch (const NeedsInputs&) {
      continue;
    } catch (const Error&) {
      continue;
    }
  }
  return std::nullopt;
}

/// A number, the name of an input's size, or unknown.
Dimension dimension_of(const Dim& size, const StagePlan& plan, const onnx::Model& model) {
  if (size.is_constant()) return size.value();
  const auto found = size.kind() == Dim::Kind::Symbol ? plan.guards.symbols.find(size.symbol_id())
                                                      : plan.guards.symbols.end();
  if (found == plan.guards.symbols.end() || found->second.is_element) return {};
  const auto& shape = model.graph.inputs[found->second.input].declared.shape;
  return shape ? shape->at(found->second.index) : Dimension();
}

void add_shape(ValueInfo& output, const Fact& fact, const StagePlan& plan, const onnx::Model& model) {
  // Exporters write a rank of 0 for one that they do not know.
  if (!output.shape || output.shape->size() != fact.shape.size()) output.shape.emplace(fact.shape.size());
  for (size_t axis = 0; axis < fact.shape.size(); ++axis) {
    Dimension& declared = (*output.shape)[axis];
    if (fact.shape[axis].is_constant() || std::holds_alternative<std::monostate>(declared))
      declared = dimension_of(fact.shape[axis], plan, model);
  }
}

void add_type(ValueInfo& output, const Fact& fact) {
  if (output.dtype) return;
  output.dtype = fact.dtype;
  output.is_sequence = fact.elements.has_value();
}

/// Types do not depend on the inputs, so made-up ones tell them, as far as the stages take those.
void add_types_by_trial(std::vector<ValueInfo>& outputs, const Stages& stages) {
  const onnx::Model& model = stages.model();
  StagePlan plan{.hints = stages.declared()};
  for (const auto& [id, declared] : model.graph.inputs)
    plan.hints.try_emplace(id, Fact{.dtype = declared.dtype.value_or(DType::F32), .shape = {1, 1}});
  try {
    stages.expect_files_unchanged();
    for (onnx::ValueIds ids = stages.first().inputs;; ids = onnx::live_values(model, model.graph, plan.end)) {
      const std::vector<Datum> data = make_up_data(model, ids, plan.hints);
      plan = import_stage({model, model.graph, plan.end, ids, data, plan.hints}).plan;
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (const auto fact = plan.hints.find(model.graph.outputs[i].id); fact != plan.hints.end())
          add_type(outputs[i], fact->second);
      }
      if (plan.ending != StagePlan::Ending::Cut) return;
    }
  } catch (const Error&) {
    return;
  }
}

}  // namespace

std::vector<ValueInfo> infer_outputs(const Stages& stages) {
  const onnx::Model& model = stages.model();
  std::vector<ValueInfo> outputs;
  outputs.reserve(model.graph.outputs.size());
  for (const onnx::Port& port : model.graph.outputs) outputs.push_back(port.declared);
  const auto is_complete = [](const ValueInfo& output) {
    const auto is_fixed = [](const Dimension& size) { return std::holds_alternative<int64_t>(size); };
    return output.dtype && output.shape && !output.shape->empty() &&
           std::ranges::all_of(*output.shape, is_fixed);
  };
  if (std::ranges::all_of(outputs, is_complete)) return outputs;

  if (const std::optional<StagePlan> plan = plan_for_all_inputs(stages)) {
    // A feed may replace a default with a tensor of another shape.
    const bool has_open_default = std::ranges::any_of(model.graph.inputs, [&](const onnx::Port& input) {
      const auto& shape = input.declared.shape;
      return model.values[input.id].overridable && !(shape && shape->empty()) && !is_complete(input.declared);
    });
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto fact = plan->hints.find(model.graph.outputs[i].id);
      if (fact == plan->hints.end()) continue;
      add_type(outputs[i], fact->second);
      if (!fact->second.elements && !has_open_default) add_shape(outputs[i], fact->second, *plan, model);
    }
  }
  if (std::ranges::any_of(outputs, [](const ValueInfo& output) { return !output.dtype; }))
    add_types_by_trial(outputs, stages);
  return outputs;
}

}  // namespace unbent
