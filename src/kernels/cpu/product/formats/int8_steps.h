#pragma once

#include <cstdint>
#include <vector>

namespace unbent::kernels {

/// Turns a panel of Right::BytesBy4, whose weights start at word `first`, into one of Right::BytesInSteps. A
/// step is eight depths where their weights are small, else four, else the same four twice with half of the
/// weights each.
void cut_into_steps(std::vector<int32_t>& panel, int64_t first, int64_t width);

}  // namespace unbent::kernels
