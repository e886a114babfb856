#include <algorithm>

#include "onnx/import/operators/reading.h"

// Operators that rearrange or repeat all the elements of a tensor.

namespace unbent::onnx {
namespace {

/// Whether a size is provably 0 whenever another is.
bool vanishes_with(const Dim& size, const Dim& other) {
  if (other.kind() != Dim::Kind::Product) return size == 0 || (!other.is_constant() && mod(size, other) == 0);
  return std::ranges::all_of(other.operands(), [&](const Dim& factor) {
    return equal(factor, 0) == 0 || vanishes_with(size, factor);
  });
}

Dim has_zero(const Dims& sizes) {
  Dim truth;
  for (const Dim& size : sizes) truth = either(truth, equal(size, 0));
  return truth;
}

Dim product_of_nonzero(Dims sizes) {
  for (Dim& size : sizes) size = max(size, 1);
  return product(sizes);
}

/// The size that makes a shape with the `known` ones as large as `whole`. If one of those is 0 the standard
/// leaves it open, and it is what the sizes other than 0 need.
Dim rest_of(const Context& c, Dims whole, Dims known) {
  // Cancelling equal sizes first keeps the expression simple, whatever form they have.
  for (Dim& size : known) {
    const auto twin = std::ranges::find(whole, size);
    if (twin != whole.end() && size != 0) *twin = size = 1;
  }
  Dim rest = floor_div(product(whole), product(known));
  const bool is_exact = rest != 0 && rest * product(known) == product(whole);
  if (is_exact || c.presume(negate(has_zero(known)))) return rest;
  return select(has_zero(known), floor_div(product_of_nonzero(whole), product_of_nonzero(known)), rest);
}

/// Reads the codes in a shape: 0 copies a size of the input, and -1 takes what is left. Passes fuse only on
/// provably equal sizes, so a computed size becomes a choice only if neither a proof nor a guard shows
/// that it stands for itself.
class ShapeCodes {
 public:
  ShapeCodes(const Context& c, Dims input, Dims stated)
      : c_(c), input_(std::move(input)), stated_(std::move(stated)), is_rest_(stated_.size()) {}

  Dims resolve() && {
    const Dim has_rest = find_rest();
    Dims shape = c_.flag("allowzero") ? stated_ : with_copies(has_rest);
    if (has_rest == 0) return shape;
    for (size_t i = 0; i < shape.size(); ++i) shape[i] = select(is_rest_[i], 1, shape[i]);
    const Dim rest = rest_of(c_, input_, shape);
    for (size_t i = 0; i < shape.size(); ++i) shape[i] = select(is_rest_[i], rest, shape[i]);
    return shape;
  }

 private:
  Dim find_rest() {
    const int64_t constants = std::ranges::count(stated_, Dim(-1));
    if (constants > 1) fail("shape {} has -1 more than once", to_string(stated_));
    const bool fits = product(stated_) == product(input_);
    for (size_t i = 0; i < stated_.size(); ++i) {
      const Dim& size = stated_[i];
      // A negative size that is left as it is gets refused, as these would be by the standard.
      const bool cannot_be = constants > 0 || fits || std::ranges::count(input_, size) > 0;
      if (size.is_constant() || (!cannot_be && !c_.presume(less_equal(0, size))))
        is_rest_[i] = equal(size, -1);
    }
    const Dim count = sum(is_rest_);
    c_.b.require(less_equal(count, 1), "the shape has -1 more than once");
    return min(count, 1);
  }

  /// An exporter that computes a size of 0 means 0, as when it reshapes an empty cache. So where copying
  /// would give elements to an empty input, which the standard refuses, the shape is taken as stated.
  Dims with_copies(const Dim& has_rest) const {
    Dims shape = stated_;
    Dims uncopied = input_;
    const auto may_be_zero = [&](const Dim& size) { return !c_.presume(negate(equal(size, 0))); };
    for (size_t i = 0; i < std::min(shape.size(), input_.size()); ++i) {
      const Dim& size = stated_[i];
      if (vanishes_with(input_[i], size) || !may_be_zero(size)) continue;
      // If nothing else can make the shape of an empty input empty, this ends as 0, copied or not.
      if (has_rest == 0 && vanishes_with(product(input_), size) &&
          std::ranges::count_if(stated_, may_be_zero) == 1)
        continue;
      shape[i] = select(equal(size, 0), input_[i], size);
      if (size == 0) uncopied[i] = 1;
    }
    if (shape == stated_ || has_rest == 1 || product(shape) == product(input_)) return shape;
    const Dim is_empty = has_zero(uncopied);
    if (c_.presume(negate(is_empty))) return shape;
    const Dim as_stated = both(is_empty, negate(either(has_rest, has_zero(shape))));
    for (size_t i = 0; i < shape.size(); ++i) shape[i] = select(as_stated, stated_[i], shape[i]);
    return shape;
  }

  const Context& c_;
  Dims input_;
  Dims stated_;
  Dims is_rest_;
};

void reshape(Context& c) {
  const Expr x = input(c, 0);
  Dims stated = c.sizes(1);
  if (stated.size() > kMaxRank)
    fail("a tensor has at most {} axes, but the shape has {}", kMaxRank, stated.size());
  c.set_output(x.reshape(ShapeCodes(c, x->shape(), std::move(stated)).resolve()));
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
  const std::vector<int64_t> listed = listed_axes(c, 1);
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
    {"DepthToSpace", depth_to_space, {1, "blocksize mode"}},
    {"Expand", expand, {2}},
    {"Flatten", flatten, {1, "axis"}},
    {"Reshape", reshape, {2, "allowzero"}, 5},
    {"SpaceToDepth", space_to_depth, {1, "blocksize mode"}},
    {"Squeeze", squeeze, {2, "axes"}},
    {"Tile", tile, {2}, 6},
    {"Transpose", transpose, {1, "perm"}},
    {"Unsqueeze", unsqueeze, {2, "axes"}},
};

}  // namespace

Operators shape_operators() { return kTable; }

}  // namespace unbent::onnx
