#pragma once

#include <bit>
#include <optional>
#include <utility>

#include "base/digest.h"
#include "onnx/model.h"

namespace unbent::onnx {

/// Values by name, in one array, since a large graph has tens of thousands of look-ups.
class NameTable {
 public:
  /// Makes room for `more` names.
  void reserve(size_t more) {
    if (2 * (count_ + more) < slots_.size()) return;
    for (const Slot& slot :
         std::exchange(slots_, std::vector<Slot>(std::bit_ceil(2 * (count_ + more) + 1)))) {
      if (slot.hash != 0) slots_[place_of(slot.name, slot.hash)] = slot;
    }
  }

  /// Whether the name is new. If not, it gets the new value.
  bool put(std::string_view name, ValueId id) {
    reserve(1);
    const uint32_t hash = hash_of(name);
    const bool is_new = std::exchange(slots_[place_of(name, hash)], {name, hash, id}).hash == 0;
    count_ += is_new ? 1 : 0;
    return is_new;
  }

  std::optional<ValueId> find(std::string_view name) const {
    if (slots_.empty()) return std::nullopt;
    const Slot& slot = slots_[place_of(name, hash_of(name))];
    return slot.hash != 0 ? std::optional(slot.id) : std::nullopt;
  }

 private:
  struct Slot {
    std::string_view name;
    /// 0 for a free slot.
    uint32_t hash = 0;
    ValueId id = kAbsent;
  };

  static uint32_t hash_of(std::string_view name) {
    return static_cast<uint32_t>(digest_of(name).low) | 1U << 31;
  }

  /// The slot that has the name, or the free one where it belongs.
  size_t place_of(std::string_view name, uint32_t hash) const {
    const size_t mask = slots_.size() - 1;
    size_t place = hash & mask;
    while (slots_[place].hash != 0 && (slots_[place].hash != hash || slots_[place].name != name))
      place = (place + 1) & mask;
    return place;
  }

  std::vector<Slot> slots_;
  size_t count_ = 0;
};

}  // namespace unbent::onnx
