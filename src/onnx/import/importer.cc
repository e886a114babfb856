#include "onnx/import/importer.h"

#include <algorithm>

#include "base/cancellation.h"
#include "onnx/import/context.h"

namespace unbent::onnx {
namespace {

/// Nested control flow can take exponentially many tries, and is then run a level at a time.
constexpr int64_t kImportsPerValue = 16;
constexpr int64_t kSpareImports = 4096;

}  // namespace

Importer::Importer(const Model& model, Inputs& inputs)
    : model_(model),
      inputs_(inputs),
      values_(model.values.size()),
      budget_(kImportsPerValue * std::ssize(model.values) + kSpareImports) {}

void Importer::bind(ValueId id, Value* value) {
  if (id != kAbsent) values_[id] = value;
}

/// A static value that a branch or a body has imported cannot be seen from outside it.
bool Importer::is_imported(const Builder& b, ValueId id) const {
  const Value* value = values_[id].value_or(nullptr);
  if (value == nullptr) return values_[id].has_value();
  return value->region == nullptr || b.region()->is_within(value->region);
}

void Importer::import_static(const Builder& b, ValueId id) {
  ValueIds stack = {id};
  while (!stack.empty()) {
    const size_t height = stack.size();
    if (!is_imported(b, stack.back())) {
      const SourceNode& node = model_.static_nodes[model_.values[stack.back()].static_node];
      for (const ValueId input : node.inputs) {
        if (input != kAbsent && model_.values[input].static_node >= 0 && !is_imported(b, input))
          stack.push_back(input);
      }
      if (stack.size() > height) continue;
      import_node(b, node);
    }
    stack.pop_back();
  }
}

Value* Importer::lookup(const Builder& b, ValueId id) {
  if (id == kAbsent) return nullptr;
  const SourceValue& source = model_.values[id];
  if (source.static_node >= 0) {
    if (!is_imported(b, id)) import_static(b, id);
  } else if (!values_[id]) {
    const int input = inputs_.find(id);
    UNBENT_CHECK(input >= 0 || source.constant);
    values_[id] = input >= 0 ? inputs_.import(input) : b.graph().constant(*source.constant);
  }
  return values_[id].value_or(nullptr);
}

void Importer::import_node(Builder b, const SourceNode& node) {
  poll_cancellation();
  for (const ValueId id : node.outputs) {
    if (id != kAbsent) values_[id].reset();
  }
  b.sources = {b.graph().add_source(model_.name_of(node))};
  try {
    Context context(*this, b, node);
    node.import(context);
    for (size_t output = 0; output < node.outputs.size(); ++output) {
      if (context.wants(output) && !values_[node.outputs[output]])
        fail("the operator has no output {}", output);
    }
  } catch (const Error& error) {
    model_.blame(node, error.what());
  }
}

Values Importer::import_subgraph(const Builder& b, const SourceGraph& graph) {
  budget_ -= std::ssize(graph.nodes) + 1;
  if (budget_ < 0) throw Undecidable{"its control flow is too intricate to compile whole"};
  for (const SourceNode& node : graph.nodes) import_node(b, node);
  Values outputs;
  for (const Port& output : graph.outputs) outputs.push_back(lookup(b, output.id));
  return outputs;
}

bool Subregion::binds(const Dim& size) const {
  return std::ranges::any_of(size.symbols(), [&](int symbol) {
    return !b.region()->outer->is_within(b.graph().symbol_region(symbol));
  });
}

Elements Subregion::seen_outside(Elements elements) const {
  for (std::optional<Dim>& size : elements.shape) {
    if (size && binds(*size)) size.reset();
  }
  return elements;
}

}  // namespace unbent::onnx
