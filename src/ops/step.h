#pragma once

#include <span>

#include "base/formula.h"

// What each step of a formula means.

namespace unbent::ops {

inline constexpr int64_t kStepBlock = 256;

/// Adjacent elements, with room for kStepBlock of any dtype.
using StepBlock = std::array<std::byte, kStepBlock * sizeof(int64_t)>;

/// The dtype that `fn`, which is no cast and has operands, gives. Throws Error if it cannot take them.
DType result_dtype(Fn fn, std::span<const DType> operands);

/// Throws Error unless each step suits its operands and each Input the one of `inputs` that it names.
void check_formula(const Formula& formula, std::span<const DType> inputs);

/// Computes the first `count` elements of `blocks[index]`, for a step that is no Input, from the blocks of
/// its operands.
void run_step(const Formula& formula, size_t index, std::span<StepBlock> blocks, int64_t count);

}  // namespace unbent::ops
