#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/product/matrix.h"

// The transposes that gain from wide vectors.

namespace unbent::kernels {

/// A few arrays, `stride` elements apart, each of which holds one element of every pixel.
struct Planes {
  static constexpr int64_t kFewest = 2;
  static constexpr int64_t kMost = 4;

  int64_t element_size;
  int64_t number;
  int64_t stride;
};

void interleave(const Planes& planes, const std::byte* from, int64_t count, std::byte* pixels);
void deinterleave(const Planes& planes, const std::byte* pixels, int64_t count, std::byte* to);

/// For any elements of four bytes. False if the matrix is too small, and nothing was done.
bool transpose_words(Rows from, int64_t rows, int64_t columns, OutputRows to);

}  // namespace unbent::kernels
