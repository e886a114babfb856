#include "kernels/cpu/move/indices.h"

#include "base/check.h"

namespace unbent::kernels {

void fail_index(int64_t index, int64_t size) {
  fail("index {} is out of range for an axis of size {}", index, size);
}

}  // namespace unbent::kernels
