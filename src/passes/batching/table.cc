#include "passes/batching/table.h"

#include <algorithm>

namespace unbent::passes::batching {
namespace {

void for_each_place(FunctionRef<void(const Place&)> visit) {
  for (int first = 0; first < kPlacesAlong; ++first) {
    for (int second = 0; second < kPlacesAlong; ++second) visit({first, second});
  }
}

void add_missing(std::vector<Counter>& list, const std::vector<Counter>& more) {
  for (const Counter& counter : more) {
    if (std::ranges::count(list, counter) == 0) list.push_back(counter);
  }
}

}  // namespace

bool Layout::uses(int axis) const {
  return position_along(axis) || std::ranges::count(rows, axis, &Counter::axis) > 0;
}

std::optional<int> Layout::position_along(int axis) const {
  const auto found = std::ranges::find(positions, axis, &Counter::axis);
  return found != positions.end() ? std::optional<int>(found - positions.begin()) : std::nullopt;
}

void Layout::merge(const Layout& other) {
  add_missing(rows, other.rows);
  add_missing(positions, other.positions);
}

std::optional<Layout> Layout::moved(std::span<const int> to) const {
  Layout layout = *this;
  for (std::vector<Counter>* list : {&layout.rows, &layout.positions}) {
    for (Counter& counter : *list) {
      counter.axis = to[counter.axis];
      if (counter.axis < 0) return std::nullopt;
    }
  }
  return layout;
}

Table::Table(Layout layout, FunctionRef<Cell(const Place&)> cell_at) : layout(std::move(layout)) {
  const size_t count = this->layout.positions.size();
  UNBENT_CHECK(count <= 2);
  for_each_place([&](const Place& place) {
    const Place first{count > 0 ? place[0] : 0, count > 1 ? place[1] : 0};
    cells_[place[0]][place[1]] = place == first ? cell_at(place) : (*this)[first];
  });
}

Range Table::range() const {
  Range all = cells_[0][0].range;
  for_each_place([&](const Place& place) { all = hull(all, (*this)[place].range); });
  return all;
}

bool Table::is_same() const { return line({true, true}, {}).real.is_same; }

Table Table::within(const Layout& own, const Layout& whole) const {
  std::vector<size_t> slots;
  slots.reserve(own.positions.size());
  for (const Counter& counter : own.positions)
    slots.push_back(std::ranges::find(whole.positions, counter) - whole.positions.begin());
  return {whole, [&](const Place& place) {
            Place from{};
            for (size_t i = 0; i < slots.size(); ++i) from[i] = place.at(slots[i]);
            Cell cell = (*this)[from];
            if (!cell.index) return cell;
            auto& factors = cell.index->factors;
            const std::array old{std::exchange(factors[0], 0), std::exchange(factors[1], 0)};
            for (size_t i = 0; i < slots.size(); ++i) factors[slots[i]] += old[i];
            return cell;
          }};
}

Line Table::line(const Positions& along, const Place& place) const {
  if (!along[0] && !along[1]) {
    const Cell& cell = (*this)[place];
    return {cell, std::nullopt, cell.range.low, cell.range.high};
  }
  std::optional<Cell> real;
  std::optional<Cell> padded;
  Place diagonal{};
  for_each_place([&](const Place& other) {
    bool is_padded = false;
    for (int i = 0; i < 2; ++i) {
      if (along[i]) {
        is_padded |= other[i] >= kFirstPadded;
      } else if ((other[i] < kFirstPadded) != (place[i] < kFirstPadded)) {
        return;
      } else {
        diagonal = {other[i], other[i]};
      }
    }
    std::optional<Cell>& part = is_padded ? padded : real;
    part = part ? hull(*part, (*this)[other]) : (*this)[other];
  });
  // Every line has a real position, and that of a square crosses its diagonal.
  const Range& all = real.value().range;
  const bool is_square = layout.positions.size() == 2;
  const Range& crossed = is_square ? (*this)[diagonal].range : all;
  // A padded line has no like alone, and its peak may be a padded element.
  real.value().is_same &= !is_square || is_real(diagonal);
  return {real.value(), padded, std::max(all.low, crossed.low), std::min(all.high, crossed.high)};
}

Table Table::combined(const Positions& along, FunctionRef<Cell(const Line&)> cell_of) const {
  Layout rest{.rows = layout.rows};
  for (size_t i = 0; i < layout.positions.size(); ++i) {
    if (!along[i]) rest.positions.push_back(layout.positions[i]);
  }
  return {rest,
          [&](const Place& place) { return cell_of(line(along, along[0] ? Place{0, place[0]} : place)); }};
}

}  // namespace unbent::passes::batching
