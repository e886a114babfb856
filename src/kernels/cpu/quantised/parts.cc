#include "kernels/cpu/quantised/parts.h"

#include <algorithm>

#include "base/memory.h"
#include "base/shape.h"
#include "kernels/cpu/gemm/packed_matrix.h"
#include "kernels/cpu/gemm/task_size.h"

namespace unbent::kernels {

void for_each_part(const Part& whole, int64_t depth, int64_t fewest_rows, int64_t most_rows, ThreadPool& pool,
                   FunctionRef<void(const Part&)> compute) {
  constexpr int64_t kWorkPerTask = 1 << 17;
  if (whole.rows == 0 || whole.columns == 0) return;
  const int64_t width = panel_width();
  const int64_t panels = ceil_div(whole.columns, width);
  // Reading a weight costs about as much as four products with it.
  const int64_t threads =
      std::clamp<int64_t>((whole.rows + 4) * depth * whole.columns / kWorkPerTask, 1, pool.size());
  const bool by_rows = whole.rows >= fewest_rows * threads || panels < threads;
  const int64_t row_parts =
      std::min(whole.rows, round_up(ceil_div(whole.rows, most_rows), by_rows ? threads : 1));
  const int64_t column_parts =
      bounded_column_parts(by_rows ? 1 : threads, ceil_div(whole.rows, row_parts), depth, panels);
  pool.for_each(row_parts * column_parts, [&](int64_t task) {
    const int64_t down = task % row_parts;
    const int64_t across = task / row_parts;
    const int64_t row = whole.rows * down / row_parts;
    const int64_t column = panels * across / column_parts * width;
    const int64_t end = std::min(whole.columns, panels * (across + 1) / column_parts * width);
    compute({row, whole.rows * (down + 1) / row_parts - row, column, end - column});
  });
}

void for_each_strip(const Part& part, const Epilogue& epilogue, OutputRows out,
                    FunctionRef<void(const Strip&)> compute) {
  constexpr int64_t kStripRows = 24;
  const int64_t width = panel_width();
  alignas(kAlignment) float sums[kStripRows * kWidestPanel];
  float bias[kWidestPanel] = {};
  Strip strip{part, sums, bias};
  for (; strip.column < part.column + part.columns; strip.column += width) {
    strip.columns = std::min(width, part.column + part.columns - strip.column);
    if (epilogue.bias != nullptr) std::copy_n(epilogue.bias + strip.column, strip.columns, bias);
    for (strip.row = part.row; strip.row < part.row + part.rows; strip.row += kStripRows) {
      strip.rows = std::min(kStripRows, part.row + part.rows - strip.row);
      compute(strip);
      finish_rows(epilogue.from(strip.row, strip.column), {sums, width}, strip.rows, strip.columns,
                  out.from(strip.row, strip.column));
    }
  }
}

}  // namespace unbent::kernels
