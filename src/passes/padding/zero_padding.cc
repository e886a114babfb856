// Gives zeros at masked positions. Nothing needs those rows then, which `pack_rows` finds for itself.

#include <algorithm>

#include "passes/padding/masks.h"
#include "passes/padding/padding.h"

namespace unbent::passes {
namespace {

using namespace padding;
using ops::Expr;

/// Models mask with -10,000 or less.
constexpr double kLeastDepth = 5000;

/// What the queries are made of, if the keys are made of some of the same rows.
std::optional<Layouts> rows_of_self_attention(const Node& attention, int batch_axis,
                                              const Variance& variance) {
  const RowSpace space = space_of_keys(attention, batch_axis);
  const Value* q = attention.inputs[0];
  if (q->dim(-2) != space.length || (batch_axis >= 0 && q->dim(batch_axis) != space.batch))
    return std::nullopt;
  const RowLayout layout = ops::attention_layout(q->rank(), batch_axis);
  if (!space.holds(layout, q->shape()) ||
      !space.holds(result_layout(attention, batch_axis), attention.output()->shape()))
    return std::nullopt;
  Layouts of_queries;
  Layouts of_keys;
  trace_back(space, q, layout, of_queries);
  trace_back(space, attention.inputs[1], layout, of_keys);
  // A projection shows that the axis is not that of the heads.
  const auto is_shared = [&](const Layouts::value_type& entry) {
    const auto found = of_queries.find(entry.first);
    return found != of_queries.end() && found->second == entry.second && variance.varies(entry.first) &&
           !entry.second.uses(entry.first->rank() - 1);
  };
  return std::ranges::any_of(of_keys, is_shared) ? std::optional(of_queries) : std::nullopt;
}

/// Adds what is made row by row from the attention's result, or from what is there already.
void trace_forward(const Node& attention, int batch_axis, Layouts& found) {
  const RowSpace space = space_of_keys(attention, batch_axis);
  found.emplace(attention.output(), result_layout(attention, batch_axis));
  for (const Node* node : attention.parent->nodes()) {
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const auto input = found.find(node->inputs[i]);
      if (input == found.end()) continue;
      if (const std::optional<RowWise> rows = rows_from_input(space, *node, i, input->second))
        found.emplace(node->output(), rows->result);
    }
  }
}

Value* with_zeros(const Expr& x, const RowLayout& layout, const Node& attention, int batch_axis,
                  const Variance& variance) {
  Builder& b = x.builder();
  const RowSpace space = space_of_keys(attention, batch_axis);
  const Expr levels = Biases(b, attention, variance).levels;
  const Expr depth(b, ops::scalar(b, DType::F32, kLeastDepth));
  // The last query of a causal model may be the only one to see its key.
  const Expr last = levels.slice(-2, levels->dim(-2) - 1, 1);
  const Expr shown = Sight(levels, depth, batch_axis).seen | any_along(!(last < -depth), batch_axis, -1);
  Dims shape = x->shape();
  for (int axis = 0; axis < x->rank(); ++axis) shape[axis] = layout.uses(axis) ? shape[axis] : 1;
  const Dim rows = space.batch * space.length;
  const Expr table = shown.expand({space.batch, space.length})
                         .reshape({rows, 1})
                         .expand({rows, floor_div(product(shape), rows)});
  return where(space.from_table(table, layout, shape), x, ops::zero(b, x->dtype()));
}

}  // namespace

void zero_padding(Rewriter& rewriter) {
  Graph& graph = rewriter.graph();
  // Those are not the model's outputs.
  if (graph.results_reach_jump) return;
  const Variance variance(graph);
  Node* yield = graph.root()->yield;
  const Values results = yield->inputs;
  std::vector<Node*> nodes = graph.root()->nodes();
  // A result takes the mask of the last attention whose rows it has.
  std::ranges::reverse(nodes);
  for (const Node* node : nodes) {
    if (!is_masked_attention(*node, variance)) continue;
    for (const int batch_axis : possible_batch_axes(*node, variance)) {
      std::optional<Layouts> found = rows_of_self_attention(*node, batch_axis, variance);
      if (!found) continue;
      trace_forward(*node, batch_axis, *found);
      for (size_t i = 0; i < results.size(); ++i) {
        const auto rows = found->find(results[i]);
        if (rows == found->end() || yield->inputs[i] != results[i] || results[i]->producer == nullptr)
          continue;
        Builder b(graph, yield);
        b.sources = results[i]->producer->sources;
        graph.set_input(yield, i, with_zeros({b, results[i]}, rows->second, *node, batch_axis, variance));
      }
      break;
    }
  }
}

}  // namespace unbent::passes
