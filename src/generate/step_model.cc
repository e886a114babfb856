#include "generate/step_model.h"

#include <algorithm>

#include "base/check.h"
#include "onnx/import/context.h"
#include "onnx/read/normalise.h"
#include "ops/build.h"

namespace unbent::generation {
namespace {

using onnx::SourceNode;
using onnx::ValueId;

/// The pass push_slices moves this slice up, so that the other positions are never computed.
void import_last_logits(onnx::Context& c) {
  Value* logits = c.input(0);
  if (!is_float(logits->dtype()) || (logits->rank() != 2 && logits->rank() != 3))
    fail("expected logits [batch, length, vocabulary], found {}", to_string(logits->fact));
  if (logits->rank() == 3) logits = ops::squeeze(c.b, ops::slice(c.b, logits, 1, logits->dim(1) - 1, 1), 1);
  c.set_output(ops::cast(c.b, logits, DType::F32));
}

}  // namespace

onnx::Model with_branch(const onnx::Model& model, const Ports& ports, bool uses_cache) {
  onnx::Model chosen = model;
  // An engine file's optimised graphs are those of the whole model.
  chosen.engine.graphs = {};
  const ValueInfo* choice = ports.find(Role::UsesCache);
  if (choice == nullptr) return chosen;
  const ValueId condition = find_port(model.graph.inputs, choice->name)->id;
  std::vector<SourceNode>& nodes = chosen.graph.nodes;
  for (SourceNode& node : std::exchange(nodes, {})) {
    if (node.control != onnx::Control::If || node.inputs.front() != condition) {
      nodes.push_back(std::move(node));
      continue;
    }
    onnx::SourceGraph& branch = node.graphs[uses_cache ? 0 : 1];
    std::ranges::move(branch.nodes, std::back_inserter(nodes));
    for (size_t i = 0; i < node.outputs.size(); ++i)
      nodes.push_back(
          {.op_type = "Identity", .inputs = {branch.outputs[i].id}, .outputs = {node.outputs[i]}});
  }
  onnx::normalise(chosen);
  return chosen;
}

onnx::Model step_model(onnx::Model model, const Ports& ports, bool uses_cache) {
  const std::vector<onnx::Port> given = std::exchange(model.graph.outputs, {});
  const ValueId logits = model.add_value("last logits");
  model.graph.nodes.push_back({.op_type = "LastLogits",
                               .domain = "unbent.generate",
                               .import = import_last_logits,
                               .inputs = {find_port(given, ports.logits)->id},
                               .outputs = {logits}});
  model.graph.outputs.push_back({logits, {.name = ports.logits}});
  for (const CachePort& cache : ports.caches) {
    if (cache.kind != CachePort::Kind::Encoder || !uses_cache)
      model.graph.outputs.push_back(*find_port(given, cache.present));
  }
  onnx::normalise(model);
  std::erase_if(model.graph.inputs, [&](const onnx::Port& input) { return !model.values[input.id].used; });
  return model;
}

}  // namespace unbent::generation
