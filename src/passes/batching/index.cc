#include "passes/batching/index.h"

#include <map>

namespace unbent::passes::batching {

Index Index::of(Term term, double factor) {
  Index index;
  index.factors[term] = factor;
  return index;
}

Range Index::range_at(const Place& place) const {
  if (has(kPick) || has(kRow) || has(kRowTimesPaddedLength)) return Range::between(-kInfinity, kInfinity);
  // The terms in rising order. The feed's length is its first padded position, if it has any.
  constexpr int kAtOwnLength = 2 * kFirstPadded - 1;
  std::map<int, double> chain{{kAtOwnLength, factors[kOwnLength]},
                              {2 * kPlacesAlong, factors[kPaddedLength]}};
  for (const Term term : {kFirstPosition, kSecondPosition}) {
    if (has(term)) chain[2 * place[term]] += factors[term];
  }
  // Each gap in the chain is least at first, and can then grow freely, taking all later terms with it.
  double later = 0;
  for (const auto& [order, factor] : chain) later += factor;
  Range range = Range::exactly(0);
  double total = factors[kOne];
  double least = 0;
  for (const auto& [order, factor] : chain) {
    if (later < 0) range.low = -kInfinity;
    if (later > 0) range.high = kInfinity;
    later -= factor;
    if (order == kAtOwnLength) least = std::max(least, 1.0);
    total += factor * least;
    if (order != kAtOwnLength) ++least;
  }
  return Range::between(range.low + total, range.high + total);
}

bool Index::is_real_position_at(const Place& place) const {
  if (*this == of(kPick)) return true;
  Index from_end = *this;
  --from_end.factors[kOwnLength];
  return is_same_alone() && range_at(place).low >= 0 && from_end.range_at(place).high < 0;
}

std::optional<Index> combine(const Index& a, double factor, const Index& b) {
  if (a.has(Index::kPick) && b.has(Index::kPick)) return std::nullopt;
  Index sum = a;
  for (int term = 0; term < Index::kTermCount; ++term) sum.factors[term] += factor * b.factors[term];
  return sum;
}

std::optional<Index> multiply(const Index& a, const Index& b) {
  for (const auto& [x, y] : {std::pair(a, b), std::pair(b, a)}) {
    if (x == Index::of(Index::kOne, x.factors[Index::kOne])) return combine({}, x.factors[Index::kOne], y);
    if (x == Index::of(Index::kRow) && y == Index::of(Index::kPaddedLength))
      return Index::of(Index::kRowTimesPaddedLength);
  }
  return std::nullopt;
}

}  // namespace unbent::passes::batching
