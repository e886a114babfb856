#include "backends/cuda/appends.h"

#include <algorithm>

#include "backends/common/builtins.h"
#include "backends/cuda/movement.h"
#include "ir/core_ops.h"
#include "ops/movement.h"

namespace unbent::cuda {

Facts Appends::infer(Inference& in) const {
  Facts facts;
  for (size_t i = 0; i < each.size(); ++i)
    facts.push_back({.dtype = in[2 * i].dtype, .shape = each[i].shape});
  return facts;
}

bool grows_a_cache(const Node& node) {
  const auto* concat = node.as<ops::Concat>();
  return concat != nullptr && node.parent->owner == nullptr && node.inputs[0]->region == node.parent &&
         node.inputs[0]->producer == nullptr && !node.inputs[0]->dim(concat->axis).is_constant() &&
         std::ranges::count(node.output()->users, node.parent->yield) > 0;
}

void join_appends(passes::Rewriter& rewriter) {
  for_each_node(rewriter.graph().root(), [&](Node* loop) {
    if (loop->as<Loop>() == nullptr) return;
    Node* yield = loop->regions[0]->yield;
    Appends op;
    Values inputs;
    Values results;
    for (const Node* node : loop->regions[0]->nodes()) {
      if (!is_append(*node) || node->inputs.size() != 2 || node->output()->users != std::vector{yield})
        continue;
      op.each.push_back({node->as<ops::Concat>()->axis, node->output()->shape()});
      inputs.insert(inputs.end(), node->inputs.begin(), node->inputs.end());
      results.push_back(node->output());
    }
    if (results.size() < 2 || !rewriter.admit("join appends", *loop)) return;
    Builder b(rewriter.graph(), yield);
    b.sources = results[0]->producer->sources;
    const Values joined = b.add_all(std::make_shared<Appends>(std::move(op)), inputs);
    for (size_t i = 0; i < results.size(); ++i) rewriter.replace(results[i], joined[i]);
  });
}

Lowered lower_appends(const Node& node, Lowering& with) {
  const auto& op = *node.as<Appends>();
  // The outputs share only counted memory, never the arena's.
  if (op.reserves) {
    const auto reserve = [axis = op.each[0].axis, added = with.sizes.scalar(*op.reserves)](Call& call) {
      grow_state(call, call.input(0), 0, axis, call.size(added));
    };
    return lowered_as(node, reserve, Placement::Own);
  }
  std::vector<int> axes(op.each.size());
  std::ranges::transform(op.each, axes.begin(), &Appends::Append::axis);
  const auto run = [axes](Call& call) {
    CopyGroup copies(call);
    for (size_t i = 0; i < axes.size(); ++i) {
      const View& state = call.input(2 * i);
      const View& part = call.input(2 * i + 1);
      grow_state(call, state, i, axes[i], part.dim(axes[i]));
      copies.add(part, call.output(i), axes[i], state.dim(axes[i]));
    }
    copies.launch();
  };
  return lowered_as(node, run, Placement::Own);
}

}  // namespace unbent::cuda
