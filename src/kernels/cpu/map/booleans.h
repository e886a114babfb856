#pragma once

#include <span>

#include "base/thread_pool.h"

namespace unbent::kernels {

/// Whether each byte is 0 or 1, as kernels expect of a Bool.
bool are_plain_booleans(std::span<const uint8_t> bytes, ThreadPool& pool);

}  // namespace unbent::kernels
