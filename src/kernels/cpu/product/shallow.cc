#include "kernels/cpu/product/shallow.h"

#include "kernels/cpu/conv/line_sums.h"
#include "kernels/cpu/nest.h"

namespace unbent::kernels {
namespace {

constexpr int64_t kDeepest = 256;

}  // namespace

bool is_shallow(StridedMatrix b, int64_t rows, int64_t depth, int64_t columns) {
  if (b.column_stride != 1 || columns < line_lanes()) return false;
  return (depth <= 12 && columns >= 2 * line_lanes()) ||
         (rows <= 8 && depth <= kDeepest && depth * columns <= 1 << 18);
}

void multiply_shallow(StridedMatrix a, StridedMatrix b, int64_t rows, int64_t depth, int64_t columns,
                      float* out, ThreadPool& pool) {
  constexpr int64_t kRows = 12;
  constexpr int64_t kFloatsInCache = 6144;
  LineTerm terms[kDeepest];
  for (int64_t k = 0; k < depth; ++k) terms[k] = {k * b.row_stride, k * kRows};
  const int64_t pieces = std::max<int64_t>(std::min(columns * depth / kFloatsInCache, columns / 64), 1);
  const int64_t bytes = (std::min(rows, kRows) + depth) * columns / pieces * int64_t{sizeof(float)};
  pool.for_ranges(ceil_div(rows, kRows) * pieces, grain_for(bytes), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t top = task / pieces * kRows;
      const int64_t count = std::min(kRows, rows - top);
      float factors[kDeepest * kRows];
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t row = 0; row < count; ++row) factors[k * kRows + row] = *a.at(top + row, k);
      }
      const auto start_of = [&](int64_t piece) {
        return piece == pieces ? columns : columns * piece / pieces / 16 * 16;
      };
      const int64_t first = start_of(task % pieces);
      const SourceRow source{b.at(0, first), factors};
      sum_lines({{&source, 1},
                 std::span(terms).first(depth),
                 {},
                 count,
                 nullptr,
                 {out + top * columns + first, columns}},
                start_of(task % pieces + 1) - first);
    }
  });
}

}  // namespace unbent::kernels
