#include <limits>

#include "onnx/import/operators/sliding.h"
#include "ops/movement.h"

namespace unbent::onnx {
namespace {

using ops::PoolKind;

ops::Pool read_pool(const Context& c, PoolKind kind, const Value* x) {
  const Dims spatial = spatial_sizes(x);
  ops::Window window = read_window(c, c.integers("kernel_shape"), spatial);
  ops::Window counted = window;
  if (c.flag("ceil_mode") && c.text("auto_pad", "NOTSET") == "NOTSET") {
    // Rounds up, but no window may start past the input.
    for (size_t i = 0; i < spatial.size(); ++i) {
      counted.pad_after[i] = min(window.pad_after[i] + (window.strides[i] - 1), reach(window, i) - 1);
    }
  }
  return {kind, std::move(window), window_positions(counted, spatial)};
}

/// If the window covers some axes whole and leaves the others alone, those; else none.
std::vector<int> covered_axes(const ops::Window& window, const Value* x) {
  std::vector<int> axes;
  for (int i = 0; i < std::ssize(window.size); ++i) {
    if (window.pad_before[i] != 0 || window.pad_after[i] != 0 || window.dilations[i] != 1) return {};
    if (window.size[i] == 1 && window.strides[i] == 1) continue;
    if (x->dim(2 + i) != window.size[i]) return {};
    axes.push_back(2 + i);
  }
  return axes;
}

Expr pooled(ops::Pool pool, const Expr& x) {
  if (const std::vector<int> axes = covered_axes(pool.window, x); !axes.empty() && is_float(x->dtype()))
    return x.reduce(pool.kind == PoolKind::Max ? ops::Reduction::Max : ops::Reduction::Mean, axes);
  return x.with(x.builder().add(std::move(pool), {x.move_axis(1, -1)})).move_axis(-1, 1);
}

Expr column_major(Expr position, const Dims& sizes) {
  Expr result = zero(position.builder(), DType::I64);
  for (size_t axis = sizes.size(); axis-- > 0;) {
    result = result * sizes[axis] + position % sizes[axis];
    position = position / sizes[axis];
  }
  return result;
}

void max_pool(Context& c) {
  const Expr x = input(c, 0);
  if (!c.wants(1)) return c.set_output(pooled(read_pool(c, PoolKind::Max, x), x));
  // The indices count in planes, so each plane is pooled as an image of one channel.
  const auto pool = std::make_shared<ops::Pool>(read_pool(c, PoolKind::MaxWithIndex, x));
  const Values found =
      c.b.add_all(pool, {x.reshape(joined(joined({x->dim(0) * x->dim(1)}, spatial_sizes(x)), {1}))});
  const Dims shape = joined(dims_between(x, 0, 2), pool->positions);
  Expr position = x.with(found[1]).reshape(shape);
  if (c.flag("storage_order")) position = column_major(position, spatial_sizes(x));
  const Expr plane = counting(c.b, x->dim(0) * x->dim(1)).reshape(dims_between(x, 0, 2)).placed(0, x->rank());
  c.set_outputs({x.with(found[0]).reshape(shape), plane * product(spatial_sizes(x)) + position});
}

void channels_last_max_pool(Context& c) {
  const Expr x = input(c, 0);
  c.set_output(c.b.add(read_pool(c, PoolKind::Max, x.move_axis(-1, 1)), {x}));
}

/// ONNX Runtime leaves each row of a window at its first masked cell, so only padding has a clear meaning.
void masked_max_pool(Context& c) {
  const Expr x = input_of_rank_from(c, 0, 3);
  const Expr is_masked = equals(input(c, 1, x->rank()), 0);
  const Dim pairs = max(is_masked->dim(-1) - 1, 0);
  const Expr holes = is_masked.slice(-1, 0, pairs) & !is_masked.slice(-1, is_masked->dim(-1) - pairs, pairs);
  const Dim count = c.size(holes.to(DType::I64).sum(axes_between(0, x->rank())));
  c.b.require(equal(count, 0), "expected a mask with zeros only at the ends of its rows, found {} gaps",
              {count});
  const Expr kept = where(is_masked, std::numeric_limits<float>::lowest(), x).reshape(x->shape());
  c.set_output(pooled(read_pool(c, PoolKind::Max, x), kept));
}

void average_pool(Context& c) { c.set_output(average_pooled(c, input(c, 0))); }

/// The p-norm, given how to sum.
void lp_with(Context& c, FunctionRef<Expr(const Expr&)> sum) {
  const auto p = static_cast<double>(positive(c, "p", 2));
  const Expr powers = combine(Fn::Pow, input(c, 0).widened().apply(Fn::Abs), p);
  c.set_output(combine(Fn::Pow, sum(powers), 1 / p).to(c.input(0)->dtype()));
}

void lp_pool(Context& c) {
  ops::Pool pool = read_pool(c, PoolKind::AverageWithPads, c.input(0));
  double cells = 1;
  for (size_t i = 0; i < pool.window.size.size(); ++i) {
    cells *= static_cast<double>(pool.window.size[i]);
    // So that a last window which passes the padding is also divided by all its cells.
    pool.window.pad_after[i] = pool.window.pad_after[i] + (pool.window.strides[i] - 1);
  }
  lp_with(c, [&](const Expr& x) { return pooled(pool, x) * cells; });
}

template <ops::Reduction kReduction>
void global_pool(Context& c) {
  const Expr x = input_of_rank_from(c, 0, 2);
  c.set_output(x.reduce(kReduction, axes_between(2, x->rank())));
}

void global_lp_pool(Context& c) {
  lp_with(c, [](const Expr& x) { return x.sum(axes_between(2, x->rank())); });
}

Dims unpooled_shape(const Context& c, const Expr& x) {
  if (c.has_input(2)) return sizes_input(c, 2, x->rank());
  const Dims spatial = spatial_sizes(x);
  const ops::Window window = read_window(c, c.integers("kernel_shape"), spatial);
  Dims shape = dims_between(x, 0, 2);
  for (size_t i = 0; i < spatial.size(); ++i) {
    shape.push_back((spatial[i] - 1) * window.strides[i] + reach(window, i) - window.pad_before[i] -
                    window.pad_after[i]);
  }
  return shape;
}

void max_unpool(Context& c) {
  const Expr x = input(c, 0);
  const Dims shape = unpooled_shape(c, x);
  const Dims count = {product(x->shape())};
  const Values operands = {zero(c.b, x->dtype()).expand({product(shape)}), index_input(c, 1).reshape(count),
                           x.reshape(count)};
  c.set_output(x.with(c.b.add(ops::ScatterElements(0, ops::Reduction::None), operands)).reshape(shape));
}

constexpr Operator kTable[] = {
    {"AveragePool",
     average_pool,
     {1, "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"}},
    {"GlobalAveragePool", global_pool<ops::Reduction::Mean>},
    {"GlobalLpPool", global_lp_pool, {1, "p"}, 2},
    {"GlobalMaxPool", global_pool<ops::Reduction::Max>},
    {"LpPool", lp_pool, {1, "auto_pad ceil_mode dilations kernel_shape p pads strides"}, 2},
    {"MaxPool", max_pool, {1, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"}},
    {"MaxUnpool", max_unpool, {3, "kernel_shape pads strides"}},
    {"MaxpoolWithMask", masked_max_pool, {2, "auto_pad kernel_shape pads strides"}, 1, kMicrosoft},
    {"NhwcMaxPool",
     channels_last_max_pool,
     {1, "auto_pad ceil_mode dilations kernel_shape pads strides"},
     1,
     kMicrosoft},
};

}  // namespace

Expr average_pooled(const Context& c, const Expr& x) {
  const PoolKind kind = c.flag("count_include_pad") ? PoolKind::AverageWithPads : PoolKind::Average;
  return pooled(read_pool(c, kind, x), x);
}

Operators pool_operators() { return kTable; }

}  // namespace unbent::onnx
