#pragma once

#include <string_view>

// What the fuzzers do with an input. Each returns for any bytes: a crash, a hang, or an exception
// other than Error is a finding.

namespace unbent::fuzz {

/// Loads and compiles the bytes as a model, and runs it if its inputs are small.
void try_model(std::string_view bytes);

/// Reads the bytes in each format of tensor file.
void try_tensor_file(std::string_view bytes);

}  // namespace unbent::fuzz
