#include "kernels/cpu/product/formats/float32.h"

#include <algorithm>
#include <array>

#include "kernels/cpu/product/product.h"
#include "kernels/cpu/product/windows.h"

namespace unbent::kernels {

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

void JoinedColumns::operator()(int64_t first, int64_t count, OutputRows panel) const {
  if (count < panel.stride) std::fill_n(panel.data, depth * panel.stride, 0.0F);
  int64_t start = 0;
  for (const Part& part : parts) {
    const int64_t begin = std::max(first, start);
    const int64_t end = std::min(first + count, start + part.count);
    if (begin < end)
      copy_matrix(part.source.from(0, begin - start), depth, end - begin, panel.from(0, begin - first));
    start += part.count;
  }
  if (scales != nullptr) scale_panel(scales + first, depth, count, panel);
}

Float32Weights::Float32Weights(StridedMatrix source, int64_t depth, int64_t columns, ThreadPool& pool,
                               const float* column_scales)
    : Float32Weights({JoinedColumns{std::array{JoinedColumns::Part{source, columns}}, depth, column_scales},
                      depth, columns},
                     pool) {}

Float32Weights::Float32Weights(const FloatSource& source, ThreadPool& pool)
    : PackedWeights(source.depth, source.columns) {
  const int64_t width = panel_width();
  const int64_t padded[] = {depth(), round_up(columns(), width)};
  owner_ = allocate_weights(checked_count(padded) * sizeof(float), pool);
  auto* panels = reinterpret_cast<float*>(owner_.get());
  panels_ = panels;
  if (depth() == 0) return;
  for_each_panel(*this, width, pool, [&](int64_t first, int64_t count) {
    source.write(first, count, {panels + first * depth(), width});
  });
}

Method Float32Weights::method(const LeftOperand& a, int64_t rows) const {
  constexpr int64_t kFewestRows = 48;
  constexpr int64_t kMostRows = 144;
  if (depth() <= kDeepestSum && Windows::suit(a, depth()))
    return {
        .tile = &float_tile(rows), .fewest_rows = kFewestRows, .most_rows = 2 * kMostRows, .gathers = true};
  const bool in_place = a.lies_in_rows() || (a.windows == nullptr && depth() == 1);
  return {&float_tile(rows), kFewestRows, kMostRows, in_place ? 0 : round_up(depth(), kQuad) * kWordBytes};
}

int64_t Float32Weights::prepare_rows(const LeftOperand& a, Interval rows, RowsOf<std::byte> to,
                                     int64_t* /*refused*/) const {
  a.write(rows, depth(), to);
  return 0;
}

}  // namespace unbent::kernels
