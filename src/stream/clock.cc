#include "stream/clock.h"

#include <algorithm>

namespace unbent::stream {

bool Clock::affects(const Dim& size) const {
  return std::ranges::any_of(size.symbols(), [this](int symbol) { return knows(symbol); });
}

int64_t Clock::at(const Dim& size, int64_t length) const {
  return size.evaluate([&](int symbol) -> int64_t {
    if (symbol == length_symbol_) return length;
    const auto definition = definitions_.find(symbol);
    return definition != definitions_.end() ? at(definition->second, length) : 1;
  });
}

std::optional<int64_t> Clock::settled(const Dim& size) const {
  constexpr int64_t kSamples = 32;
  const int64_t value = at(size, 2 * kLong - 1);
  for (int64_t extra = 0; extra < kSamples && affects(size); ++extra) {
    if (at(size, kLong + extra) != value) return std::nullopt;
  }
  return value;
}

}  // namespace unbent::stream
