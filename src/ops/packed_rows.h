#pragma once

#include "ops/attention.h"
#include "ops/expr.h"

// A batch of sequences with only some of its rows. The packed form of a tensor is what it would be for a
// batch of one sequence that holds the kept rows of them all, in order.

namespace unbent::ops {

/// Where the sequences, or the positions in each, are counted: along `axis`, in steps of `step` elements. An
/// axis may count several things, as [batch * length, width] does.
struct Counter {
  int axis = 0;
  Dim step = 1;

  bool operator==(const Counter&) const = default;
};

/// Nothing unless it is provably exact.
std::optional<Dim> quotient(const Dim& whole, const Dim& part);
/// Where a Reshape puts a counter of `count` things, unless it cuts through it.
std::optional<Counter> reshaped(const Counter& counter, const Dim& count, const Dims& from, const Dims& to);

struct RowLayout {
  /// Missing in a batch of one.
  std::optional<Counter> sequence;
  Counter position;

  bool operator==(const RowLayout&) const = default;
  bool uses(int axis) const { return axis == position.axis || (sequence && axis == sequence->axis); }
};

/// The rows of `batch` sequences of `length` positions.
struct RowSpace {
  Dim batch;
  Dim length;

  /// Whether a tensor has these rows, of a fixed width. The functions below are for those that do.
  bool holds(const RowLayout& layout, const Dims& shape) const;
  /// The layout that a Reshape gives, unless it cuts through the sequences or the positions.
  std::optional<RowLayout> reshaped(const RowLayout& layout, const Dims& from, const Dims& to) const;
  /// The shape that a tensor would have in another space.
  Dims resized(const RowLayout& layout, Dims shape, const RowSpace& other) const;

  /// As [batch * length, the rest].
  Expr to_table(const Expr& x, const RowLayout& layout) const;
  Expr from_table(const Expr& table, const RowLayout& layout, const Dims& shape) const;

  /// The numbers, as [count, 1], of the rows for which `kept` [batch, length] holds.
  Expr numbers_of(const Expr& kept, const Dim& count) const;
  /// Takes such numbers.
  Expr pack(const Expr& x, const RowLayout& layout, const Expr& numbers) const;
  /// To `shape`. Takes the place [batch, length] of each row among the packed ones; -1 gives zeros.
  Expr unpack(const Expr& packed, const RowLayout& layout, const Dims& shape, const Expr& places) const;
};

/// An Attention whose keys and values are packed, and in which each sequence sees only its own. Its inputs
/// are those of `whole`, whose scale and biases are not packed, and then the places of RowSpace::unpack.
///
/// Made only by passes, so the places count up from 0, the keys that they leave out have no weight, and the
/// queries do not broadcast.
struct PackedAttention final : Op {
  std::string_view name() const override { return "PackedAttention"; }
  void fields(Fields& f) override {
    whole.fields(f);
    f("batch_axis", batch_axis, -1)("packs_queries", packs_queries);
  }
  Facts infer(Inference& in) const override;
  Values decompose(Builder& b, const Values& inputs) const override;

  /// Its causal offset, if it has one, is 0.
  Attention whole;
  /// Of the inputs; -1 in a batch of one.
  int batch_axis = -1;
  /// Whether the queries and the result are packed too.
  bool packs_queries = true;
};

/// Of the queries, keys or values of an attention.
RowLayout attention_layout(int rank, int batch_axis);

}  // namespace unbent::ops
