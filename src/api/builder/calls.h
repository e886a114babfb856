#pragma once

#include <unbent/functional.h>

// How the functional layer adds its nodes.

namespace unbent::build {

/// That of the first Value. Throws Error if there is none.
Network network_of(const Operands& operands);

/// The first dtype that a Value or a tensor among them is known to have.
std::optional<DType> dtype_among(const Operands& operands);

/// Gives the numbers among `operands` the dtype of the others, if there are any.
Operands matched(const Network& network, Operands operands);

/// An operator whose result has the dtype of its first input.
Value call(std::string_view type, const Operands& inputs, const Attributes& attributes = {});

/// As a constant vector.
Tensor integers(const std::vector<int64_t>& elements);

}  // namespace unbent::build
