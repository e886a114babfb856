#pragma once

#include <bit>
#include <cstdint>

// The Threefry-2x32 generator of Salmon and others, with 20 rounds. It makes 64 random bits of a key and a
// counter, so any part of a series can be drawn without the rest.

namespace unbent {

struct RandomBits {
  uint32_t first;
  uint32_t second;

  /// In [0, 1).
  double uniform() const { return static_cast<double>(int64_t{first} << 21 | second >> 11) * 0x1p-53; }
  static float uniform(uint32_t word) {
    return static_cast<float>(static_cast<int32_t>(word >> 8)) * 0x1p-24F;
  }
};

/// The counters from `start` on, under one key.
struct RandomSeries {
  uint64_t key = 0;
  uint64_t start = 0;

  [[gnu::always_inline]] RandomBits at(int64_t index) const {
    constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
    const auto low = static_cast<uint32_t>(key);
    const auto high = static_cast<uint32_t>(key >> 32);
    const uint32_t keys[] = {low, high, low ^ high ^ 0x1BD11BDA};
    const uint64_t counter = start + index;
    uint32_t a = static_cast<uint32_t>(counter) + low;
    uint32_t b = static_cast<uint32_t>(counter >> 32) + high;
#pragma GCC unroll 20
    for (int round = 1; round <= 20; ++round) {
      a += b;
      b = std::rotl(b, kRotations[(round - 1) % 8]) ^ a;
      if (round % 4 != 0) continue;
      a += keys[round / 4 % 3];
      b += keys[(round / 4 + 1) % 3] + round / 4;
    }
    return {a, b};
  }
};

}  // namespace unbent
