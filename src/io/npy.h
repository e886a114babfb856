#pragma once

#include <unbent/tensor.h>

#include <optional>

#include "base/function_ref.h"

namespace unbent::files {

/// Fills the buffer with the next bytes of a file, or throws.
using ReadBytes = FunctionRef<void(void* to, size_t bytes)>;

/// Reads an array in NumPy's format from a file of `size` bytes, and never asks for more than
/// those. Opaque elements get the type `opaque` if it has their size.
Tensor read_npy(ReadBytes read, size_t size, std::optional<DType> opaque);

/// The whole file. Types that NumPy lacks are written as opaque elements, as ml_dtypes does.
std::string write_npy(const Tensor& tensor);

/// Brings elements from a file to the form that DType promises: a Bool is 0 or 1, and a type
/// narrower than a byte has no higher bits.
void normalize_elements(const Tensor& dense);

}  // namespace unbent::files
