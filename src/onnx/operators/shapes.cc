#include <algorithm>

#include "onnx/operators/reading.h"

// Operators that rearrange or repeat all the elements of a tensor.

namespace unbent::onnx {
namespace {

/// Whether it depends on a number read from a tensor, and not on sizes and counters alone.
bool depends_on_data(const Graph& graph, const Dim& size) {
  if (size.is_constant() || size.bounds().low > 0) return false;
  return std::any_of(size.symbols().begin(), size.symbols().end(), [&](int symbol) {
    const Value* home = graph.symbol_value(symbol);
    return home != nullptr &&
           std::any_of(home->bindings.begin(), home->bindings.end(), [&](const Binding& binding) {
             return binding.symbol == symbol && binding.from_contents;
           });
  });
}

/// Cancelling equal sizes first keeps the expression simple, whatever form they have.
Dim quotient(Dims numerator, const Dims& denominator) {
  Dim divisor = 1;
  for (const Dim& size : denominator) {
    const auto twin = std::find(numerator.begin(), numerator.end(), size);
    if (twin == numerator.end()) {
      divisor = divisor * size;
    } else {
      *twin = 1;
    }
  }
  return floor_div(product(numerator), divisor);
}

/// A size computed from other sizes is taken literally, as its exporter meant: only constants and data
/// hold the codes 0 (as the input) and -1 (the rest).
void reshape(Context& c) {
  const Expr x = input(c, 0);
  Dims shape = c.sizes(1);
  if (std::count(shape.begin(), shape.end(), -1) > 1)
    fail("shape {} has -1 more than once", to_string(shape));
  const bool rest_is_known = std::count(shape.begin(), shape.end(), -1) == 1;
  const int copyable = c.flag("allowzero") ? 0 : x->rank();
  Dims is_rest(shape.size());
  for (int i = 0; i < static_cast<int>(shape.size()); ++i) {
    Dim& size = shape[i];
    if (!size.is_constant() && !depends_on_data(c.b.graph(), size)) continue;
    if (size.is_constant() || !rest_is_known) is_rest[i] = equal(size, -1);
    size = select(is_rest[i], 1, i < copyable ? select(equal(size, 0), x->dim(i), size) : size);
  }
  if (std::any_of(is_rest.begin(), is_rest.end(), [](const Dim& truth) { return truth != 0; })) {
    const Dim rest = quotient(x->shape(), shape);
    for (size_t i = 0; i < shape.size(); ++i) shape[i] = select(is_rest[i], rest, shape[i]);
  }
  c.set_output(x.reshape(std::move(shape)));
}

void flatten(Context& c) {
  const Expr x = input(c, 0);
  const int axis = c.integer("axis", 1) == x->rank() ? x->rank() : axis_of(c, x->rank(), 1);
  c.set_output(x.reshape({product(dims_between(x, 0, axis)), product(dims_between(x, axis, x->rank()))}));
}

void squeeze(Context& c) {
  const Expr x = input(c, 0);
  const std::vector<int> axes = axes_of(c, 1, x->rank());
  Dims shape;
  for (int axis = 0; axis < x->rank(); ++axis) {
    const Dim& size = x->dim(axis);
    if (std::count(axes.begin(), axes.end(), axis) > 0) {
      c.b.require(equal(size, 1), "axis {} must have size 1 to be squeezed, but has {}", {axis, size});
    } else if (!axes.empty() || !c.decide(equal(size, 1))) {
      shape.push_back(size);
    }
  }
  c.set_output(x.reshape(std::move(shape)));
}

void unsqueeze(Context& c) {
  const Expr x = input(c, 0);
  const std::vector<int64_t> listed = c.has_input(1) ? c.concrete_integers(1) : c.integers("axes");
  if (listed.size() > kMaxRank)
    fail("a tensor has at most {} axes, but {} are added", kMaxRank, listed.size());
  std::vector<int> axes = normal_axes(listed, x->rank() + static_cast<int>(listed.size()));
  std::sort(axes.begin(), axes.end());
  Dims shape = x->shape();
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  c.set_output(x.reshape(std::move(shape)));
}

void transpose(Context& c) {
  const Expr x = input(c, 0);
  std::vector<int> order = axes_between(0, x->rank());
  std::reverse(order.begin(), order.end());
  if (c.has("perm")) order = normal_axes(c.integers("perm"), x->rank());
  expect_count("attribute perm", order.size(), x->rank());
  c.set_output(x.transpose(std::move(order)));
}

void expand(Context& c) {
  Dims shape = c.sizes(1);
  const int rank = std::max(c.input(0)->rank(), static_cast<int>(shape.size()));
  const Expr x = input(c, 0).with_rank(rank);
  shape.insert(shape.begin(), rank - shape.size(), 1);
  for (int axis = 0; axis < rank; ++axis) {
    c.b.require(broadcasts(x->dim(axis), shape[axis]), "size {} does not broadcast with {}",
                {x->dim(axis), shape[axis]});
    shape[axis] = broadcast(x->dim(axis), shape[axis]);
  }
  c.set_output(x.expand(std::move(shape)));
}

void tile(Context& c) {
  const Expr x = input(c, 0);
  const Dims repeats = sizes_input(c, 1, x->rank());
  Dims split;
  Dims repeated;
  Dims merged;
  for (int axis = 0; axis < x->rank(); ++axis) {
    const Dim& size = x->dim(axis);
    const bool needs_axis = size != 1 && repeats[axis] != 1;
    merged.push_back(size * repeats[axis]);
    split = joined(std::move(split), needs_axis ? Dims{1, size} : Dims{size});
    repeated = joined(std::move(repeated), needs_axis ? Dims{repeats[axis], size} : Dims{merged.back()});
  }
  c.set_output(x.reshape(std::move(split)).expand(std::move(repeated)).reshape(std::move(merged)));
}

bool block_comes_first(const Context& c) { return choice(c, "mode", {"DCR", "CRD"}) == "DCR"; }

void depth_to_space(Context& c) {
  const Expr x = input(c, 0, 4);
  const Dim block = positive(c, "blocksize");
  const Dims& s = x->shape();
  const Dim depth = floor_div(s[1], block * block);
  const Expr tiles = block_comes_first(c)
                         ? x.reshape({s[0], block, block, depth, s[2], s[3]}).transpose({0, 3, 4, 1, 5, 2})
                         : x.reshape({s[0], depth, block, block, s[2], s[3]}).transpose({0, 1, 4, 2, 5, 3});
  c.set_output(tiles.reshape({s[0], depth, s[2] * block, s[3] * block}));
}

void space_to_depth(Context& c) {
  const Expr x = input(c, 0, 4);
  const Dim block = positive(c, "blocksize");
  const Dim height = floor_div(x->dim(2), block);
  const Dim width = floor_div(x->dim(3), block);
  const Expr tiles = x.reshape({x->dim(0), x->dim(1), height, block, width, block});
  const Expr moved =
      block_comes_first(c) ? tiles.transpose({0, 3, 5, 1, 2, 4}) : tiles.transpose({0, 1, 3, 5, 2, 4});
  c.set_output(moved.reshape({x->dim(0), x->dim(1) * block * block, height, width}));
}

constexpr Operator kTable[] = {
    {"DepthToSpace", depth_to_space}, {"Expand", expand},   {"Flatten", flatten}, {"Reshape", reshape, 5},
    {"SpaceToDepth", space_to_depth}, {"Squeeze", squeeze}, {"Tile", tile, 6},    {"Transpose", transpose},
    {"Unsqueeze", unsqueeze},
};

}  // namespace

Operators shape_operators() { return kTable; }

}  // namespace unbent::onnx
