// Shapes, indexing and masks.

#include "api/builder/calls.h"

namespace unbent::build {
namespace {

Value shape_of(const Network& network, const Operand& x) {
  return network.op("Shape", {x}).known_as(DType::I64);
}

/// Integers and scalars as one vector.
Value vector_of(const Network& network, const Operands& elements) {
  Operands parts{integers({})};
  for (const Operand& element : elements) parts.emplace_back(network.op("Reshape", {element, integers({1})}));
  return network.op("Concat", parts, {{"axis", 0}});
}

/// An operator whose inputs are `x` and then a vector for each of `lists`.
Value with_vectors(std::string_view type, const Operand& x, const std::vector<Operands>& lists,
                   const Attributes& attributes = {}) {
  Operands all{x};
  for (const Operands& list : lists) all.insert(all.end(), list.begin(), list.end());
  const Network network = network_of(all);
  Operands inputs{x};
  for (const Operands& list : lists) inputs.emplace_back(vector_of(network, list));
  return call(type, inputs, attributes);
}

/// A tensor and a mask, broadcast together.
struct Masked {
  Masked(const Network& network, const Operand& x, const Operand& mask)
      : data(call("Expand", {x, shape_of(network, mask)})),
        places(nonzero(call("Expand", {mask, shape_of(network, data)}))) {}

  Value data;
  /// The coordinates of the mask's true elements.
  Value places;
};

}  // namespace

Value size(const Operand& x, int64_t axis) { return take(shape_of(network_of({x}), x), axis); }
Value arange(const Operand& count) { return call("Range", {0, count, 1}).known_as(DType::I64); }
Value reshape(const Operand& x, const Operands& shape) {
  return with_vectors("Reshape", x, {shape}, {{"allowzero", 1}});
}
Value broadcast_to(const Operand& x, const Operands& shape) { return with_vectors("Expand", x, {shape}); }

Value permute(const Operand& x, const Axes& order) {
  Axes from_front = order;
  for (int64_t& axis : from_front) axis += axis < 0 ? std::ssize(order) : 0;
  return call("Transpose", {x}, {{"perm", from_front}});
}

Value unsqueeze(const Operand& x, int64_t axis) { return call("Unsqueeze", {x, integers({axis})}); }
Value squeeze(const Operand& x, int64_t axis) { return call("Squeeze", {x, integers({axis})}); }

Value slice(const Operand& x, int64_t axis, const Operand& start, const Operand& stop, int64_t step) {
  const Operand first = !start.is_absent() ? start : step < 0 ? -1 : 0;
  const Operand end = !stop.is_absent() ? stop : step < 0 ? INT64_MIN : INT64_MAX;
  return with_vectors("Slice", x, {{first}, {end}, {axis}, {step}});
}

Value take(const Operand& x, const Operand& indices, int64_t axis) {
  return call("Gather", {x, indices}, {{"axis", axis}});
}

Value cat(const Operands& parts, int64_t axis) {
  return network_of(parts).op("Concat", parts, {{"axis", axis}}).known_as(dtype_among(parts));
}

Value stack(const Operands& parts, int64_t axis) {
  const Network network = network_of(parts);
  Operands slabs = matched(network, parts);
  for (Operand& slab : slabs) slab = network.op("Unsqueeze", {slab, integers({axis})});
  return cat(slabs, axis).known_as(dtype_among(parts));
}

Value triu(const Operand& x, const Operand& diagonal) { return call("Trilu", {x, diagonal}, {{"upper", 1}}); }
Value tril(const Operand& x, const Operand& diagonal) { return call("Trilu", {x, diagonal}, {{"upper", 0}}); }

Value nonzero(const Operand& x) { return permute(call("NonZero", {x}), {1, 0}).known_as(DType::I64); }
Value masked_fill(const Operand& x, const Operand& mask, const Operand& value) {
  return where(mask, value, x);
}

Value masked_select(const Operand& x, const Operand& mask) {
  const Masked masked(network_of({x, mask}), x, mask);
  return call("GatherND", {masked.data, masked.places});
}

Value masked_scatter(const Operand& x, const Operand& mask, const Operand& source) {
  const Network network = network_of({x, mask, source});
  const Masked masked(network, x, mask);
  const Value updates = slice(network.op("Reshape", {source, integers({-1})}), 0, 0, size(masked.places, 0));
  return call("ScatterND", {masked.data, masked.places, updates});
}

}  // namespace unbent::build
