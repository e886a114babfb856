#pragma once

#include <memory>

#include "base/thread_pool.h"
#include "kernels/cpu/product/rows.h"
#include "kernels/cpu/product/tiles/tile.h"

namespace unbent::kernels {

class ScaledWeights;

/// How a format multiplies a certain left operand.
struct Method {
  const Tile* tile;
  /// As in a Workload.
  int64_t fewest_rows;
  int64_t most_rows;
  /// Bytes of a prepared row, or 0 if the tile reads rows where they lie.
  int64_t row_room = 0;
  /// Bytes of an expanded panel, or 0 if the tile reads panels as they are packed.
  int64_t panel_room = 0;
  /// The weights, if they are a shortcut's. Only those refuse rows.
  const ScaledWeights* shortcut = nullptr;
  /// Whether the tile reads patches through Windows, with no rows prepared.
  bool gathers = false;
};

/// The right operand of a product, [depth, columns], in some format. Any number of threads may use it at
/// once.
class PackedWeights {
 public:
  virtual ~PackedWeights() = default;

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }

  /// For profiles.
  virtual std::string_view name() const = 0;
  /// Itself, or the same weights in a form that is quicker for a product of so many rows.
  virtual const PackedWeights& for_rows(int64_t /*rows*/) const { return *this; }
  /// For `a`, which is all or some of the `rows` of a product.
  virtual Method method(const LeftOperand& a, int64_t rows) const = 0;
  /// Sets the strip's depth, and whatever else the tile needs to know of these operands.
  virtual void describe(const LeftOperand& a, Strip& strip) const = 0;
  /// The panel that starts at `column`. The one past the last has an address too.
  virtual const std::byte* panel(int64_t column) const = 0;

  /// If the method has `row_room`. Returns how many rows it refuses, and lists them, counted from the first.
  virtual int64_t prepare_rows(const LeftOperand& a, Interval rows, RowsOf<std::byte> to,
                               int64_t* refused) const = 0;
  /// If the method has `panel_room`.
  virtual void expand_panel(int64_t /*column*/, std::byte* /*to*/) const {}

 protected:
  PackedWeights(int64_t depth, int64_t columns) : depth_(depth), columns_(columns) {}
  PackedWeights(const PackedWeights&) = default;
  PackedWeights& operator=(const PackedWeights&) = default;

 private:
  int64_t depth_;
  int64_t columns_;
};

/// Memory for weights. Small blocks share huge pages, in the order in which they are asked for.
std::shared_ptr<std::byte> allocate_weights(size_t bytes, ThreadPool& pool);

/// Calls visit(first column, count) for each panel, on all threads.
void for_each_panel(const PackedWeights& weights, int64_t width, ThreadPool& pool,
                    FunctionRef<void(int64_t, int64_t)> visit);

/// Calls use(part, floats) for parts of these rows of a float32 operand, counted from the first. They are
/// copied, into the first cache, only if they do not lie as rows.
void with_float_rows(const LeftOperand& a, Interval rows, int64_t depth,
                     FunctionRef<void(Interval, Rows)> use);

}  // namespace unbent::kernels
