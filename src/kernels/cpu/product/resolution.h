#pragma once

#include <vector>

#include "kernels/cpu/product/formats/float32.h"

// The check of the data in the rule for shortcuts (passes/shortcuts.h).
//
// A shortcut mixes inputs: Winograd's transform those of a square of pixels, and pairs or int16's scale those
// of a row. Its error grows with the size of that mix, so an output that depends only on far fainter inputs
// would drown. Wherever that could be, the shortcut must compute the plain way. An input's size is its
// magnitude times its gain, so a huge channel that meets tiny weights is an ordinary one.

namespace unbent::kernels {

/// For each depth, the L2 norm of the weights that its input meets in `panels` of the float32 tile's panels,
/// evenly spread, or in all. Not finite if one of those weights is not.
std::vector<float> input_gains(const FloatSource& weights, int64_t panels, ThreadPool& pool);

/// The least size that a mix of this size leaves accurate.
constexpr float faintest_resolved(float mix) { return mix / 256; }

}  // namespace unbent::kernels
