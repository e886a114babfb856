#include "bisect/node_runner.h"

#include <algorithm>
#include <set>

#include "ir/copier.h"
#include "ir/core_ops.h"

namespace unbent::bisecting {

bool NodeRunner::can_run(const Node& node) {
  return !node.outputs.empty() && node.op->is_deterministic() &&
         (node.regions.empty() || node.as<Group>() != nullptr);
}

NodeRunner::NodeRunner(const Graph& graph, const Node& node, const Compiler& compiler) {
  const Needs needs = needs_of(graph, &node);
  std::set<int> ids(needs.symbols.begin(), needs.symbols.end());
  for (Value* operand : needs.values) {
    if (std::ranges::count(operands_, operand) == 0) operands_.push_back(operand);
    for (const Dim& size : operand->shape()) ids.insert(size.symbols().begin(), size.symbols().end());
  }

  Graph alone;
  for (int id = 0; id < graph.symbol_count(); ++id) {
    const Dim symbol = alone.new_symbol("size", {});
    if (!ids.contains(id)) continue;
    symbols_.push_back(symbol);
    alone.add_param(alone.root(), {.dtype = DType::I64, .contents = Dims{symbol}});
  }
  Copier copier(graph, alone);
  for (const Value* operand : operands_) {
    copier.match(operand, alone.add_param(alone.root(), {.dtype = operand->dtype(),
                                                         .shape = operand->shape(),
                                                         .elements = operand->fact.elements}));
  }
  alone.set_results(alone.root(), copier.copy(node, alone.root())->outputs);
  executable_ = compiler.lower(alone);
}

std::vector<Datum> NodeRunner::run(const ops::Moment& moment, RunControl& control) const {
  std::vector<Datum> inputs;
  for (const Dim& symbol : symbols_) inputs.emplace_back(Tensor::of<int64_t>({}, {moment.size(symbol)}));
  for (const Value* operand : operands_) {
    auto* tensor = std::get_if<Tensor>(&inputs.emplace_back(moment.value(operand)));
    // A view of a constant may lie unaligned in the model's bytes.
    if (tensor != nullptr && reinterpret_cast<uintptr_t>(tensor->data()) % size_of(tensor->dtype()) != 0)
      *tensor = tensor->clone();
  }
  return executable_->run(inputs, control);
}

}  // namespace unbent::bisecting
