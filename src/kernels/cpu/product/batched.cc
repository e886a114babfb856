#include "kernels/cpu/product/batched.h"

#include <algorithm>

#include "base/cancellation.h"
#include "base/memory.h"
#include "kernels/cpu/product/formats/float32.h"
#include "kernels/cpu/product/gemv.h"
#include "kernels/cpu/product/product.h"

namespace unbent::kernels {
namespace {

constexpr int64_t kWorkPerTask = 1 << 17;

StridedMatrix matrix_at(MatrixBatch batch, Extents shape, int64_t index) {
  const size_t rank = shape.size();
  StridedMatrix matrix{batch.data, batch.strides[rank - 2], batch.strides[rank - 1]};
  for (size_t axis = rank - 2; index > 0 && axis-- > 0; index /= shape[axis]) {
    matrix.data += index % shape[axis] * batch.strides[axis];
  }
  return matrix;
}

void pack(StridedMatrix b, int64_t depth, int64_t columns, float* panels, ThreadPool& pool) {
  const int64_t width = Float32Weights::panel_width();
  pool.for_ranges(ceil_div(columns, width), kWorkPerTask / 16 / (depth * width) + 1,
                  [&](int64_t begin, int64_t end) {
                    for (int64_t first = begin * width; first < end * width; first += width) {
                      pack_panel(b.from(0, first), depth, std::min(width, columns - first),
                                 {panels + first * depth, width});
                    }
                  });
}

/// Computes products that have one row or one column without packing, if their strides allow it.
bool multiply_vectors(MatrixBatch a, MatrixBatch b, Extents shape, int64_t depth, float* out,
                      ThreadPool& pool) {
  const bool one_row = shape[shape.size() - 2] == 1;
  if (!one_row && shape.back() != 1) return false;
  const auto operands = [&](int64_t index) {
    const StridedMatrix left = matrix_at(a, shape, index);
    const StridedMatrix right = matrix_at(b, shape, index);
    return one_row ? std::pair(left, right) : std::pair(right.transposed(), left.transposed());
  };
  const auto [row, first] = operands(0);
  if (row.column_stride != 1 || (first.row_stride != 1 && first.column_stride != 1)) return false;

  const int64_t length = count_of(shape.last(2));
  const int64_t vectors = count_of(shape) / length;
  // Pieces are long where the threads have enough of them, and always whole lines of the cache.
  constexpr int64_t kLine = kAlignment / sizeof(float);
  constexpr int64_t kLongestPiece = 512;
  const int64_t piece =
      std::min(round_up(ceil_div(length, ceil_div(pool.size(), vectors)), 4 * kLine), kLongestPiece);
  const int64_t pieces = ceil_div(length, piece);
  const int64_t grain = ceil_div(kWorkPerTask / 4, (depth + 16) * std::min(length, piece));
  pool.for_ranges(vectors * pieces, grain, [&](int64_t begin, int64_t end) {
    WorkMeter meter;
    for (int64_t task = begin; task < end; ++task) {
      meter.add(depth);
      const auto [vector, matrix] = operands(task / pieces);
      const int64_t start = task % pieces * piece;
      gemv(vector.data, matrix.from(0, start), depth, std::min(piece, length - start),
           out + task / pieces * length + start);
    }
  });
  return true;
}

}  // namespace

void multiply_batches(MatrixBatch a, MatrixBatch b, Extents shape, int64_t depth, float* out,
                      ThreadPool& pool) {
  if (depth == 0) std::fill_n(out, count_of(shape), 0.0F);
  if (depth == 0 || count_of(shape) == 0 || multiply_vectors(a, b, shape, depth, out, pool)) return;
  const int64_t rows = shape[shape.size() - 2];
  const int64_t columns = shape.back();
  const int64_t matrices = count_of(shape.first(shape.size() - 2));
  const int64_t packed_floats = depth * round_up(columns, Float32Weights::panel_width());
  const auto multiply_range = [&](int64_t begin, int64_t end, ThreadPool& helpers) {
    const Scratch panels(packed_floats * sizeof(float));
    const Float32Weights packed(panels.as<float>(), depth, columns);
    const float* packed_from = nullptr;
    WorkMeter meter;
    for (int64_t index = begin; index < end; ++index) {
      meter.add(packed_floats);
      const StridedMatrix right = matrix_at(b, shape, index);
      if (right.data != packed_from) pack(right, depth, columns, panels.as<float>(), helpers);
      packed_from = right.data;
      multiply(LeftOperand::of(matrix_at(a, shape, index), rows), packed,
               {.out = OutputRows{out + index * rows * columns, columns}}, helpers);
    }
  };

  const int64_t work = (rows + 16) * (packed_floats + 16);
  const bool shares_evenly = matrices % pool.size() == 0 || matrices >= 4 * int64_t{pool.size()};
  if (!shares_evenly && work >= 8 * kWorkPerTask) return multiply_range(0, matrices, pool);
  // Each range packs a shared right matrix anew, and polls by itself, so they are few.
  pool.for_ranges(matrices, std::max(ceil_div(kWorkPerTask, work), matrices / (8 * pool.size())),
                  [&](int64_t begin, int64_t end) { multiply_range(begin, end, ThreadPool::serial()); });
}

}  // namespace unbent::kernels
