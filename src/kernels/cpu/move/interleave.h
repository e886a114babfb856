#pragma once

#include <cstddef>
#include <cstdint>

// Transposes between a few planes, which are `stride` elements apart, and `count` pixels that hold an element
// of each.

namespace unbent::kernels {

struct Planes {
  static constexpr int64_t kFewest = 2;
  static constexpr int64_t kMost = 4;

  int64_t element_size;
  int64_t number;
  int64_t stride;
};

void interleave(const Planes& planes, const std::byte* from, int64_t count, std::byte* pixels);
void deinterleave(const Planes& planes, const std::byte* pixels, int64_t count, std::byte* to);

}  // namespace unbent::kernels
