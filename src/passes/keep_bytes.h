#pragma once

#include "passes/rewriter.h"

// Between two quantised layers, tensors stay bytes. These rewrites change no bit.

namespace unbent::passes {

bool is_bytes(const Value* value);
/// Whether a Map makes it from one input: float32 from bytes, or the reverse.
bool widens_bytes(const Value* value);
bool narrows_to_bytes(const Value* value);

/// Has pools, data movement and joins work on the bytes, and not on the floats between two such Maps.
void keep_bytes(Rewriter& rewriter);

/// Removes each Map that gives every byte back.
void drop_idle_requantisations(Rewriter& rewriter);

}  // namespace unbent::passes
