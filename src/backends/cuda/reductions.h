#pragma once

#include "backends/cuda/lowering.h"
#include "ops/reduction.h"

namespace unbent::cuda {

/// As "reduce<float, kSum>(arguments)".
std::string call_text(std::string_view kernel, std::string_view type, ops::Reduction reduction);

/// Replaces each of some int64 counts by the sum of those before it.
void scan_counts(const Call& call, const View& counts);

}  // namespace unbent::cuda
