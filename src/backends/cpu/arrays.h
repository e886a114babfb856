#pragma once

#include "backends/cpu/lowering.h"
#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/strided.h"
#include "ops/reduction.h"

// What the lowerings of strided kernels share.

namespace unbent::cpu {

inline kernels::Strided strided(const View& view) {
  return {view.data, view.dtype(), view.shape(), view.strides()};
}

/// A node whose kernel, a callable that takes a Call, reads all its inputs through any strides.
template <class Run>
Lowered lowered_as(const Node& node, Run run, Placement placement = Placement::Fresh) {
  return {.kernel = make_kernel(std::move(run)), .inputs = operands_of(node), .placement = placement};
}

constexpr kernels::Combine combine_of(ops::Reduction reduction) {
  switch (reduction) {
    case ops::Reduction::Sum:
      return kernels::Combine::Sum;
    case ops::Reduction::Product:
      return kernels::Combine::Product;
    case ops::Reduction::Max:
      return kernels::Combine::Max;
    case ops::Reduction::Min:
      return kernels::Combine::Min;
    case ops::Reduction::Mean:
      return kernels::Combine::Mean;
    default:
      return kernels::Combine::Replace;
  }
}

}  // namespace unbent::cpu
