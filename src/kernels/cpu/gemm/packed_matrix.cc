#include "kernels/cpu/gemm/packed_matrix.h"

#include <algorithm>

#include "base/check.h"
#include "base/memory.h"
#include "base/shape.h"

namespace unbent::kernels {
void scale_panel(const float* scales, int64_t rows, int64_t columns, float* panel) {
  const int64_t width = panel_width();
  for (float* row = panel; row != panel + rows * width; row += width) {
    int64_t column = 0;
    for (; column + kQuad <= columns; column += kQuad)
      store_quad(load_quad(row + column) * load_quad(scales + column), row + column);
    for (; column < columns; ++column) row[column] *= scales[column];
  }
}

void pack_panel(StridedMatrix source, int64_t rows, int64_t columns, float* panel) {
  const int64_t width = panel_width();
  if (columns < width) std::fill_n(panel, rows * width, 0.0F);
  copy_matrix(source, rows, columns, {panel, width});
}

std::shared_ptr<std::byte> allocate_weights(size_t bytes, ThreadPool& pool) {
  constexpr size_t kSmallest = size_t{32} << 10;
  constexpr size_t kChunk = size_t{32} << 20;
  if (bytes < kSmallest || bytes > kChunk / 2) return allocate(bytes);

  thread_local std::weak_ptr<std::byte> open_chunk;
  thread_local size_t used = 0;
  thread_local size_t touched = 0;
  std::shared_ptr<std::byte> chunk = open_chunk.lock();
  if (!chunk || used + bytes > kChunk) {
    open_chunk = chunk = allocate(kChunk);
    used = touched = 0;
  }
  std::byte* block = chunk.get() + used;
  used += (bytes + kAlignment - 1) / kAlignment * kAlignment;
  // Clearing new huge pages takes longer than packing into them, so each thread clears its own.
  constexpr size_t kHugePage = size_t{2} << 20;
  if (used > touched) {
    const size_t first = touched;
    const int64_t pages =
        round_up(ceil_div(used - first, kHugePage), first == 0 ? 1 : std::min(pool.size(), 4));
    touched = std::min(kChunk, first + pages * kHugePage);
    pool.for_each((touched - first) / kHugePage,
                  [&](int64_t page) { chunk.get()[first + page * kHugePage] = {}; });
  }
  return {chunk, block};
}

PackedMatrix::PackedMatrix(StridedMatrix source, int64_t depth, int64_t columns, ThreadPool& pool,
                           const float* column_scales)
    : PackedMatrix([&](int64_t first, int64_t count,
                       float* panel) { pack_panel(source.from(0, first), depth, count, panel); },
                   depth, columns, pool, column_scales) {}

PackedMatrix::PackedMatrix(PanelWriter write, int64_t depth, int64_t columns, ThreadPool& pool,
                           const float* column_scales)
    : depth_(depth), columns_(columns) {
  constexpr int64_t kFloatsPerTask = 16384;
  const int64_t width = panel_width();
  const int64_t padded[] = {depth, round_up(columns, width)};
  owner_ = allocate_weights(checked_count(padded) * sizeof(float), pool);
  auto* panels = reinterpret_cast<float*>(owner_.get());
  panels_ = panels;
  if (depth == 0) return;
  pool.for_ranges(ceil_div(columns, width), ceil_div(kFloatsPerTask, depth * width),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t first = begin * width; first < end * width; first += width) {
                      const int64_t count = std::min(width, columns - first);
                      float* panel = panels + first * depth;
                      write(first, count, panel);
                      if (column_scales != nullptr) scale_panel(column_scales + first, depth, count, panel);
                    }
                  });
}

PackedMatrix PackedMatrix::borrow(const float* panels, int64_t depth, int64_t columns) {
  PackedMatrix matrix;
  matrix.panels_ = panels;
  matrix.depth_ = depth;
  matrix.columns_ = columns;
  return matrix;
}

PackedMatrix PackedMatrix::slice(int64_t first, int64_t count) const {
  UNBENT_CHECK(first % panel_width() == 0 && first + count <= columns_);
  PackedMatrix part = *this;
  part.panels_ = panel(first);
  part.columns_ = count;
  return part;
}

}  // namespace unbent::kernels
