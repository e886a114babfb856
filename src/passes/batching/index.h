#pragma once

#include <optional>

#include "passes/batching/range.h"

namespace unbent::passes::batching {

/// A class of elements, by their positions along two axes of the length: 0 and 1 stand for real positions, 2
/// and 3 for padded ones. It holds every pair of positions of those kinds that are in the same order.
using Place = std::array<int, 2>;

inline constexpr int kFirstPadded = 2;
inline constexpr int kPlacesAlong = 4;

/// A whole number, as a sum of these terms, each times a factor.
struct Index {
  enum Term : uint8_t {
    /// The element's own positions.
    kFirstPosition,
    kSecondPosition,
    kOne,
    /// The feed's length.
    kOwnLength,
    /// Some real position, which is the same alone.
    kPick,
    // Those from here on are not the same alone.
    kPaddedLength,
    /// The element's own row in the batch.
    kRow,
    kRowTimesPaddedLength,
    kTermCount,
  };

  static Index of(Term term, double factor = 1);

  bool operator==(const Index&) const = default;
  bool has(Term term) const { return factors[term] != 0; }
  bool is_same_alone() const { return !has(kPaddedLength) && !has(kRow) && !has(kRowTimesPaddedLength); }

  Range range_at(const Place& place) const;
  bool is_real_position_at(const Place& place) const;

  std::array<double, kTermCount> factors{};
};

/// a + factor * b. Nothing if both have a pick, as those may differ.
std::optional<Index> combine(const Index& a, double factor, const Index& b);
std::optional<Index> multiply(const Index& a, const Index& b);

}  // namespace unbent::passes::batching
