// Rules for the ops that keep positions apart. Most are followed by their properties alone.

#include <algorithm>

#include "ir/core_ops.h"
#include "ops/linear.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/norms.h"
#include "ops/views.h"
#include "passes/batching/walk.h"
#include "passes/padding/magnitudes.h"

namespace unbent::passes::batching {
namespace {

Table uniform(const Layout& layout, const Cell& cell) {
  return {layout, [&](const Place& /*place*/) { return cell; }};
}

Tables follow_iota(const Walk& walk, const Dim& count) {
  const Range range = Range::between(0, std::max(walk.range_of(count).high - 1, 0.0));
  if (count == walk.rows()) return {uniform({.rows = {{0}}}, {range, Index::of(Index::kRow)})};
  if (walk.is_length(count))
    return {uniform({.positions = {{0}}}, {range, Index::of(Index::kFirstPosition)})};
  return {uniform({}, {range, {}, true})};
}

Tables follow_sizes(const Walk& walk, const Dims& sizes) {
  std::optional<Cell> all;
  for (const Dim& size : sizes) {
    Cell cell{walk.range_of(size), {}, walk.is_fixed(size)};
    if (walk.is_length(size)) cell.index = Index::of(Index::kPaddedLength);
    all = all ? hull(*all, cell) : cell;
  }
  return {uniform({}, all.value_or(Cell{.is_same = true}))};
}

Tables follow_reshape(Walk& walk, const Node& node) {
  Table table = walk.table(node.inputs[0]);
  const Dims& from = node.inputs[0]->shape();
  const auto move = [&](std::vector<Counter>& counters, const Dim& count) {
    return std::ranges::all_of(counters, [&](Counter& counter) {
      const std::optional<Counter> moved = ops::reshaped(counter, count, from, node.output()->shape());
      counter = moved.value_or(counter);
      return moved.has_value();
    });
  };
  if (!move(table.layout.rows, walk.rows()) || !move(table.layout.positions, walk.length())) return {};
  return {table};
}

Tables follow_expand(Walk& walk, const Node& node) {
  const Value* x = node.inputs[0];
  const Table& table = walk.table(x);
  Layout layout = table.layout;
  for (int axis = 0; axis < x->rank(); ++axis) {
    const Dim& size = node.output()->dim(axis);
    if (size == x->dim(axis) || (walk.is_fixed(size) && !layout.uses(axis))) continue;
    if (x->dim(axis) != 1) return {};
    if (walk.is_length(size)) {
      layout.positions.push_back({axis});
    } else if (const std::optional<Dim> step = ops::quotient(size, walk.rows())) {
      layout.rows.push_back({axis, *step});
    }
  }
  if (layout.positions.size() > 2) return {};
  return {table.within(table.layout, layout)};
}

/// What a convolution reads in place of each position. Alone, it finds zeros past the feed's end.
std::optional<Table> under_window(Walk& walk, const Node& node, int axis, const AxisWindow& window) {
  const Value* x = node.inputs[0];
  const Table& table = walk.table(x);
  const bool convolves = node.as<ops::Conv>() != nullptr || node.as<ops::FusedConv>() != nullptr;
  if (!convolves || window.stride != 1 || table.layout.positions.size() != 1 || !walk.is_length(x->dim(axis)))
    return std::nullopt;
  const Line line = table.line({true, false}, {});
  const bool reads_zeros = is_float(x->dtype()) && line.padded.value().range.is(0);
  return uniform(table.layout, {hull(line.range(), Range::exactly(0)),
                                {},
                                line.real.is_same && (reads_zeros || window.pad_after == 0)});
}

/// The cell of an op that is known only by its properties.
Cell plain_cell(Walk& walk, const Node& node, const Tables& inputs, const Place& place) {
  const Op& op = *node.op;
  std::optional<Cell> moved;
  bool rest_is_same = true;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Cell& cell = inputs[i][place];
    if (op.moves(i)) moved = moved ? hull(*moved, cell) : cell;
    if (!op.moves(i)) rest_is_same &= cell.is_same;
  }
  if (moved) return rest_is_same ? *moved : Cell{moved->range};
  if (node.outputs.size() > 1) return {.is_same = rest_is_same};
  // The slack is for rounding.
  const auto known = [&](Value* input) { return walk.table(input).range().magnitude(); };
  const Range range = Range::within(1.01 * padding::magnitude_of_result(node, known));
  const ops::FusedProduct* product = ops::as_product(op);
  const bool ends_in_gate = product != nullptr && product->epilogue.has_gate &&
                            !product->epilogue.has_residual && product->epilogue.clamp == ops::Range();
  if (ends_in_gate && !range.has_nan && inputs.back()[place].range.is(0)) return {Range::exactly(0)};
  return {range, {}, rest_is_same};
}

/// For an op, its regions included, that gets nothing in which the rows or the positions are counted.
Tables follow_region(Walk& walk, const Node& node) {
  const Needs needs = needs_of(walk.graph(), &node);
  bool is_same = std::ranges::all_of(needs.values, [&](const Value* value) {
    return walk.table(value).layout.is_plain() && walk.table(value).is_same();
  });
  for (const Dim& size : {walk.rows(), walk.length()})
    is_same &= size.is_constant() || std::ranges::count(needs.symbols, size.symbol_id()) == 0;
  for (Region* region : node.regions)
    for_each_node(region, [&](const Node* inner) { is_same &= inner->op->is_deterministic(); });
  return is_same ? Tables(node.outputs.size(), uniform({}, {.is_same = true})) : Tables();
}

Tables follow_by_properties(Walk& walk, const Node& node) {
  const Op& op = *node.op;
  const Value* output = node.output();
  if (!std::ranges::all_of(op.sizes(), [&](const Dim& size) { return walk.is_fixed(size); })) return {};
  std::vector<std::vector<int>> to;
  for (const Value* input : node.inputs) to.emplace_back(input->rank(), -1);
  std::optional<Table> windowed;
  for (int axis = 0; axis < output->rank(); ++axis) {
    if (walk.is_fixed(output->dim(axis))) continue;
    if (const std::optional<AxisWindow> window = op.window_along(axis)) {
      windowed = under_window(walk, node, axis, *window);
      if (!windowed) return {};
      to[0][axis] = axis;
    }
    for (size_t i = op.window_along(axis) ? 1 : 0; i < to.size(); ++i) {
      const int along = op.input_axis(node.inputs, i, axis);
      if (along == Op::kMixed && !op.window_along(axis)) return {};
      if (along >= 0) to[i][along] = axis;
    }
  }
  std::optional<Tables> inputs = aligned(walk, node.inputs, to, output->shape());
  if (!inputs) return {};
  const Layout layout = inputs->empty() ? Layout() : inputs->front().layout;
  if (windowed) inputs->front() = uniform(layout, (*windowed)[{}]);
  const auto* map = node.as<ops::Map>();
  const Table table(layout, [&](const Place& place) {
    if (map == nullptr) return plain_cell(walk, node, *inputs, place);
    return evaluate(map->formula, [&](int input) { return (*inputs)[input][place]; }, place);
  });
  return Tables(node.outputs.size(), table);  // NOLINT(modernize-return-braced-init-list)
}

}  // namespace

std::optional<Tables> aligned(Walk& walk, const Values& inputs, const std::vector<std::vector<int>>& to,
                              const Dims& shape) {
  Layout whole;
  std::vector<Layout> own;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Layout& layout = walk.table(inputs[i]).layout;
    const std::optional<Layout> moved = layout.moved(to[i]);
    if (!moved) return std::nullopt;
    for (int axis = 0; axis < inputs[i]->rank(); ++axis) {
      if (to[i][axis] < 0 || inputs[i]->dim(axis) == 1 || inputs[i]->dim(axis) == shape[to[i][axis]])
        continue;
      if (layout.uses(axis) || !walk.is_fixed(shape[to[i][axis]])) return std::nullopt;
    }
    whole.merge(*moved);
    own.push_back(*moved);
  }
  if (whole.rows.size() > 1 || whole.positions.size() > 2) return std::nullopt;
  Tables tables;
  for (size_t i = 0; i < inputs.size(); ++i) tables.push_back(walk.table(inputs[i]).within(own[i], whole));
  return tables;
}

Tables follow(Walk& walk, const Node& node) {
  const Op& op = *node.op;
  if (!op.is_deterministic()) return {};
  if (!node.regions.empty() || std::ranges::any_of(node.inputs, &Value::is_sequence) ||
      std::ranges::any_of(node.outputs, &Value::is_sequence))
    return follow_region(walk, node);
  if (const auto* iota = node.as<ops::Iota>()) return follow_iota(walk, iota->count);
  if (const auto* sizes = node.as<SizeTensor>()) return follow_sizes(walk, sizes->contents);
  if (node.as<ops::Reshape>() != nullptr) return follow_reshape(walk, node);
  if (node.as<ops::Expand>() != nullptr) return follow_expand(walk, node);
  if (node.as<ops::Reduce>() != nullptr) return follow_reduce(walk, node);
  if (node.as<ops::ArgReduce>() != nullptr) return follow_arg_reduce(walk, node);
  if (node.as<ops::PrefixScan>() != nullptr) return follow_scan(walk, node);
  if (node.as<ops::Softmax>() != nullptr) return follow_softmax(walk, node);
  if (node.as<ops::Attention>() != nullptr) return follow_attention(walk, node);
  if (node.as<ops::MatMul>() != nullptr || node.as<ops::ByteMatMul>() != nullptr)
    return follow_matmul(walk, node);
  if (node.as<ops::Gather>() != nullptr || node.as<ops::GatherElements>() != nullptr ||
      node.as<ops::GatherND>() != nullptr)
    return follow_gather(walk, node);
  const auto* slice = node.as<ops::Slice>();
  if (slice != nullptr && !(walk.is_fixed(slice->count) && walk.is_fixed(node.inputs[0]->dim(slice->axis))))
    return follow_slice(walk, node);
  return follow_by_properties(walk, node);
}

}  // namespace unbent::passes::batching
