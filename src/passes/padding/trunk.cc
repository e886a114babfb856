#include "passes/padding/trunk.h"

#include <algorithm>

#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/views.h"
#include "passes/padding/masks.h"

namespace unbent::passes::padding {
namespace {

/// A trunk starts at a norm or a product. The cheaper work before one would have more inputs to pack.
std::optional<RowWise> start_at(const RowSpace& space, const Value* value, const RowLayout& layout,
                                const Variance& variance) {
  const Node* node = value->producer;
  if (node == nullptr || node->inputs.empty() || !variance.varies(value) ||
      node->op->sensitivity(node->inputs, 0) != Sensitivity::Hides)
    return std::nullopt;
  return rows_from_result(space, *node, layout);
}

class Finder {
 public:
  Finder(const Graph& graph, RowSpace space, const Variance& variance)
      : graph_(graph), variance_(variance), trunk_{std::move(space)} {}

  Trunk find(int rank, int batch_axis) && {
    const std::vector<Node*> nodes = graph_.root()->nodes();
    for (const Node* node : nodes) {
      if (!is_masked_attention(*node, variance_) || node->output()->rank() != rank) continue;
      for (const Value* operand : std::span(node->inputs).first(3)) {
        const bool has_rows = operand->dim(-2) == trunk_.space.length &&
                              (batch_axis < 0 || operand->dim(batch_axis) == trunk_.space.batch);
        if (has_rows) trace_back(trunk_.space, operand, ops::attention_layout(rank, batch_axis), attended_);
      }
    }
    for (Node* node : nodes) visit(node);
    if (any_packed(graph_.root()->results()))
      object("an output holds them (skip_padding gives zeros instead)");
    return std::move(trunk_);
  }

 private:
  const RowLayout* packed(const Value* value) const {
    const auto found = trunk_.layouts.find(value);
    return found != trunk_.layouts.end() ? &found->second : nullptr;
  }
  bool any_packed(const Values& values) const {
    return std::ranges::any_of(values, [&](const Value* value) { return packed(value) != nullptr; });
  }
  bool is_early(const Value* value) const { return !trunk_.values.contains(value); }
  bool all_early(std::span<Value* const> values) const {
    return std::ranges::all_of(values, [&](const Value* value) { return is_early(value); });
  }

  void object(std::string reason) {
    if (trunk_.obstacle.empty()) trunk_.obstacle = std::move(reason);
  }

  void visit(Node* node) {
    const Needs needs = needs_of(graph_, node);
    const bool has_early_sizes =
        std::ranges::all_of(needs.symbols, [&](int symbol) { return is_early(graph_.symbol_value(symbol)); });
    std::optional<Trunk::Role> role;
    if (!any_packed(needs.values)) {
      if (has_early_sizes) role = start(*node);
      if (!role && has_early_sizes && all_early(needs.values)) return;
    } else {
      if (has_early_sizes && node->regions.empty()) role = take(*node);
      if (!role) {
        const std::string name = node->sources.empty() ? "" : graph_.source_name(node->sources[0]);
        object(fmt::format("the {} of node '{}' reads them", node->op->name(), name));
      }
    }
    if (role && std::holds_alternative<RowWise>(*role))
      trunk_.layouts.emplace(node->output(), std::get<RowWise>(*role).result);
    trunk_.values.insert(node->outputs.begin(), node->outputs.end());
    trunk_.nodes.emplace_back(node, role.value_or(Trunk::Follows()));
  }

  std::optional<Trunk::Role> start(const Node& node) const {
    const auto found = node.outputs.size() == 1 ? attended_.find(node.output()) : attended_.end();
    if (found == attended_.end()) return std::nullopt;
    return start_at(trunk_.space, found->first, found->second, variance_);
  }

  std::optional<Trunk::Role> take(const Node& node) {
    if (node.as<ops::Attention>() != nullptr) return attends(node);
    std::optional<RowWise> rows = row_wise(node);
    if (!rows) return node.as<ops::MatMul>() != nullptr ? weighs(node) : picks(node);
    if (node.as<ops::Map>() != nullptr && !attended_.contains(node.output())) {
      if (std::optional<Gate> found = gate(node, rows->result)) return found;
    }
    return rows;
  }

  std::optional<RowWise> row_wise(const Node& node) const {
    std::optional<RowWise> rows;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const RowLayout* layout = packed(node.inputs[i]);
      if (layout == nullptr) continue;
      if (!rows) rows = rows_from_input(trunk_.space, node, i, *layout);
      if (!rows || rows->inputs[i] != *layout || node.inputs[i]->shape() != full_shape(node, i, *rows))
        return std::nullopt;
    }
    return rows;
  }

  std::optional<Trunk::Role> attends(const Node& node) {
    const ops::Attention& op = *node.as<ops::Attention>();
    const Values& inputs = node.inputs;
    const int rank = node.output()->rank();
    const RowLayout* keys = packed(inputs[1]);
    if (!is_masked_attention(node, variance_) || keys == nullptr || !all_early(std::span(inputs).subspan(3)))
      return std::nullopt;
    const int batch_axis = keys->sequence ? keys->sequence->axis : -1;
    const auto has_rows = [&](const Value* operand) {
      return packed(operand) != nullptr && *packed(operand) == ops::attention_layout(rank, batch_axis) &&
             batch_axis < rank - 2 && operand->dim(-2) == trunk_.space.length &&
             (batch_axis < 0 || operand->dim(batch_axis) == trunk_.space.batch);
    };
    const bool packs_queries = packed(inputs[0]) != nullptr;
    if (!has_rows(inputs[1]) || !has_rows(inputs[2]) || (packs_queries && !has_rows(inputs[0])))
      return std::nullopt;
    if (batch_axis >= 0 && inputs[0]->dim(batch_axis) != trunk_.space.batch) return std::nullopt;
    if (op.causal_offset && (!packs_queries || *op.causal_offset != 0)) return std::nullopt;
    const std::vector<int> order = op.output_order(rank);
    for (int axis = 0; axis + 1 < rank; ++axis) {
      if (node.output()->dim(axis) != inputs[0]->dim(order[axis])) return std::nullopt;
    }
    if (packs_queries) trunk_.layouts.emplace(node.output(), result_layout(node, batch_axis));
    return Trunk::Attends{batch_axis, packs_queries};
  }

  std::optional<Gate> gate(const Node& map, const RowLayout& layout) const {
    std::vector<Operand> operands;
    for (const Value* input : map.inputs) {
      const bool is_mask = variance_.varies(input) && input->dim(layout.position.axis) != 1;
      operands.push_back(packed(input) != nullptr ? Operand::Rows
                         : !is_early(input)       ? Operand::Late
                         : is_mask                ? Operand::Mask
                                                  : Operand::Early);
    }
    return find_gate(map, operands);
  }

  std::optional<Trunk::Role> weighs(const Node& product) const {
    const size_t weights = is_early(product.inputs[0]) ? 0 : 1;
    const Value* x = product.inputs[1 - weights];
    const RowLayout* layout = packed(x);
    const int summed = x->rank() - (weights == 0 ? 2 : 1);
    if (!is_early(product.inputs[weights]) || layout == nullptr || layout->position.axis != summed ||
        (layout->sequence && layout->sequence->axis >= x->rank() - 2))
      return std::nullopt;
    if (layout->sequence && product.output()->dim(layout->sequence->axis) != x->dim(layout->sequence->axis))
      return std::nullopt;
    return Trunk::Weighs{weights};
  }

  std::optional<Trunk::Role> picks(const Node& node) const {
    const Op& op = *node.op;
    // Any other view keeps every row.
    if (node.outputs.size() != 1 || !op.moves(0) || (op.is_view() && node.as<ops::Slice>() == nullptr))
      return std::nullopt;
    for (size_t i = 1; i < node.inputs.size(); ++i) {
      if (op.moves(i) || !is_early(node.inputs[i])) return std::nullopt;
    }
    return Trunk::Picks();
  }

  const Graph& graph_;
  const Variance& variance_;
  /// What the queries, keys and values of the attentions are made of.
  Layouts attended_;
  Trunk trunk_;
};

}  // namespace

std::optional<Trunk> find_trunk(const Graph& graph, const Node& attention, const Variance& variance) {
  const int rank = attention.output()->rank();
  for (const int batch_axis : possible_batch_axes(attention, variance)) {
    const RowSpace space = space_of_keys(attention, batch_axis);
    Layouts of_keys;
    trace_back(space, attention.inputs[1], ops::attention_layout(rank, batch_axis), of_keys);
    const auto starts = [&](const Layouts::value_type& entry) {
      return start_at(space, entry.first, entry.second, variance).has_value();
    };
    if (std::ranges::any_of(of_keys, starts)) return Finder(graph, space, variance).find(rank, batch_axis);
  }
  return std::nullopt;
}

}  // namespace unbent::passes::padding
