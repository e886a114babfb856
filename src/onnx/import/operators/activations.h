#pragma once

#include "onnx/import/operators/reading.h"

namespace unbent::onnx {

/// An activation by its operator's name, as fused operators give it, with alpha and beta (or Clip's
/// bounds) as `parameters`. Those left out take their defaults. Throws Error for an unknown name.
Expr named_activation(std::string_view name, const Expr& x, std::span<const float> parameters);

/// The same, with parameters from the node's attributes, named as the operator names them but for a prefix.
Expr named_activation(std::string_view name, const Expr& x, const Context& c, std::string_view prefix);

}  // namespace unbent::onnx
