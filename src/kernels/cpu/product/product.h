#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/product/epilogue.h"
#include "kernels/cpu/product/formats/packed_weights.h"
#include "kernels/cpu/product/partition.h"

// Every matrix product on the CPU.
//
// Weights are packed once, by a *format* (formats/), into panels of a few columns. `multiply` cuts the result
// into shares for the threads (partition.h). For each share, the format puts the left operand's rows (rows.h)
// in the form that its *tile* reads (tiles/). The tile then takes those rows past one panel after another,
// and the *epilogue* finishes each strip of sums while it is in the first cache.
//
// Attention, recurrence and Winograd's method have loops of their own around the same tiles.

namespace unbent::kernels {

/// Deeper sums of floats are taken in runs, since a long sum loses each new term's low bits.
inline constexpr int64_t kDeepestSum = 8192;
inline constexpr int64_t kSumRun = 1024;

/// epilogue(a weights), where `a` has a column of the type that they take for each depth, and does not
/// overlap the output. Any number of rows is efficient, from one up.
void multiply(const LeftOperand& a, const PackedWeights& weights, const Epilogue& epilogue, ThreadPool& pool,
              Tiling tiling = Tiling::Modelled);

/// The same as one task, for one row or more and some columns, of which the first starts a panel. `epilogue`
/// starts at the first of those rows, and at column 0.
void multiply_part(const LeftOperand& a, const PackedWeights& b, Interval rows, Interval columns,
                   const Epilogue& epilogue);

}  // namespace unbent::kernels
