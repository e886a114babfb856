#pragma once

#include "ops/packed_rows.h"
#include "passes/batching/cell.h"

namespace unbent::passes::batching {

using ops::Counter;

/// Where a tensor counts the rows of the batch, and the positions. All its other sizes are the same alone.
struct Layout {
  /// More than one of them, or than two of the positions, cannot be followed.
  std::vector<Counter> rows;
  std::vector<Counter> positions;

  bool is_plain() const { return rows.empty() && positions.empty(); }
  bool uses(int axis) const;
  /// Which of the positions, if it is counted along that axis.
  std::optional<int> position_along(int axis) const;
  /// Adds the counters that it lacks.
  void merge(const Layout& other);
  /// With `to[axis]` for each axis. Nothing if that is negative for one that it uses.
  std::optional<Layout> moved(std::span<const int> to) const;
};

/// Which of a table's two positions are meant.
using Positions = std::array<bool, 2>;

/// The elements that an op combines into one.
struct Line {
  Cell real;
  /// Missing if no position is combined.
  std::optional<Cell> padded;
  /// Unless the line is empty or has NaN, its largest is at least `peak`, and its least at most `trough`.
  double peak;
  double trough;

  Range range() const { return padded ? hull(real.range, padded->range) : real.range; }
};

/// A Cell for each Place. They do not vary along a position that the layout lacks.
class Table {
 public:
  Table() = default;
  Table(Layout layout, FunctionRef<Cell(const Place&)> cell_at);

  const Cell& operator[](const Place& place) const { return cells_[place[0]][place[1]]; }
  /// Of all the cells.
  Range range() const;
  /// Whether all the real elements are the same alone.
  bool is_same() const;

  /// Broadcast to the `whole` layout, in which its own counters are `own`.
  Table within(const Layout& own, const Layout& whole) const;
  /// The line along these positions that goes through `place`.
  Line line(const Positions& along, const Place& place) const;
  /// Without these positions.
  Table combined(const Positions& along, FunctionRef<Cell(const Line&)> cell_of) const;

  Layout layout;

 private:
  std::array<std::array<Cell, kPlacesAlong>, kPlacesAlong> cells_;
};

inline bool is_real(const Place& place) { return place[0] < kFirstPadded && place[1] < kFirstPadded; }

}  // namespace unbent::passes::batching
