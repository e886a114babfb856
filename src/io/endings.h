#pragma once

#include <unbent/tensor_file.h>

namespace unbent::files {

/// The format that a path's ending names, in any case.
std::optional<TensorFile::Format> format_named_by(const std::string& path);

/// The format in which `save_tensors` writes that many values there. Throws Error if there is none.
TensorFile::Format format_to_save(const std::string& path, size_t values);

}  // namespace unbent::files
