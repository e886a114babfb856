// Rules for slices and gathers, which must keep to a feed's own rows and its real positions.

#include <algorithm>
#include <cmath>

#include "base/elements.h"
#include "ops/views.h"
#include "passes/batching/walk.h"

namespace unbent::passes::batching {
namespace {

bool is_prefix(const ops::Slice* slice) { return slice != nullptr && slice->start == 0 && slice->step == 1; }

/// The ranges below, on and above the diagonal, if the value is a corner of a constant, as causal masks are.
std::optional<std::array<Range, 3>> ranges_by_order(const Node& node, const Layout& layout) {
  const Value* earlier = node.inputs[0];
  if (layout.positions.size() != 2 || !is_prefix(node.as<ops::Slice>()) ||
      !is_prefix(earlier->made_by<ops::Slice>()))
    return std::nullopt;
  const Tensor* constant = earlier->producer->inputs[0]->constant();
  if (constant == nullptr || constant->dtype() == DType::String) return std::nullopt;
  const Tensor dense = constant->dense();
  const auto position = [&](int64_t element, int which) {
    const int axis = layout.positions[which].axis;
    return element / dense.strides()[axis] % dense.shape()[axis];
  };
  std::array<std::optional<Range>, 3> found;
  const std::vector<double> elements = to_reals(dense);
  for (int64_t i = 0; i < std::ssize(elements); ++i) {
    const Range own = std::isnan(elements[i]) ? Range() : Range::exactly(elements[i]);
    std::optional<Range>& range = found[1 + std::clamp<int64_t>(position(i, 1) - position(i, 0), -1, 1)];
    range = hull(range.value_or(own), own);
  }
  return std::array{found[0].value_or(Range()), found[1].value_or(Range()), found[2].value_or(Range())};
}

/// Any of the three gathers.
struct Picking {
  explicit Picking(const Node& node) {
    const Value* data = node.inputs[0];
    Value* indices = node.inputs[1];
    const int rank = indices->rank();
    const auto* plain = node.as<ops::Gather>();
    const auto* elements = node.as<ops::GatherElements>();
    const auto* tuples = node.as<ops::GatherND>();
    const int first = plain != nullptr      ? plain->axis
                      : elements != nullptr ? elements->axis
                                            : tuples->batch_axes;
    const int count = tuples != nullptr ? static_cast<int>(indices->dim(-1).value()) : 1;
    for (int axis = 0; axis < data->rank(); ++axis) {
      const bool is_indexed = axis >= first && axis < first + count;
      data_to.push_back(is_indexed ? -1 : axis < first ? axis : axis + node.output()->rank() - data->rank());
      if (is_indexed) axes.push_back(axis);
    }
    for (int axis = 0; axis < rank; ++axis) indices_to.push_back(plain != nullptr ? first + axis : axis);
    if (tuples != nullptr) indices_to.back() = -1;

    parts.assign(count, indices);
    const auto* joined = indices->made_by<ops::Concat>();
    const auto is_one_wide = [](const Value* part) { return part->dim(-1) == 1; };
    if (tuples != nullptr && joined != nullptr && joined->axis == rank - 1 &&
        std::ranges::all_of(indices->producer->inputs, is_one_wide))
      parts = indices->producer->inputs;
  }

  /// The axes of the data that are indexed, and the indices into each.
  std::vector<int> axes;
  Values parts;
  /// The result's axis for each of the data's, and for each of the indices'.
  std::vector<int> data_to, indices_to;
};

/// What is left of an index into an axis that counts the rows, once it has come to the element's own.
std::optional<Index> within_own_row(const Cell& cell, bool has_positions) {
  if (!cell.index) return std::nullopt;
  const std::optional<Index> rest =
      combine(*cell.index, -1, Index::of(has_positions ? Index::kRowTimesPaddedLength : Index::kRow));
  return rest && (has_positions ? rest->is_same_alone() : *rest == Index()) ? rest : std::nullopt;
}

/// The cell of a gather's result, or nothing if it may come from another row.
std::optional<Cell> picked(const Picking& picking, const Table& data, const Tables& parts,
                           const Layout& whole, const Place& place) {
  // Where each position of the data is, as one of the result's, or else whether it is at least real.
  std::array<std::optional<int>, 2> follows;
  bool is_same = true;
  for (size_t i = 0; i < data.layout.positions.size(); ++i) {
    const int axis = picking.data_to[data.layout.positions[i].axis];
    if (axis >= 0)
      follows[i] = std::ranges::find(whole.positions, Counter{axis, data.layout.positions[i].step}) -
                   whole.positions.begin();
  }
  Positions may_be_padded{};
  for (size_t i = 0; i < parts.size(); ++i) {
    const int axis = picking.axes[i];
    const std::optional<int> position = data.layout.position_along(axis);
    std::optional<Index> index = parts[i][place].index;
    if (std::ranges::count(data.layout.rows, axis, &Counter::axis) > 0) {
      index = within_own_row(parts[i][place], position.has_value());
      if (!index) return std::nullopt;
    } else {
      is_same &= parts[i][place].is_same;
    }
    if (!position) continue;
    if (index == Index::of(Index::kFirstPosition) || index == Index::of(Index::kSecondPosition)) {
      follows[*position] = index->has(Index::kFirstPosition) ? 0 : 1;
    } else if (!index || !index->is_real_position_at(place)) {
      // In a flat index, it could run on into the next row.
      if (data.layout.rows.size() == 1 && data.layout.rows[0].axis == axis) return std::nullopt;
      may_be_padded[*position] = true;
    }
  }
  Place from{};
  Positions along{};
  for (size_t i = 0; i < data.layout.positions.size(); ++i) {
    along[i] = !follows[i];
    from[i] = place[follows[i].value_or(0)];
  }
  const Line line = data.line(along, from);
  if (may_be_padded[0] || may_be_padded[1]) return Cell{line.range()};
  return Cell{line.real.range, {}, is_same && line.real.is_same};
}

}  // namespace

Tables follow_slice(Walk& walk, const Node& node) {
  const ops::Slice& op = *node.as<ops::Slice>();
  const Dim& size = node.inputs[0]->dim(op.axis);
  const Table& table = walk.table(node.inputs[0]);
  if (!walk.is_fixed(op.start) || !walk.is_fixed(op.step)) return {};

  if (walk.is_length(size)) {
    if (!op.start.is_constant() || !op.count.is_constant() || !op.step.is_constant()) return {};
    walk.require(node, less(max(op.start, op.start + (op.count - 1) * op.step), size));
    Positions along{};
    along[table.layout.position_along(op.axis).value()] = true;
    return {
        table.combined(along, [](const Line& line) { return Cell{line.real.range, {}, line.real.is_same}; })};
  }

  if (!walk.is_fixed(size) || !walk.is_length(op.count) || table.layout.positions.size() == 2) return {};
  Layout layout = table.layout;
  layout.positions.push_back({op.axis});
  const std::optional<std::array<Range, 3>> ranges = ranges_by_order(node, layout);
  if (!ranges) return {table.within(table.layout, layout)};
  return {Table(layout, [&](const Place& place) {
    return Cell{(*ranges)[1 + std::clamp(place[1] - place[0], -1, 1)], {}, true};
  })};
}

Tables follow_gather(Walk& walk, const Node& node) {
  if (node.as<ops::GatherND>() != nullptr && !node.inputs[1]->dim(-1).is_constant()) return {};
  const Picking picking(node);
  const Value* x = node.inputs[0];
  const Table& data = walk.table(x);
  const Dims& shape = node.output()->shape();

  Layout passed = data.layout;
  for (const int axis : picking.axes) {
    const bool is_flat = x->dim(axis) == walk.rows() * walk.length() && data.layout.position_along(axis) &&
                         data.layout.rows == std::vector{Counter{axis, walk.length()}};
    if (data.layout.uses(axis) && x->dim(axis) != walk.rows() && !walk.is_length(x->dim(axis)) && !is_flat)
      return {};
    for (std::vector<Counter>* counters : {&passed.rows, &passed.positions})
      std::erase_if(*counters, [&](const Counter& counter) { return counter.axis == axis; });
  }
  for (int axis = 0; axis < x->rank(); ++axis) {
    const int to = picking.data_to[axis];
    if (to >= 0 && x->dim(axis) != shape[to] && !(walk.is_fixed(x->dim(axis)) && walk.is_fixed(shape[to])))
      return {};
  }

  std::optional<Tables> parts =
      aligned(walk, picking.parts, std::vector(picking.parts.size(), picking.indices_to), shape);
  if (!parts || parts->empty()) return {};
  Layout whole = parts->front().layout;
  whole.merge(passed.moved(picking.data_to).value());
  if (whole.positions.size() > 2) return {};
  for (Table& part : *parts) part = part.within(part.layout, whole);

  bool keeps_to_rows = true;
  const Table table(whole, [&](const Place& place) {
    const std::optional<Cell> cell = picked(picking, data, *parts, whole, place);
    keeps_to_rows &= cell.has_value();
    return cell.value_or(Cell());
  });
  return keeps_to_rows ? Tables{table} : Tables();
}

}  // namespace unbent::passes::batching
