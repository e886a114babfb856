#pragma once

#include "kernels/cpu/conv/geometry.h"
#include "kernels/cpu/gemm/epilogue.h"
#include "kernels/cpu/gemm/packed_matrix.h"

namespace unbent::kernels {

/// Convolves each channel with its own column of `weights`, [taps, channels].
void depthwise(const float* images, const Geometry& geometry, const PackedMatrix& weights,
               const Epilogue& epilogue, OutputRows out, ThreadPool& pool);

}  // namespace unbent::kernels
