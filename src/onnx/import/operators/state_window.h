#pragma once

#include "onnx/import/operators/reading.h"

namespace unbent::onnx {

/// The attribute "state_window". If it is not 0, a state has a leading axis that holds its values after each
/// of so many last steps, so that a speculative decoder can take some back.
class StateWindow {
 public:
  explicit StateWindow(const Context& c);

  int64_t size() const { return size_; }
  /// The state, of this rank, that an input goes on from.
  Expr latest(size_t index, int rank) const;
  /// The output for a run of `steps`, from the state after any number of them. Slots before the first are
  /// zero.
  Expr of(const Dim& steps, FunctionRef<Expr(const Dim&)> state_after) const;

 private:
  const Context& c_;
  int64_t size_;
};

}  // namespace unbent::onnx
