#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/strided.h"

namespace unbent::kernels {

/// Fills a dense vector of int64, float32 or float64 with start + i * step. Both have its dtype.
void fill_progression(const void* start, const void* step, const Strided& out, ThreadPool& pool);

}  // namespace unbent::kernels
