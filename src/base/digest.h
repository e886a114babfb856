#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace unbent {

/// A 128-bit hash, wide enough to stand for what it was taken from.
struct Digest {
  uint64_t low = 0;
  uint64_t high = 0;

  auto operator<=>(const Digest&) const = default;
};

Digest digest_of(const void* data, size_t bytes);

inline Digest digest_of(std::string_view text) { return digest_of(text.data(), text.size()); }

}  // namespace unbent
