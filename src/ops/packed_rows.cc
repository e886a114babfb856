#include "ops/packed_rows.h"

#include "ops/inference.h"
#include "ops/masks.h"
#include "ops/movement.h"

namespace unbent::ops {
namespace {

Dim exact_quotient(const Dim& whole, const Dim& part) {
  const std::optional<Dim> found = quotient(whole, part);
  UNBENT_CHECK(found.has_value());
  return *found;
}

Dim elements_after(const Dims& shape, int axis) { return product(std::span(shape).subspan(axis + 1)); }

Dim stride_of(const Counter& counter, const Dims& shape) {
  return counter.step * elements_after(shape, counter.axis);
}

/// A shape as five axes, of which the second and the fourth count the rows.
struct Split {
  /// Nothing unless each row has a fixed number of elements.
  static std::optional<Split> find(const RowSpace& space, const RowLayout& layout, const Dims& shape) {
    const Dim of_position = stride_of(layout.position, shape);
    const Dim of_sequence = layout.sequence ? stride_of(*layout.sequence, shape) : of_position * space.length;
    Split split{.batch_first = quotient(of_sequence, of_position * space.length).has_value()};
    const auto [outer, inner] =
        split.batch_first ? std::pair(of_sequence, of_position) : std::pair(of_position, of_sequence);
    for (const std::optional<Dim>& size :
         {quotient(product(shape), outer * (split.batch_first ? space.batch : space.length)),
          quotient(outer, inner * (split.batch_first ? space.length : space.batch)), std::optional(inner)}) {
      if (!size || !size->is_constant() || *size == 0) return std::nullopt;
      split.rest.push_back(*size);
    }
    return split;
  }

  static Split of(const RowSpace& space, const RowLayout& layout, const Dims& shape) {
    const std::optional<Split> split = find(space, layout, shape);
    UNBENT_CHECK(split.has_value());
    return *split;
  }

  /// What brings the sequences and the positions to the front.
  std::vector<int> order() const { return {batch_first ? 1 : 3, batch_first ? 3 : 1, 0, 2, 4}; }
  Dims ordered(const RowSpace& space) const { return {space.batch, space.length, rest[0], rest[1], rest[2]}; }

  Expr to_table(const Expr& x, const RowSpace& space) const {
    return x.reshape(permuted_dims(inverse(order()), ordered(space)))
        .transpose(order())
        .reshape({space.batch * space.length, product(rest)});
  }
  Expr from_table(const Expr& table, const RowSpace& space, const Dims& shape) const {
    return table.reshape(ordered(space)).transpose(inverse(order())).reshape(shape);
  }

  bool batch_first;
  Dims rest;
};

Expr gather_rows(const Expr& table, const Expr& indices) {
  Builder& b = table.builder();
  return table.with(b.add(GatherRows(), {table, indices, zero(b, table->dtype())}));
}

Dims result_shape(const Attention& op, Dims q, const Dims& v) {
  q.back() = v.back();
  return permuted_dims(op.output_order(static_cast<int>(q.size())), q);
}

}  // namespace

std::optional<Dim> quotient(const Dim& whole, const Dim& part) {
  const Dim found = whole == part ? 1 : floor_div(whole, part);
  return found * part == whole ? std::optional(found) : std::nullopt;
}

std::optional<Counter> reshaped(const Counter& counter, const Dim& count, const Dims& from, const Dims& to) {
  const Dim stride = stride_of(counter, from);
  for (int axis = 0; axis < std::ssize(to); ++axis) {
    const std::optional<Dim> step = quotient(stride, elements_after(to, axis));
    if (step && quotient(to[axis], *step * count)) return Counter{axis, *step};
  }
  return std::nullopt;
}

bool RowSpace::holds(const RowLayout& layout, const Dims& shape) const {
  return batch.bounds().low > 0 && length.bounds().low > 0 && Split::find(*this, layout, shape).has_value();
}

std::optional<RowLayout> RowSpace::reshaped(const RowLayout& layout, const Dims& from, const Dims& to) const {
  const std::optional<Counter> position = ops::reshaped(layout.position, length, from, to);
  if (!position) return std::nullopt;
  if (!layout.sequence) return RowLayout{.position = *position};
  const std::optional<Counter> sequence = ops::reshaped(*layout.sequence, batch, from, to);
  return sequence ? std::optional(RowLayout{sequence, *position}) : std::nullopt;
}

Dims RowSpace::resized(const RowLayout& layout, Dims shape, const RowSpace& other) const {
  const auto resize = [&](const Counter& counter, const Dim& from, const Dim& to) {
    shape[counter.axis] = exact_quotient(shape[counter.axis], from) * to;
  };
  if (layout.sequence) resize(*layout.sequence, batch, other.batch);
  resize(layout.position, length, other.length);
  return shape;
}

Expr RowSpace::to_table(const Expr& x, const RowLayout& layout) const {
  return Split::of(*this, layout, x->shape()).to_table(x, *this);
}

Expr RowSpace::from_table(const Expr& table, const RowLayout& layout, const Dims& shape) const {
  return Split::of(*this, layout, shape).from_table(table, *this, shape);
}

Expr RowSpace::numbers_of(const Expr& kept, const Dim& count) const {
  Builder& b = kept.builder();
  const Dim rows = batch * length;
  return kept.with(b.add(MaskedSelect(count), {iota(b, rows), kept.reshape({rows})})).unsqueeze(1);
}

Expr RowSpace::pack(const Expr& x, const RowLayout& layout, const Expr& numbers) const {
  const RowSpace packed{1, numbers->dim(0)};
  const Split split = Split::of(*this, layout, x->shape());
  return split.from_table(gather_rows(split.to_table(x, *this), numbers), packed,
                          resized(layout, x->shape(), packed));
}

Expr RowSpace::unpack(const Expr& packed, const RowLayout& layout, const Dims& shape,
                      const Expr& places) const {
  const Split split = Split::of(*this, layout, shape);
  const Dim count = exact_quotient(product(packed->shape()), product(split.rest));
  return split.from_table(
      gather_rows(split.to_table(packed, {1, count}), places.reshape({batch * length, 1})), *this, shape);
}

RowLayout attention_layout(int rank, int batch_axis) {
  return {batch_axis >= 0 ? std::optional(Counter{batch_axis}) : std::nullopt, {rank - 2}};
}

Facts PackedAttention::infer(Inference& in) const {
  UNBENT_CHECK(in.size() == Attention::kFirstBias + whole.replaces.size() + 1);
  return {tensor_fact(in[0].dtype, result_shape(whole, in[0].shape, in[2].shape))};
}

Values PackedAttention::decompose(Builder& b, const Values& inputs) const {
  const Dims result = result_shape(whole, inputs[0]->shape(), inputs[2]->shape());
  // Nothing is a multiple of an empty axis.
  if (product(result) == 0 || inputs[1]->dim(-2) == 0) return {zero(b, inputs[0]->dtype()).expand(result)};
  const Expr places(b, inputs.back());
  const RowSpace space{places->dim(0), places->dim(1)};
  const RowLayout layout = attention_layout(inputs[0]->rank(), batch_axis);
  Values operands(inputs.begin(), inputs.end() - 1);
  for (size_t i = packs_queries ? 0 : 1; i < 3; ++i) {
    Dims shape = inputs[i]->shape();
    if (batch_axis >= 0) shape[batch_axis] = space.batch;
    shape.end()[-2] = space.length;
    operands[i] = space.unpack({b, inputs[i]}, layout, shape, places);
  }
  Attention plain = whole;
  plain.inner_axes = 0;
  Expr mixed(b, b.add(plain, operands));
  if (packs_queries) mixed = space.pack(mixed, layout, space.numbers_of(places >= 0, inputs[0]->dim(-2)));
  return {mixed.transpose(whole.output_order(mixed->rank()))};
}

}  // namespace unbent::ops
