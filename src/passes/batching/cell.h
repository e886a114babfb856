#pragma once

#include "base/function_ref.h"
#include "passes/batching/index.h"

namespace unbent::passes::batching {

/// What holds for the elements at one Place in a feed's own rows, whatever else is in the batch. A feed alone
/// is such a batch too.
struct Cell {
  Range range;
  /// Their exact value.
  std::optional<Index> index;
  /// Whether they are what the feed gets alone. It means nothing at a padded place.
  bool is_same = false;
};

Cell hull(const Cell& a, const Cell& b);

/// With all that follows from it for elements of this dtype.
Cell settled(Cell cell, DType dtype, const Place& place);

/// The result of a formula.
Cell evaluate(const Formula& formula, FunctionRef<Cell(int input)> operand, const Place& place);
/// Of one function of two operands, which have the dtype of its result.
Cell evaluate(Fn fn, DType dtype, const Cell& a, const Cell& b, const Place& place);

}  // namespace unbent::passes::batching
