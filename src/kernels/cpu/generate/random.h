#pragma once

#include "base/thread_pool.h"
#include "base/threefry.h"
#include "kernels/cpu/strided.h"

namespace unbent::kernels {

/// Fills a dense float32 or float64 array with numbers that are uniform in [0, 1), or standard normal. Each
/// depends on the series and its own position alone.
void draw(RandomSeries series, bool normal, const Strided& out, ThreadPool& pool);

/// For each of the float64 `draws` [rows, samples], the class at which the running sum of its row of the
/// float32 `weights` [rows, classes] passes that fraction of the whole. All are dense, and there is at least
/// one class.
void pick_classes(const Strided& weights, const Strided& draws, int64_t* out, ThreadPool& pool);

}  // namespace unbent::kernels
