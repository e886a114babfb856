#include "kernels/cpu/product/formats/float32.h"

#include <algorithm>
#include <array>

namespace unbent::kernels {
namespace {

constexpr int64_t kFloatsPerTask = 16384;
constexpr int64_t kBandRows = 16;

/// Copies `count` columns from `first` on, and pads the rows of `to` with zeros.
void copy_side_by_side(std::span<const Float32Weights::Columns> parts, int64_t row, int64_t rows,
                       int64_t first, int64_t count, OutputRows to) {
  if (count < to.stride) std::fill_n(to.data, rows * to.stride, 0.0F);
  int64_t start = 0;
  for (const Float32Weights::Columns& part : parts) {
    const int64_t begin = std::max(first, start);
    const int64_t end = std::min(first + count, start + part.count);
    if (begin < end)
      copy_matrix(part.source.from(row, begin - start), rows, end - begin, to.from(0, begin - first));
    start += part.count;
  }
}

int64_t total_columns(std::span<const Float32Weights::Columns> parts) {
  int64_t total = 0;
  for (const Float32Weights::Columns& part : parts) total += part.count;
  return total;
}

}  // namespace

void scale_panel(const float* scales, int64_t rows, int64_t columns, OutputRows panel) {
  for (float* row = panel.data; row != panel.row(rows); row += panel.stride) {
    int64_t column = 0;
    for (; column + kQuad <= columns; column += kQuad)
      store_quad(load_quad(row + column) * load_quad(scales + column), row + column);
    for (; column < columns; ++column) row[column] *= scales[column];
  }
}

void pack_panel(StridedMatrix source, int64_t rows, int64_t columns, OutputRows panel) {
  if (columns < panel.stride) std::fill_n(panel.data, rows * panel.stride, 0.0F);
  copy_matrix(source, rows, columns, panel);
}

float* Float32Weights::allocate_panels(ThreadPool& pool) {
  const int64_t padded[] = {depth(), round_up(columns(), panel_width())};
  owner_ = allocate_weights(checked_count(padded) * sizeof(float), pool);
  panels_ = reinterpret_cast<float*>(owner_.get());
  return reinterpret_cast<float*>(owner_.get());
}

Float32Weights::Float32Weights(StridedMatrix source, int64_t depth, int64_t columns, ThreadPool& pool,
                               const float* column_scales)
    : Float32Weights(std::array{Columns{source, columns}}, depth, pool, column_scales) {}

Float32Weights::Float32Weights(std::span<const Columns> parts, int64_t depth, ThreadPool& pool,
                               const float* column_scales)
    : PackedWeights(depth, total_columns(parts)) {
  float* panels = allocate_panels(pool);
  if (depth == 0 || columns() == 0) return;
  const int64_t width = panel_width();
  const auto pack = [&](int64_t row, int64_t rows, int64_t first) {
    float* to = panels + first * depth + row * width;
    const int64_t count = std::min(width, columns() - first);
    copy_side_by_side(parts, row, rows, first, count, {to, width});
    if (column_scales != nullptr) scale_panel(column_scales + first, rows, count, {to, width});
  };
  // The source comes from memory, so it is read in the order in which it lies.
  const int64_t band = parts[0].source.column_stride == 1 ? kBandRows : depth;
  const int64_t across = ceil_div(columns(), width);
  pool.for_ranges(ceil_div(depth, band) * across, ceil_div(kFloatsPerTask, band * width),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t tile = begin; tile < end; ++tile) {
                      const int64_t row = tile / across * band;
                      pack(row, std::min(band, depth - row), tile % across * width);
                    }
                  });
}

Float32Weights::Float32Weights(PanelWriter write, int64_t depth, int64_t columns, ThreadPool& pool)
    : PackedWeights(depth, columns) {
  float* panels = allocate_panels(pool);
  if (depth == 0) return;
  const int64_t width = panel_width();
  pool.for_ranges(ceil_div(columns, width), ceil_div(kFloatsPerTask, depth * width),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t first = begin * width; first < end * width; first += width)
                      write(first, std::min(width, columns - first), {panels + first * depth, width});
                  });
}

Method Float32Weights::method(const LeftOperand& a, int64_t rows) const {
  constexpr int64_t kFewestRows = 48;
  constexpr int64_t kMostRows = 144;
  const bool in_place = a.lies_in_rows() || (a.windows == nullptr && depth() == 1);
  return {&float_tile(rows), kFewestRows, kMostRows, in_place ? 0 : round_up(depth(), kQuad) * kWordBytes};
}

int64_t Float32Weights::prepare_rows(const LeftOperand& a, Interval rows, RowsOf<std::byte> to,
                                     int64_t* /*refused*/) const {
  a.write(rows, depth(), to);
  return 0;
}

}  // namespace unbent::kernels
