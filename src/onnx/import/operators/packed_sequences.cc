#include "onnx/import/operators/packed_sequences.h"

#include "ops/movement.h"

namespace unbent::onnx {
namespace {

using ops::Reduction;

Expr written(const Expr& x, const Expr& rows, const Expr& values) {
  return x.with(x.builder().add(ops::ScatterND(Reduction::None), {x, rows.unsqueeze(-1), values}));
}

Expr checked_lengths(const Context& c, const Expr& offsets, const Dim& tokens) {
  const Dim count = offsets->dim(0) - 1;
  const Expr lengths = offsets.slice(0, 1, count) - offsets.slice(0, 0, count);
  const Expr is_right = equals(offsets.at(0, 0), 0) & equals(offsets.at(0, count), tokens) &
                        (lengths.reduce(Reduction::Min, {0}) > 0);
  c.b.require(c.size(is_right), "expected cumulative lengths that rise from 0 to the {} tokens", {tokens});
  return lengths.unsqueeze(1);
}

Expr owners_of(const Expr& starts, const Dim& tokens) {
  const Expr none = zero(starts.builder(), DType::I64);
  const Expr marks = written(none.expand({tokens}), starts, (none + 1).expand(starts->shape()));
  return marks.with(marks.builder().add(ops::PrefixScan(Reduction::Sum, 0), {marks})) - 1;
}

}  // namespace

PackedSequences::PackedSequences(const Context& c, size_t offsets, const Dim& tokens, int64_t history)
    : c_(c),
      history_(history),
      lengths_(checked_lengths(c, input(c, offsets, 1).to(DType::I64), tokens)),
      starts_(index_input(c, offsets).slice(0, 0, lengths_->dim(0))),
      tokens_(counting(c.b, tokens)),
      owners_(owners_of(starts_, tokens)) {}

Expr PackedSequences::spaced(const Expr& past, const Expr& x) const {
  const Dims rest = dims_between(x, 1, x->rank());
  const Dim length = x->dim(0) + count() * history_;
  const Expr with_past = written(zero(c_.b, x->dtype()).expand(joined({length}, rest)),
                                 states(counting(c_.b, length), zero(c_.b, DType::I64)).squeeze(1),
                                 past.expand(joined({count(), history_}, rest)));
  return written(with_past, tokens_ + (owners_ + 1) * history_, x);
}

Expr PackedSequences::states(const Expr& whole, const Expr& steps) const {
  const Expr origins = starts_ + counting(c_.b, count()) * history_;
  return whole.gather((origins.unsqueeze(1) + steps).unsqueeze(2) + counting(c_.b, history_), 0);
}

Expr PackedSequences::first_states(const Expr& whole, size_t counts, const Expr& fill) const {
  const Expr is_asked = captured_steps(c_, counts, count());
  const Expr steps = counting(c_.b, is_asked->dim(1), 1, 2) + 1;
  return where((is_asked & (steps <= lengths_)).placed(0, whole->rank() + 2),
               states(whole, minimum(steps, lengths_)), fill);
}

Expr PackedSequences::leading(const Expr& x, const Dim& count) const {
  return x.gather(starts_.unsqueeze(1) + minimum(counting(c_.b, count, 1, 2), lengths_ - 1), 0);
}

Expr captured_steps(const Context& c, size_t counts, const Dim& sequences) {
  if (c.integer("state_update_capacity", 0) == 0) return zero(c.b, DType::Bool).expand({sequences, 0});
  return counting(c.b, positive(c, "state_update_capacity"), 1, 2) <
         index_input(c, counts).reshape({sequences, 1});
}

}  // namespace unbent::onnx
