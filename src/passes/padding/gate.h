#pragma once

#include "ir/graph.h"

namespace unbent::passes::padding {

/// What an input of a Map is to `find_gate`.
enum class Operand : uint8_t {
  /// Its rows might be left out.
  Rows,
  /// It is known before them, and differs from position to position and from run to run.
  Mask,
  /// It is known before them.
  Early,
  Late,
};

/// Where a Map ignores some inputs, as `x * mask` and `where(mask, x, y)` do.
struct Gate {
  /// True where those inputs may change the result, as a formula of `operands`.
  Formula open;
  Values operands;
  /// The steps of the Map that are multiplied by zero elsewhere, and so must be finite.
  std::vector<int> zeroed;
};

std::optional<Gate> find_gate(const Node& map, std::span<const Operand> operands);

}  // namespace unbent::passes::padding
