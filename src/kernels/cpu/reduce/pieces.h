#pragma once

#include "kernels/cpu/map/program.h"
#include "kernels/cpu/reduce/reduce.h"

namespace unbent::kernels {

struct Reduced {
  Combine combine;
  /// Dense, [outer, inner].
  void* out;
};

/// Reduces the middle axis of a dense [outer, length, inner] in several ways, a piece at a time while that is
/// in cache. If there is a program, it first makes the results' `dtype` of each piece, which must be native.
/// No result depends on the number of threads.
void reduce_in_pieces(const Strided& in, const MapProgram* program, DType dtype,
                      std::span<const Reduced> results, ThreadPool& pool);

}  // namespace unbent::kernels
