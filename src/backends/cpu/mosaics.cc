#include "backends/cpu/mosaics.h"

#include "backends/common/builtins.h"
#include "backends/cpu/arrays.h"
#include "kernels/cpu/move/mosaic.h"
#include "ops/build.h"
#include "ops/movement.h"
#include "ops/views.h"

namespace unbent::cpu {
namespace {

/// A Concat along several axes. The inputs are the cells of a grid, in row-major order.
struct Mosaic final : Op {
  std::string_view name() const override { return "Mosaic"; }
  void fields(Fields& f) override { f("axes", axes)("counts", counts); }
  bool may_fold() const override { return false; }

  Facts infer(Inference& in) const override {
    Dims shape = in[0].shape;
    size_t step = in.size();
    for (size_t i = 0; i < axes.size(); ++i) {
      step /= counts[i];
      for (int cell = 1; cell < counts[i]; ++cell)
        shape[axes[i]] = shape[axes[i]] + in[cell * step].shape[axes[i]];
    }
    return {{.dtype = in[0].dtype, .shape = std::move(shape)}};
  }

  std::vector<int> axes;
  /// Of the cells along each of those.
  std::vector<int> counts;
};

std::optional<Mosaic> grid_of(const Node& node) {
  if (const auto* mosaic = node.as<Mosaic>()) return *mosaic;
  const auto* concat = node.as<ops::Concat>();
  if (concat == nullptr) return std::nullopt;
  Mosaic row;
  row.axes = {concat->axis};
  row.counts = {static_cast<int>(node.inputs.size())};
  return row;
}

/// Whether it is a view of its input that changes no other axis.
bool views_along(const Node* node, int axis) {
  if (node == nullptr) return false;
  if (const auto* slice = node->as<ops::Slice>()) return slice->axis == axis;
  if (node->as<ops::Expand>() == nullptr) return false;
  Dims shape = node->inputs[0]->shape();
  shape[axis] = node->output()->dim(axis);
  return shape == node->output()->shape();
}

Value* source_of(Value* part, int axis) {
  return views_along(part->producer, axis) ? source_of(part->producer->inputs[0], axis) : part;
}

/// Whether nothing but such views, and through them the Concat, reads the value.
bool serves_only(const Value* value, const Node& concat, int axis) {
  return std::ranges::all_of(value->users, [&](const Node* user) {
    return user == &concat || (views_along(user, axis) && serves_only(user->output(), concat, axis));
  });
}

/// The views that make `part` of its source, applied to one cell of that source.
Value* part_of_cell(Builder& b, const Value* part, int axis, Value* cell) {
  const Node* view = part->producer;
  if (!views_along(view, axis)) return cell;
  Value* viewed = part_of_cell(b, view->inputs[0], axis, cell);
  if (const auto* slice = view->as<ops::Slice>())
    return ops::slice(b, viewed, axis, slice->start, slice->count, slice->step);
  Dims shape = viewed->shape();
  shape[axis] = part->dim(axis);
  return ops::expand(b, viewed, shape);
}

Values join_mosaic(Builder& b, const Node& node) {
  constexpr size_t kMostCells = 81;
  const auto* concat = node.as<ops::Concat>();
  if (concat == nullptr || node.output()->dtype() == DType::String) return {};
  const int axis = concat->axis;
  const Value* source = source_of(node.inputs[0], axis);
  const Node* inner = source->producer;
  std::optional<Mosaic> grid = inner != nullptr ? grid_of(*inner) : std::nullopt;
  if (!grid || std::ranges::count(grid->axes, axis) > 0 || inner->parent != node.parent ||
      is_append(*inner) || inner->inputs.size() * node.inputs.size() > kMostCells ||
      !serves_only(source, node, axis) ||
      !std::ranges::all_of(node.inputs, [&](Value* part) { return source_of(part, axis) == source; }) ||
      !std::ranges::all_of(inner->inputs, [&](Value* cell) { return cell->dim(axis) == source->dim(axis); }))
    return {};
  Values cells;
  for (Value* cell : inner->inputs) {
    for (const Value* part : node.inputs) cells.push_back(part_of_cell(b, part, axis, cell));
  }
  grid->axes.push_back(axis);
  grid->counts.push_back(static_cast<int>(node.inputs.size()));
  Value* joined = b.add(*grid, cells);
  return joined->shape() == node.output()->shape() ? Values{joined} : Values();
}

void prepare(kernels::MosaicPlan& plan, const Mosaic& grid, const Call& call) {
  plan.prepare(strided(call.output()));
  std::array<int64_t, kMaxRank> start{};
  std::array<int, kMaxRank> place{};
  for (size_t i = 0; i < call.input_count(); ++i) {
    const View& cell = call.input(i);
    plan.add(Extents(start).first(cell.rank()), cell.shape(), cell.strides());
    for (size_t level = grid.axes.size(); level-- > 0;) {
      const int axis = grid.axes[level];
      start[axis] += cell.dim(axis);
      if (++place[level] < grid.counts[level]) break;
      start[axis] = place[level] = 0;
    }
  }
}

std::optional<Lowered> lower_grid(const Node& node, Lowering& /*with*/) {
  return lowered_as(node, [grid = grid_of(node).value()](Call& call) {
    auto& plan = call.state<kernels::MosaicPlan>();
    if (call.layout_changed()) prepare(plan, grid, call);
    plan.run([&](size_t cell) -> const void* { return call.input(cell).data; }, strided(call.output()),
             call.pool());
  });
}

std::optional<Lowered> lower_pad(const Node& node, Lowering& with) {
  return lowered_as(node, [amounts = with.sizes.scalars(node.as<ops::Pad>()->before)](Call& call) {
    int64_t before[kMaxRank];
    for (size_t axis = 0; axis < amounts.size(); ++axis) before[axis] = call.size(amounts[axis]);
    // The amounts may change though no layout does.
    auto& plan = call.state<kernels::PadPlan>();
    plan.prepare(strided(call.input(0)), {before, amounts.size()}, strided(call.output()));
    plan.run(call.input(0).data, call.input(1).data, strided(call.output()), call.pool());
  });
}

const Lowers<ops::Concat> kConcatLowering(lower_grid, always);
const Lowers<Mosaic> kMosaicLowering(lower_grid);
const Lowers<ops::Pad> kPadLowering(lower_pad);

}  // namespace

void join_mosaics(passes::Rewriter& rewriter) { rewriter.apply({{"join mosaic", join_mosaic}}); }

}  // namespace unbent::cpu
