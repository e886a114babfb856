#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/map/program.h"
#include "kernels/cpu/move/tile.h"
#include "kernels/cpu/strided.h"

namespace unbent::kernels {

/// How to run a MapProgram on arrays of certain shapes and strides. Preparing it again for no more
/// operands or axes allocates nothing.
class MapPlan {
 public:
  /// `arrays` are the inputs, then the output; their data is not looked at. All have one rank, and an
  /// input's size of 1 broadcasts. The program must outlive the plan.
  void prepare(const MapProgram& program, std::span<const Strided> arrays);

  /// `data` is in the order of `arrays`. The output may be an input with the same strides and element size.
  void run(void* const* data, ThreadPool& pool) const {
    pool.for_ranges(tiles_, grain_, [&](int64_t begin, int64_t end) { run_tiles(data, begin, end); });
  }

 private:
  enum class Access : uint8_t {
    /// A tile is contiguous where it lies.
    Direct,
    /// A tile is one element, repeated.
    Uniform,
    /// A tile passes through a buffer.
    Staged,
  };

  struct WalkedArray {
    /// Along each loop of `sizes_`.
    int64_t strides[kMaxRank + 2];
    int64_t element_size;
    Access access;
    TileCopy copy;
  };

  /// The part of the last two loops that a block covers.
  struct Tile {
    int64_t rows;
    int64_t columns;
  };

  class Workspace;

  void merge_axes(std::span<const Strided> arrays);
  /// Whether some input is best read down the rows.
  bool choose_row_loop();
  void choose_tile(bool transposes);
  void run_tiles(void* const* data, int64_t begin, int64_t end) const;

  const MapProgram* program_ = nullptr;
  std::vector<WalkedArray> operands_;
  /// Loops from the inside out: columns, rows, then any others.
  int64_t sizes_[kMaxRank + 2];
  int rank_ = 0;
  Tile tile_{};
  int64_t tiles_ = 0;
  int64_t grain_ = 1;
};

}  // namespace unbent::kernels
