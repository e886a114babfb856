#pragma once

#include "runtime/program.h"

namespace unbent {

struct MemoryPlan {
  std::vector<size_t> offsets;
  size_t bytes = 0;
};

/// Places the reservations, which take `sizes` bytes, so that none in use at one time overlap.
MemoryPlan plan_memory(std::span<const Program::Reservation> reservations, std::span<const size_t> sizes);

}  // namespace unbent
