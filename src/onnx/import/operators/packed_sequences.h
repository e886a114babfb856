#pragma once

#include "onnx/import/operators/reading.h"

namespace unbent::onnx {

/// Sequences that lie end to end along a first axis. An operator that looks `history` tokens back can treat
/// them as one long sequence, with each one's past put before it.
class PackedSequences {
 public:
  /// The input at `offsets` has where each starts, and then the number of tokens.
  PackedSequences(const Context& c, size_t offsets, const Dim& tokens, int64_t history = 0);

  const Dim& count() const { return starts_->dim(0); }
  /// Of each sequence, its first token's.
  Expr firsts(const Expr& x) const { return x.gather(starts_, 0); }

  /// The long sequence, from `past` [sequences, history, ...] and `x` [tokens, ...].
  Expr spaced(const Expr& past, const Expr& x) const;
  /// From a result for each position of the long sequence after its first `history`, those of the tokens.
  Expr unspaced(const Expr& y) const { return y.gather(tokens_ + owners_ * history_, 0); }
  /// From the long sequence, what is the next run's past.
  Expr last_states(const Expr& whole) const { return states(whole, lengths_).squeeze(1); }
  /// As [sequences, state_update_capacity, history, ...], the past after each of the first tokens, as many as
  /// the input at `counts` asks for, and then `fill`.
  Expr first_states(const Expr& whole, size_t counts, const Expr& fill) const;

  /// As [sequences, count, ...], the first tokens of each. A shorter one repeats its last.
  Expr leading(const Expr& x, const Dim& count) const;
  /// Bool [sequences, count]: which of those are no repeats.
  Expr has_tokens(const Dim& count) const { return counting(c_.b, count, 1, 2) < lengths_; }

 private:
  /// After `steps` [sequences, any] tokens.
  Expr states(const Expr& whole, const Expr& steps) const;

  const Context& c_;
  int64_t history_;
  /// [sequences, 1]
  Expr lengths_;
  Expr starts_;
  /// The number of each token, and that of its sequence.
  Expr tokens_, owners_;
};

/// Bool [sequences, state_update_capacity]: which of the first steps the input at `counts` asks to be kept.
Expr captured_steps(const Context& c, size_t counts, const Dim& sequences);

}  // namespace unbent::onnx
