#include <cstdint>

#include "targets.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  unbent::fuzz::try_tensor_file({reinterpret_cast<const char*>(data), size});
  return 0;
}
