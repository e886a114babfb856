#include "kernels/cpu/gemm/packed_matrix.h"

#include <algorithm>
#include <array>

#include "base/check.h"
#include "base/memory.h"
#include "base/platform/huge_pages.h"
#include "base/shape.h"

namespace unbent::kernels {
namespace {

constexpr int64_t kFloatsPerTask = 16384;
constexpr int64_t kBandRows = 16;

/// Copies `count` columns from `first` on, and pads the rows of `to` with zeros.
void copy_side_by_side(std::span<const PackedMatrix::Columns> parts, int64_t row, int64_t rows, int64_t first,
                       int64_t count, OutputRows to) {
  if (count < to.stride) std::fill_n(to.data, rows * to.stride, 0.0F);
  int64_t start = 0;
  for (const PackedMatrix::Columns& part : parts) {
    const int64_t begin = std::max(first, start);
    const int64_t end = std::min(first + count, start + part.count);
    if (begin < end)
      copy_matrix(part.source.from(row, begin - start), rows, end - begin, to.from(0, begin - first));
    start += part.count;
  }
}

}  // namespace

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
  if (bytes < kSmallest) return allocate(bytes);
  if (bytes > kChunk / 2) {
    // Else the first band of rows would clear all the pages, in one task that cannot be cancelled.
    std::shared_ptr<std::byte> own = allocate(bytes);
    pool.for_each(bytes / kHugePage, [&](int64_t page) { own.get()[page * kHugePage] = {}; });
    return own;
  }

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

float* PackedMatrix::allocate_panels(ThreadPool& pool) {
  const int64_t padded[] = {depth_, round_up(columns_, panel_width())};
  owner_ = allocate_weights(checked_count(padded) * sizeof(float), pool);
  panels_ = reinterpret_cast<float*>(owner_.get());
  return reinterpret_cast<float*>(owner_.get());
}

PackedMatrix::PackedMatrix(StridedMatrix source, int64_t depth, int64_t columns, ThreadPool& pool,
                           const float* column_scales)
    : PackedMatrix(std::array{Columns{source, columns}}, depth, pool, column_scales) {}

PackedMatrix::PackedMatrix(std::span<const Columns> parts, int64_t depth, ThreadPool& pool,
                           const float* column_scales)
    : depth_(depth) {
  for (const Columns& part : parts) columns_ += part.count;
  float* panels = allocate_panels(pool);
  if (depth == 0 || columns_ == 0) return;
  const int64_t width = panel_width();
  const auto pack = [&](int64_t row, int64_t rows, int64_t first) {
    float* to = panels + first * depth + row * width;
    const int64_t count = std::min(width, columns_ - first);
    copy_side_by_side(parts, row, rows, first, count, {to, width});
    if (column_scales != nullptr) scale_panel(column_scales + first, rows, count, to);
  };
  // The source comes from memory, so it is read in the order in which it lies.
  const int64_t band = parts[0].source.column_stride == 1 ? kBandRows : depth;
  const int64_t across = ceil_div(columns_, width);
  pool.for_ranges(ceil_div(depth, band) * across, ceil_div(kFloatsPerTask, band * width),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t tile = begin; tile < end; ++tile) {
                      const int64_t row = tile / across * band;
                      pack(row, std::min(band, depth - row), tile % across * width);
                    }
                  });
}

PackedMatrix::PackedMatrix(PanelWriter write, int64_t depth, int64_t columns, ThreadPool& pool)
    : depth_(depth), columns_(columns) {
  float* panels = allocate_panels(pool);
  if (depth == 0) return;
  const int64_t width = panel_width();
  pool.for_ranges(ceil_div(columns, width), ceil_div(kFloatsPerTask, depth * width),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t first = begin * width; first < end * width; first += width)
                      write(first, std::min(width, columns - first), panels + first * depth);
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
