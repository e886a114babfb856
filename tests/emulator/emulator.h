#pragma once

// A GPU for tests: one library that stands in for the driver, NVRTC, cuBLASLt and cuDNN. It is stricter
// than they are. Work runs only when something waits for it, threads run in shuffled order, new memory is
// poisoned, and the host cannot touch a device address.

#include <cuda.h>

#include <bit>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "machine.h"

namespace emulator {

/// A broken rule.
struct Violation {
  std::string rule;
};

inline void require(bool condition, const char* rule) {
  if (!condition) throw Violation{rule};
}

/// Counts of what happened, and settings. Tests reach them by name through `emulator_number`.
long& number(const std::string& name);

/// If the number "counting" is set before anything is compiled, nothing is computed: see traffic.cuh.
inline bool only_counts() { return number("counting") != 0; }

/// Adds to the numbers "runs NAME" and "bytes NAME".
inline void count_run(const std::string& name, long bytes) {
  ++number("runs " + name);
  number("bytes " + name) += bytes;
}

/// Runs one entry point, alone. False if it broke a rule, which `last_violation` then gives.
bool attempt(const std::function<void()>& body);
const char* last_violation();

void require_context();
/// For what a thread may not do while it captures.
void require_no_capture();

/// Work that is run when something waits for it, or is captured.
void enqueue(CUstream stream, std::function<void()> work);
void run_all_streams();

/// Where the bytes at a device address really are. They must lie within one live allocation.
char* translate(const void* address, size_t bytes);
/// Does the same to each device address among a kernel's arguments.
void translate_arguments(std::vector<unsigned long>& words);

extern Machine machine;
void run_grid(const Kernel& kernel, long blocks, int threads, size_t shared_bytes, const void* arguments);

/// What the stand-in for NVRTC calls a cubin starts with. Then come its source and a shared library.
struct ImageHeader {
  char magic[8] = "emulate";
  size_t source_bytes = 0;
  size_t library_bytes = 0;
};

/// Elements as the vendors' libraries see them.
struct Numbers {
  char* data;
  bool is_half;
  bool is_tf32 = false;

  float get(long index) const {
    if (is_half) return reinterpret_cast<const _Float16*>(data)[index];
    const unsigned bits = reinterpret_cast<const unsigned*>(data)[index];
    return __builtin_bit_cast(float, is_tf32 ? (bits + 0x1000) & ~0x1fffU : bits);
  }

  void set(long index, float value) const {
    if (is_half) {
      reinterpret_cast<_Float16*>(data)[index] = static_cast<_Float16>(value);
    } else {
      reinterpret_cast<float*>(data)[index] = value;
    }
  }
};

inline CUresult driver_call(const std::function<void()>& body) {
  const bool succeeded = attempt([&] {
    require_context();
    body();
  });
  return succeeded ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace emulator
