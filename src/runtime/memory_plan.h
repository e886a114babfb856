#pragma once

#include "runtime/program.h"

namespace unbent {

/// Of the `candidates`, slots whose shapes are known before the code of a run starts, gives places
/// in the arena to those whose lifetimes the code shows, and drops their Allocate and Release.
void reserve_arena(Program& program, const std::vector<int>& candidates);

struct MemoryPlan {
  std::vector<size_t> offsets;
  size_t bytes = 0;
};

/// Places the reservations, which take `sizes` bytes, so that none in use at one time overlap.
MemoryPlan plan_memory(std::span<const Program::Reservation> reservations, std::span<const size_t> sizes);

/// Whether a plan that was made for `rooms` suits these sizes: each fits, with little to spare.
bool rooms_serve(std::span<const size_t> rooms, std::span<const size_t> sizes);

/// What to plan for. A size that has crept from its earlier room, as a decoder's do at each step, gets some
/// to spare.
std::vector<size_t> rooms_for(std::span<const size_t> sizes, std::span<const size_t> earlier);

}  // namespace unbent
