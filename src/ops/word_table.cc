#include "ops/word_table.h"

#include <algorithm>
#include <bit>

#include "base/cancellation.h"

namespace unbent::ops {

WordTable::WordTable(std::span<const int64_t> words) {
  lowest_ = words.empty() ? 0 : std::ranges::min(words);
  const uint64_t span = words.empty() ? 0 : std::ranges::max(words) - lowest_;
  // Up to here it takes no more room than slots would.
  if (span > 8 * words.size() || words.size() > INT32_MAX) {
    fill_slots(words, [](int64_t /*a*/, int64_t /*b*/) { return true; });
    return;
  }
  direct_.assign(span + 2, -1);
  for (size_t i = 0; i < words.size(); ++i) direct_[words[i] - lowest_] = static_cast<int32_t>(i);
}

WordTable::WordTable(std::span<const int64_t> hashes, FunctionRef<bool(int64_t, int64_t)> same) {
  fill_slots(hashes, same);
}

void WordTable::fill_slots(std::span<const int64_t> words, FunctionRef<bool(int64_t, int64_t)> same) {
  slots_.resize(std::bit_ceil(3 * words.size() + 2));
  shift_ = 64 - std::countr_zero(slots_.size());
  for_each_polled(0, std::ssize(words), [&](int64_t i) {
    slots_[slot_of(words[i], [&](int64_t other) { return same(i, other); })] = {words[i], i};
  });
}

void WordTable::find_all(const int64_t* words, std::span<int64_t> positions) const {
  if (!slots_.empty())
    return for_each_polled(0, std::ssize(positions), [&](int64_t i) { positions[i] = find(words[i]); });
  // Copies, which the stores cannot change.
  for_each_polled(0, std::ssize(positions),
                  [=, direct = direct_.data(), lowest = lowest_, last = direct_.size() - 1](int64_t i) {
                    positions[i] = direct[std::min(words[i] - lowest, last)];
                  });
}

}  // namespace unbent::ops
