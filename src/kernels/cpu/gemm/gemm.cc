#include "kernels/cpu/gemm/gemm.h"

#include <algorithm>

#include "base/memory.h"
#include "base/shape.h"
#include "kernels/cpu/gemm/block.h"

namespace unbent::kernels {
namespace {

/// How a product is cut: into row_parts x column_parts tasks.
struct Tiling {
  int64_t row_parts = 1;
  int64_t column_parts = 1;
};

/// Part `index` of `parts` nearly equal ones starts here; all but the last are multiples of `unit`.
int64_t part_start(int64_t size, int64_t unit, int64_t parts, int64_t index) {
  return index == 0 ? 0 : (index == parts ? size : ceil_div(size, unit) * index / parts * unit);
}

Tiling choose_tiling(int64_t rows, int64_t depth, int64_t columns, int64_t threads, bool rows_are_made) {
  constexpr int64_t kBlockFloats = 1 << 15;
  constexpr int64_t kFewestRows = 96;
  constexpr int64_t kTasksPerThread = 4;
  constexpr int64_t kWorkPerTask = 1 << 17;
  Tiling tiling;
  const int64_t held_depth = std::max<int64_t>(depth, 256);
  tiling.row_parts = ceil_div(rows, std::max(kFewestRows, kBlockFloats / held_depth));

  // Reading a weight costs about as much as four products with it.
  const int64_t worthwhile = (rows + 4) * depth * columns / kWorkPerTask;
  if (threads == 1 || worthwhile < 2) return tiling;
  const int64_t wanted = worthwhile >= 8 * threads * kTasksPerThread ? threads * kTasksPerThread : threads;
  const int64_t panels = ceil_div(columns, panel_width());
  if (rows >= columns || (rows_are_made && rows >= 48 * threads) || panels < threads) {
    const int64_t parts = std::max({tiling.row_parts, threads, std::min(wanted, rows / 48)});
    tiling.row_parts = std::min(round_up(parts, threads), ceil_div(rows, kTileRows));
  } else {
    const int64_t parts = rows_are_made ? threads : round_up(ceil_div(wanted, tiling.row_parts), threads);
    tiling.column_parts = std::min(parts, panels);
  }
  return tiling;
}

void multiply(Rows a, const RowWriter* write_rows, int64_t rows, const PackedMatrix& b, const Epilogue& given,
              OutputRows out, ThreadPool& pool) {
  if (rows == 0 || b.columns() == 0) return;
  const Epilogue epilogue = given.simplified();
  const int64_t width = panel_width();
  const Tiling tiling = choose_tiling(rows, b.depth(), b.columns(), pool.size(), write_rows != nullptr);
  pool.for_each(tiling.row_parts * tiling.column_parts, [&](int64_t task) {
    const int64_t row_part = task % tiling.row_parts;
    const int64_t column_part = task / tiling.row_parts;
    const int64_t row = part_start(rows, kTileRows, tiling.row_parts, row_part);
    const int64_t column = part_start(b.columns(), width, tiling.column_parts, column_part);
    const int64_t end = part_start(b.columns(), width, tiling.column_parts, column_part + 1);
    Block block{.a = a.from(row, 0),
                .panels = b.panel(column),
                .panel_stride = b.depth() * width,
                .rows = part_start(rows, kTileRows, tiling.row_parts, row_part + 1) - row,
                .depth = b.depth(),
                .columns = end - column,
                .epilogue = epilogue.from(row, column),
                .out = out.from(row, column),
                .next_panel = b.panel(row_part + 1 < tiling.row_parts ? column : round_up(end, width))};
    if (write_rows == nullptr) return multiply_block(block);
    const int64_t stride = round_up(b.depth(), kQuad);
    const Scratch made(block.rows * stride * sizeof(float));
    (*write_rows)(row, block.rows, {made.as<float>(), stride});
    block.a = {made.as<float>(), stride};
    multiply_block(block);
  });
}

}  // namespace

void gemm(Rows a, int64_t rows, const PackedMatrix& b, const Epilogue& epilogue, OutputRows out,
          ThreadPool& pool) {
  multiply(a, nullptr, rows, b, epilogue, out, pool);
}

void gemm(RowWriter write_rows, int64_t rows, const PackedMatrix& b, const Epilogue& epilogue, OutputRows out,
          ThreadPool& pool) {
  multiply({}, &write_rows, rows, b, epilogue, out, pool);
}

}  // namespace unbent::kernels
