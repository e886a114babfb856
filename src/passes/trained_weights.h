#pragma once

#include <unbent/tensor.h>

namespace unbent::passes {

/// Whether weights are such as training leaves them, and no one could count on exact results from them: each
/// column (an index along `column_axis`) is all zero, or is dense and of many values that are no whole
/// numbers or simple fractions. Masks, box filters, banks of bands, blocks, identities and integer codes are
/// not.
///
/// Every column is judged, by a few dozen of its elements.
bool looks_trained(const Tensor& weights, int column_axis);

}  // namespace unbent::passes
