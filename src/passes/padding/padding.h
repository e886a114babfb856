#pragma once

#include "passes/rewriter.h"

// Passes for padded batches: see docs/padding.md. They follow the portable ones.

namespace unbent::passes {

/// The topic of their remarks.
inline constexpr std::string_view kPaddingTopic = "padding";

/// For SessionOptions::skip_padding: results that have a row for each position get zeros at the masked ones.
void zero_padding(Rewriter& rewriter);

/// Rows that provably cannot change a result are not computed. For a backend that runs ops::PackedAttention,
/// and for which a size that depends on data costs little.
void pack_rows(Rewriter& rewriter);

}  // namespace unbent::passes
