#include "onnx/import/operators/checks.h"
#include "onnx/import/operators/reading.h"
#include "ops/keys.h"
#include "ops/movement.h"

namespace unbent::onnx {
namespace {

using ops::Reduction;

void gather(Context& c) {
  if (is_check(c)) return import_check(c);
  c.set_output(input(c, 0).gather(c.input(1), axis_of(c, c.input(0)->rank(), 0)));
}

void gather_elements(Context& c) {
  c.set_output(
      c.b.add(ops::GatherElements(axis_of(c, c.input(0)->rank(), 0)), {c.input(0), index_input(c, 1)}));
}

/// Indices whose last size, which decides a rank, is a constant.
Expr index_tuples(const Context& c) {
  Dims shape = input_of_rank_from(c, 1, 1)->shape();
  shape.back() = c.concrete(shape.back());
  return index_input(c, 1).reshape(std::move(shape));
}

void gather_nd(Context& c) {
  const int batch_axes = ops::normal_axis(c.integer("batch_dims", 0), c.input(0)->rank());
  c.set_output(c.b.add(ops::GatherND(batch_axes), {c.input(0), index_tuples(c)}));
}

using Scatter = FunctionRef<Value*(Reduction, Value* data, Value* updates)>;

Expr scatter_mean(const Expr& data, const Expr& updates, Scatter scatter) {
  const Expr one = data.with(ops::integer(data.builder(), DType::I64, 1));
  const Expr counts =
      data.with(scatter(Reduction::Sum, one.expand(data->shape()), one.expand(updates->shape())));
  const DType wide =
      is_float(data->dtype()) || data->dtype() == DType::U64 ? data.widened()->dtype() : DType::I64;
  const Expr sums = data.with(scatter(Reduction::Sum, data.to(wide), updates.to(wide)));
  const Expr divisor = counts.to(wide);
  return ((is_float(wide) ? sums : sums - sums % divisor) / divisor).to(data->dtype());
}

void scatter_with(Context& c, Scatter scatter) {
  const std::string_view name = choice(c, "reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (name == "mean") return c.set_output(scatter_mean(input(c, 0), input(c, 2), scatter));
  const Reduction reduction = name == "add"   ? Reduction::Sum
                              : name == "mul" ? Reduction::Product
                              : name == "max" ? Reduction::Max
                              : name == "min" ? Reduction::Min
                                              : Reduction::None;
  c.set_output(scatter(reduction, c.input(0), c.input(2)));
}

void scatter_elements(Context& c) {
  const int axis = axis_of(c, c.input(0)->rank(), 0);
  scatter_with(c, [&](Reduction reduction, Value* data, Value* updates) {
    return c.b.add(ops::ScatterElements(axis, reduction), {data, index_input(c, 1), updates});
  });
}

void scatter_nd(Context& c) {
  scatter_with(c, [&](Reduction reduction, Value* data, Value* updates) {
    return c.b.add(ops::ScatterND(reduction), {data, index_tuples(c), updates});
  });
}

void tensor_scatter(Context& c) {
  const Expr cache = input_of_rank_from(c, 0, 2);
  const Expr update = input(c, 1, cache->rank());
  const int axis = axis_of(c, cache->rank(), -2);
  if (axis == 0) fail("the axis must not be that of the batch, 0");
  Values coordinates;
  for (int i = 0; i < axis; ++i) coordinates.push_back(counting(c.b, update->dim(i), i, axis + 1));
  Expr position = counting(c.b, update->dim(axis), axis, axis + 1);
  if (c.has_input(2)) position = position + index_input(c, 2).placed(0, axis + 1);
  if (choice(c, "mode", {"linear", "circular"}) == "circular") position = position % cache->dim(axis);
  coordinates.push_back(position);
  const Expr indices = stack(c.b, coordinates, dims_between(update, 0, axis + 1));
  c.set_output(c.b.add(ops::ScatterND(Reduction::None), {cache, indices, update}));
}

void non_zero(Context& c) {
  const Expr x = input(c, 0);
  c.set_output(c.b.add(ops::NonZero(), {x->dtype() == DType::String ? !equals(x, zero(c.b, DType::String))
                                                                    : x.to(DType::Bool)}));
}

void compress(Context& c) {
  Expr x = input(c, 0);
  if (!c.has("axis")) x = x.reshape({product(x->shape())});
  c.set_output(x.gather(true_positions(input(c, 1, 1)), axis_of(c, x->rank(), 0)));
}

void unique(Context& c) {
  Expr x = input(c, 0);
  if (!c.has("axis")) x = x.reshape({product(x->shape())});
  const int axis = axis_of(c, x->rank(), 0);
  const Expr moved = x.move_axis(axis, 0);
  const Expr rows = moved.reshape({x->dim(axis), product(dims_between(moved, 1, x->rank()))});
  const Values found = c.b.add_all(std::make_shared<ops::UniqueRows>(c.flag("sorted", true)), {rows});
  c.set_outputs({x.gather(found[0], axis), found[0], found[1], found[2]});
}

void trilu(Context& c) {
  const Expr x = input_of_rank_from(c, 0, 2);
  const Dim k = c.has_input(1) ? c.size(1) : 0;
  const Expr diagonal = counting(c.b, x->dim(-1), 1, 2) - counting(c.b, x->dim(-2), 0, 2);
  c.set_output(where(c.flag("upper", true) ? diagonal >= k : diagonal <= k, x, zero(c.b, x->dtype())));
}

void reverse_sequence(Context& c) {
  const Expr x = input_of_rank_from(c, 0, 2);
  const int time = ops::normal_axis(c.integer("time_axis", 0), 2);
  const int batch = ops::normal_axis(c.integer("batch_axis", 1), 2);
  if (time == batch) fail("time_axis and batch_axis must differ, but both are {}", time);
  const Expr step = counting(c.b, x->dim(time), time, 2);
  const Expr lengths = index_input(c, 1).placed(batch, 2);
  Values coordinates(2);
  coordinates[time] = where(step < lengths, lengths - step - 1, step);
  coordinates[batch] = counting(c.b, x->dim(batch), batch, 2);
  c.set_output(c.b.add(ops::GatherND(), {x, stack(c.b, coordinates, dims_between(x, 0, 2))}));
}

constexpr Operator kTable[] = {
    {"Compress", compress, {2, "axis"}},
    {"Gather", gather, {2, "axis"}},
    {"GatherElements", gather_elements, {2, "axis"}},
    {"GatherND", gather_nd, {2, "batch_dims"}},
    {"NonZero", non_zero},
    {"ReverseSequence", reverse_sequence, {2, "batch_axis time_axis"}},
    {"Scatter", scatter_elements, {3, "axis reduction"}},
    {"ScatterElements", scatter_elements, {3, "axis reduction"}},
    {"ScatterND", scatter_nd, {3, "reduction"}},
    {"TensorScatter", tensor_scatter, {3, "axis mode"}},
    {"Trilu", trilu, {2, "upper"}},
    {"Unique", unique, {1, "axis sorted"}},
    {"Trilu", trilu, {2, "upper"}, 1, kMicrosoft},
};

}  // namespace

Operators indexing_operators() { return kTable; }

}  // namespace unbent::onnx
