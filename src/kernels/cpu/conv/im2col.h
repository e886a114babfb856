#pragma once

#include "kernels/cpu/conv/geometry.h"
#include "kernels/cpu/gemm/matrix.h"

namespace unbent::kernels {

/// Writes a row [taps, channels] for each of `count` output pixels from `first` on: what its window
/// covers, with zeros for padding. Each row of `pixels` is an input pixel.
void im2col(Rows pixels, int64_t channels, const Geometry& geometry, int64_t first, int64_t count,
            OutputRows to);

}  // namespace unbent::kernels
