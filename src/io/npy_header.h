#pragma once

#include <unbent/tensor.h>

namespace unbent::files {

/// The Python dictionary that opens a .npy file.
struct NpyHeader {
  /// As in NumPy: 'f', 'i', 'u', 'b', 'U' (code points), 'S' (bytes) or 'V' (opaque).
  char kind = 0;
  size_t element_bytes = 0;
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
};

NpyHeader parse_npy_header(std::string_view text);

std::string to_text(const NpyHeader& header);

}  // namespace unbent::files
