#pragma once

#include "onnx/import/operators/scores.h"

// What a search does to scores [rows, vocabulary] before it chooses, given the int64 tokens [rows, length] so
// far. All follows ONNX Runtime, which alone defines it.

namespace unbent::onnx {

/// Makes `banned` the score of each token that would repeat a run of `size` tokens.
Expr without_repeats(const Expr& scores, const Expr& tokens, int64_t size, double banned);

/// Applies the penalties, masks and temperature that a node of a search asks for.
Expr ruled_scores(const Context& c, const Expr& scores, const Expr& tokens, const Dim& step);

/// Draws [rows, 1] tokens, by Sampling's attributes.
Expr sampled_tokens(const Context& c, const Expr& scores, const Dim& step);

}  // namespace unbent::onnx
