#pragma once

#include "kernels/cpu/map/program.h"
#include "kernels/cpu/reduce/reduce.h"

namespace unbent::kernels {

/// What is reduced, along the adjacent axes from `first` to `end`.
struct Terms {
  /// Of the shape's rank; a size of 1 broadcasts. With no program there is one, and it is dense.
  std::span<const Strided> inputs;
  /// Makes the terms of those, if there is one.
  const MapProgram* program;
  Extents shape;
  /// One that `is_native`.
  DType dtype;
  size_t first, end;
};

struct Reduced {
  /// A Mean only of floats.
  Combine combine;
  /// Dense.
  void* out;
};

/// Reduces the terms in several ways, a piece at a time while that is in cache. No result depends on the
/// number of threads.
void reduce_in_pieces(const Terms& terms, std::span<const Reduced> results, ThreadPool& pool);

}  // namespace unbent::kernels
