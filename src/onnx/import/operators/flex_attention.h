#pragma once

#include "onnx/import/context.h"

// The steps that desugaring makes of a FlexAttention, with the nodes of its two graphs between them. The
// first three inputs of each are the queries, keys and values. A later pass fuses what it can.

namespace unbent::onnx {

void import_flex_scores(Context& c);
/// The fourth input holds the modified scores.
void import_flex_softmax(Context& c);
/// The fourth input holds the modified probabilities.
void import_flex_mixture(Context& c);

}  // namespace unbent::onnx
