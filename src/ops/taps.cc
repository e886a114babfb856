#include "ops/taps.h"

#include "ops/inference.h"
#include "ops/window.h"

namespace unbent::ops {
namespace {

Expr merge_last_two(const Expr& x) {
  return x.reshape(joined(dims_between(x, 0, x->rank() - 2), {x->dim(-2) * x->dim(-1)}));
}

}  // namespace

Expr linear_weight(const Expr& distance) { return maximum(1 - distance, 0); }

Expr cubic_weight(const Expr& distance, double coefficient) {
  const Expr& d = distance;
  const Expr near = (d * (coefficient + 2) - (coefficient + 3)) * d * d + 1;
  const Expr far = (d - 1) * (d - 2) * (d - 2) * coefficient;
  return where(d <= 1, near, where(d >= 2, 0, far));
}

Taps taps_around(const Expr& position, const Dim& count, FunctionRef<Expr(const Expr& distance)> weight) {
  const Expr exact = position.unsqueeze(-1);
  const Expr whole = exact.apply(Fn::Floor);
  const Expr offsets = counting(position.builder(), count) - (floor_div(count, 2) - 1);
  return {whole.to(DType::I64) + offsets,
          weight((offsets.to(exact->dtype()) - (exact - whole)).apply(Fn::Abs))};
}

Taps linear_taps(const Expr& position) {
  return taps_around(position, 2, [](const Expr& distance) { return 1 - distance; });
}

Taps single_tap(const Expr& cell, DType dtype) {
  return {cell.unsqueeze(-1), cell.with(scalar(cell.builder(), dtype, 1)).with_rank(1)};
}

Expr with_zero_edge(const Expr& x) {
  Dims after(x->rank(), 1);
  after.front() = after.back() = 0;
  return x.with(pad(x.builder(), x, Dims(x->rank()), std::move(after), zero(x.builder(), x->dtype())));
}

Taps outside_past_end(const Taps& taps, const Dim& size) {
  return {where(taps.cells < 0, size, minimum(taps.cells, size)), taps.weights};
}

Taps crossed(const Taps& outer, const Taps& inner, const Dim& size) {
  return {merge_last_two((outer.cells * size).unsqueeze(-1) + inner.cells.unsqueeze(-2)),
          merge_last_two(outer.weights.unsqueeze(-1) * inner.weights.unsqueeze(-2))};
}

Expr pixel_rows(const Expr& x) { return x.reshape({product(dims_between(x, 0, x->rank() - 1)), x->dim(-1)}); }

Expr sample_rows(const Expr& table, const Taps& taps) {
  const Dims samples = dims_between(taps.cells, 0, taps.cells->rank() - 1);
  const Dims flat = {product(samples), taps.cells->dim(-1)};
  const Expr weights = taps.weights.to(table->dtype()).expand(taps.cells->shape()).reshape(flat);
  const Expr rows = table.with(table.builder().add(Resample(0), {table, taps.cells.reshape(flat), weights}));
  return rows.reshape(joined(samples, {table->dim(1)}));
}

}  // namespace unbent::ops
