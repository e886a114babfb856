#pragma once

#include "onnx/import/operators/reading.h"

namespace unbent::onnx {

/// `cache` with `fresh` at its `rows` [batch or 1, length]. Both are [batch, heads, length, width].
Expr written_at(const Expr& cache, const Expr& rows, const Expr& fresh);

/// The two caches of a GroupQueryAttention or SparseAttention, and where a run's tokens lie in them.
///
/// Each sequence has a length of its own, so fresh keys are written into a cache, not appended. A cache may
/// be quantised, may hold only a window of the latest positions, and may be another layer's, which is only
/// read.
class KeyValueCache {
 public:
  /// `ends` has the length of each sequence after this run, and the input at `total` the longest.
  KeyValueCache(Context& c, const Expr& ends, size_t total);

  /// How many tokens each sequence has after this run, as [batch, 1].
  const Expr& ends() const { return ends_; }
  /// Of the queries, as [batch, queries].
  Expr positions() const;
  /// How many keys attention reads.
  const Dim& length() const { return length_; }

  /// Sets the output of the keys (0) or the values (1), and gives the floats that attention reads.
  Expr update(size_t which, FunctionRef<Expr()> make_fresh) const;
  /// [batch, 1, queries, keys]
  Expr visible() const;
  /// From a bias with a column for each position, those of the keys.
  Expr columns_of(const Expr& bias) const;

 private:
  Expr read_starts() const;
  /// The position in a cache's first row, once so many tokens have been through it.
  Expr evicted(const Expr& tokens) const;
  /// The window that is left of all the rows that this run needed.
  Expr slid(const Expr& staged) const;

  Context& c_;
  Dim queries_;
  bool slides_;
  bool only_reads_;
  Expr ends_;
  /// The position of each sequence's first query, and that of its first key.
  Expr starts_, origins_;
  Dim length_;
};

}  // namespace unbent::onnx
