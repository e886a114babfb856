#pragma once

#include <span>
#include <vector>

#include "kernels/cpu/product/formats/packed_weights.h"

namespace unbent::kernels {

using WeightGroups = std::vector<std::unique_ptr<const PackedWeights>>;

/// Each row of `x` times the weights that it chose, which all have one size, or zeros if there are no such
/// weights. Those that no row chose are not read.
void multiply_grouped(Rows x, std::span<const int64_t> choices, const WeightGroups& groups, OutputRows out,
                      ThreadPool& pool);

}  // namespace unbent::kernels
