#pragma once

#include <unbent/tensor.h>

#include <optional>
#include <vector>

#include "base/function_ref.h"

namespace unbent::passes {

/// A column (an index along `column_axis`) looks trained, so that no one could count on exact results from
/// it, if it is all zero, or is dense and of many values that are no whole numbers or simple fractions.
/// Masks, box filters, banks of bands, blocks, identities and integer codes do not. Each is judged by a few
/// dozen elements.
///
/// Gives those that do not, in order; or nothing if they are over a quarter, or the others have many zeros.
std::optional<std::vector<int64_t>> untrained_columns(const Tensor& weights, int column_axis);

/// The same for a matrix of quantised weights, whose codes are few and often zero. Its scales must look
/// trained, taken together, and a column must have zeros at under half of the depths that are looked at.
std::optional<std::vector<int64_t>> untrained_columns(const Tensor& scales, int64_t depth, int64_t columns,
                                                      FunctionRef<bool(int64_t row, int64_t column)> is_zero);

}  // namespace unbent::passes
