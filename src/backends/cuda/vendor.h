#pragma once

#include <cuda.h>

#include <memory>

// NVIDIA's libraries are opened, not linked, for a machine may have none. The module's run path leads to the
// wheels that pip puts beside the package.

namespace unbent::cuda {

enum class Vendor : uint8_t { Driver, Nvrtc, Blas, Dnn };

/// Opens NVRTC, cuBLASLt and cuDNN, with the parts that they would open later. Throws Error, which names each
/// that is missing.
void expect_libraries();

/// Throws Error if the library or the function is missing.
void* find_function(Vendor vendor, const char* name);

/// Throws Error, with the function's name and the cause, unless it succeeded.
void check(CUresult status, const char* function);

/// Owns one of the vendor's objects. It is destroyed unchecked, for a destructor cannot throw.
template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

}  // namespace unbent::cuda

// Two steps, so that a name that the header redefines becomes the versioned one.
#define UNBENT_QUOTE_AS_IT_IS(name) #name
#define UNBENT_QUOTE(name) UNBENT_QUOTE_AS_IT_IS(name)

#define UNBENT_FUNCTION(vendor, name)                                             \
  [] {                                                                            \
    static void* const found = find_function(Vendor::vendor, UNBENT_QUOTE(name)); \
    return reinterpret_cast<decltype(&(name))>(found);                            \
  }()

/// Calls a function and checks its status.
#define UNBENT_CALL(vendor, name, ...) check(UNBENT_FUNCTION(vendor, name)(__VA_ARGS__), #name)
