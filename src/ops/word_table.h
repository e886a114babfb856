#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/function_ref.h"

namespace unbent::ops {

/// Finds the last position of a 64-bit word in a fixed list, or -1.
class WordTable {
 public:
  /// For words that are the keys themselves.
  explicit WordTable(std::span<const int64_t> words);
  /// For words that are hashes of keys: `same` compares the keys at two positions. Only `probe` finds them.
  WordTable(std::span<const int64_t> hashes, FunctionRef<bool(int64_t, int64_t)> same);

  int64_t find(int64_t word) const {
    if (slots_.empty()) return direct_[std::min(static_cast<uint64_t>(word) - lowest_, direct_.size() - 1)];
    return probe(word, [](int64_t /*position*/) { return true; });
  }

  /// `words` may be the positions themselves.
  void find_all(const int64_t* words, std::span<int64_t> positions) const;

  template <class Matches>
  int64_t probe(int64_t hash, const Matches& matches) const {
    return slots_[slot_of(hash, matches)].position;
  }

 private:
  struct Slot {
    int64_t word = 0;
    int64_t position = -1;
  };

  void fill_slots(std::span<const int64_t> words, FunctionRef<bool(int64_t, int64_t)> same);

  /// The word's slot, or a free one.
  template <class Matches>
  size_t slot_of(int64_t word, const Matches& matches) const {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    const auto bits = static_cast<uint64_t>(word);
    // The bits of a float differ at the top alone.
    size_t slot = ((bits ^ (bits >> 32)) * kGoldenRatio) >> shift_;
    while (slots_[slot].position >= 0 && (slots_[slot].word != word || !matches(slots_[slot].position)))
      slot = (slot + 1) & (slots_.size() - 1);
    return slot;
  }

  std::vector<Slot> slots_;
  int shift_ = 0;
  /// In place of slots, for words that lie close together: the position of each from the lowest on, then -1.
  std::vector<int32_t> direct_;
  uint64_t lowest_ = 0;
};

}  // namespace unbent::ops
