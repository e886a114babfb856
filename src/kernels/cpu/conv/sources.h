#pragma once

#include "kernels/cpu/geometry.h"

// Transposed windows, in which tap t of input i adds to output `axis.position(i, t)`.

namespace unbent::kernels {

/// Calls visit(input index, tap) for each pair that adds to this output index.
template <class Visit>
void for_each_source(const WindowAxis& axis, int64_t index, Visit visit) {
  const int64_t reach = (axis.size - 1) * axis.dilation;
  const int64_t padded = index + axis.pad_before;
  for (int64_t input = padded > reach ? ceil_div(padded - reach, axis.stride) : 0;
       input < axis.input && input * axis.stride <= padded; ++input) {
    const int64_t distance = padded - input * axis.stride;
    if (axis.dilation == 1) {
      visit(input, distance);
    } else if (distance % axis.dilation == 0) {
      visit(input, distance / axis.dilation);
    }
  }
}

/// Calls visit(first tap, first pixel within its image) for each input row that adds to `line`.
template <class Visit>
void for_each_source_row(const Geometry& geometry, const Line& line, Visit visit) {
  for_each_source(geometry.z, line.z, [&](int64_t slice, int64_t i) {
    for_each_source(geometry.y, line.y, [&](int64_t row, int64_t j) {
      visit((i * geometry.y.size + j) * geometry.x.size, (slice * geometry.y.input + row) * geometry.x.input);
    });
  });
}

}  // namespace unbent::kernels
