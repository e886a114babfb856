#include "onnx/import/operators/state_window.h"

namespace unbent::onnx {

StateWindow::StateWindow(const Context& c) : c_(c), size_(c.integer("state_window", 0)) {
  constexpr int64_t kMostStates = 8;
  if (size_ < 0 || size_ > kMostStates)
    fail("attribute state_window must be from 0 to {}, but is {}", kMostStates, size_);
}

Expr StateWindow::latest(size_t index, int rank) const {
  if (size_ == 0) return input(c_, index, rank);
  const Expr all = input(c_, index, rank + 1);
  c_.b.require(equal(all->dim(0), size_), "expected a window of {} states, found {}", {size_, all->dim(0)});
  return all.at(0, size_ - 1);
}

Expr StateWindow::of(const Dim& steps, FunctionRef<Expr(const Dim&)> state_after) const {
  if (size_ == 0) return state_after(steps);
  Values slots;
  for (int64_t back = size_ - 1; back >= 0; --back) {
    const Expr state = state_after(max(steps - back, 0));
    slots.push_back(where(state.with(ops::size_value(c_.b, steps)) > back, state, 0).unsqueeze(0));
  }
  return {c_.b, ops::concat(c_.b, slots, 0)};
}

}  // namespace unbent::onnx
