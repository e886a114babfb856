#pragma once

#include "kernels/cpu/geometry.h"

namespace unbent::kernels {

/// Ways to cut a product into tasks. All are right for any sizes; the first follows a cost model.
enum class Tiling : uint8_t { Modelled, ByRows, ByColumns, ShortBlocks, TallBlocks };

/// What the partition of a product goes by.
struct Workload {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  int64_t tile_rows;
  int64_t tile_columns;
  /// A task with fewer rows than this waits for its weights.
  int64_t fewest_rows;
  /// A task's rows stay in the second cache while the panels pass, so there are at most so many.
  int64_t most_rows;
  /// What a row takes of that cache.
  int64_t row_bytes;
  /// Whether each task pays to make its rows, so that few tasks should have the same ones.
  bool prepares_rows = false;
  bool may_cut_depth = false;
};

/// One task's part of a product. Its first column starts a panel.
struct Share {
  Interval rows;
  Interval columns;
  Interval depths;
  /// Which part of the depth that is.
  int64_t layer;
  /// Where the panels of the next task start.
  int64_t next_column;
};

/// A product cut into rows x columns x depth. It depends on the sizes, the number of threads and the caches
/// alone, so results have the same bits from run to run.
class Partition {
 public:
  /// No size is zero but the depth.
  Partition(const Workload& work, int64_t threads, Tiling tiling = Tiling::Modelled);

  int64_t tasks() const { return row_parts_ * column_parts_ * layers_; }
  /// Parts of the depth, whose sums the caller adds.
  int64_t layers() const { return layers_; }
  Share operator[](int64_t task) const;

 private:
  void share_between(int64_t threads, int64_t worthwhile_tasks, Tiling tiling);
  int64_t panels() const { return ceil_div(work_.columns, work_.tile_columns); }

  Workload work_;
  int64_t row_parts_ = 1;
  int64_t column_parts_ = 1;
  int64_t layers_ = 1;
};

}  // namespace unbent::kernels
