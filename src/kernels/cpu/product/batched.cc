#include "kernels/cpu/product/batched.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/cancellation.h"
#include "base/memory.h"
#include "base/platform/machine.h"
#include "kernels/cpu/move/tile.h"
#include "kernels/cpu/product/formats/float32.h"
#include "kernels/cpu/product/formats/int8.h"
#include "kernels/cpu/product/formats/wide.h"
#include "kernels/cpu/product/gemv.h"
#include "kernels/cpu/product/product.h"
#include "kernels/cpu/product/shallow.h"
#include "kernels/cpu/product/tiny.h"
#include "kernels/cpu/reduce/reduce.h"

namespace unbent::kernels {
namespace {

constexpr int64_t kWorkPerTask = 1 << 17;

const std::byte* start_of(MatrixBatch batch, Extents shape, int64_t index) {
  int64_t offset = 0;
  for (size_t axis = shape.size() - 2; index > 0 && axis-- > 0; index /= shape[axis])
    offset += index % shape[axis] * batch.strides[axis];
  return static_cast<const std::byte*>(batch.data) + offset * static_cast<int64_t>(size_of(batch.dtype));
}

StridedMatrix matrix_at(MatrixBatch batch, Extents shape, int64_t index) {
  const Extents strides = batch.strides.last(2);
  return {reinterpret_cast<const float*>(start_of(batch, shape, index)), strides[0], strides[1]};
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

/// Multiplies matrices of the batch on one thread's memory, and packs a right one only if it is not the last.
class Multiplier {
 public:
  /// It takes so many `columns` at a time.
  Multiplier(MatrixBatch a, MatrixBatch b, Extents shape, int64_t depth, int64_t columns, ThreadPool& pool)
      : a_(a),
        b_(b),
        shape_(shape),
        rows_(shape[shape.size() - 2]),
        right_shape_{depth, columns},
        block_(columns),
        size_(static_cast<int64_t>(size_of(a.dtype))),
        copies_left_(a.dtype != DType::F32 && a.strides.back() != 1),
        pool_(pool),
        panels_(panel_bytes()),
        left_(copies_left_ ? rows_ * depth * size_ : 0),
        zeros_(size_ == 1 ? columns : 0, b.zero) {}

  void run(int64_t index, int64_t first_column, void* out) {
    const std::byte* right = start_of(b_, shape_, index) + first_column * b_.strides.back() * size_;
    const int64_t columns = std::min(block_, shape_.back() - first_column);
    const bool is_packed = std::exchange(right_shape_[1], columns) == columns && right == packed_from_;
    packed_from_ = right;
    if (!is_packed) pack_right(right);
    const int64_t words = std::max<int64_t>(size_ / kWordBytes, 1);
    const OutputRows all{static_cast<float*>(out), shape_.back() * words};
    multiply(left_at(index), *packed_, {.out = all.from(index * rows_, first_column * words)}, pool_);
  }

 private:
  int64_t panel_bytes() const {
    const auto [depth, columns] = right_shape_;
    if (b_.dtype == DType::F32) return depth * round_up(columns, Float32Weights::panel_width()) * size_;
    return size_ == 1 ? 0 : WideWeights::bytes_for(b_.dtype, depth, columns);
  }

  void pack_right(const std::byte* right) {
    const auto [depth, columns] = right_shape_;
    const Extents strides = b_.strides.last(2);
    if (b_.dtype == DType::F32) {
      pack({reinterpret_cast<const float*>(right), strides[0], strides[1]}, depth, columns,
           panels_.as<float>(), pool_);
      packed_ = &floats_.emplace(panels_.as<float>(), depth, columns);
    } else if (size_ == 1) {
      const ByteMatrix codes{reinterpret_cast<const uint8_t*>(right), strides[0], strides[1],
                             b_.dtype == DType::I8};
      packed_ =
          &bytes_.emplace(codes, zeros_.data(), depth, columns, pool_, Int8Weights::usual_tile(), false);
    } else {
      const Strided numbers{const_cast<std::byte*>(right), b_.dtype, right_shape_, strides};
      packed_ = &wide_.emplace(numbers, panels_.as<std::byte>(), pool_);
    }
  }

  LeftOperand left_at(int64_t index) const {
    if (a_.dtype == DType::F32) return LeftOperand::of(matrix_at(a_, shape_, index), rows_);
    const Extents strides = a_.strides.last(2);
    const int64_t depth = right_shape_[0];
    RowsOf<const std::byte> rows{start_of(a_, shape_, index), strides[0] * size_};
    if (copies_left_) {
      TileCopy(size_, {strides[0], strides[1]}, {depth, 1})(rows.data, left_.as<std::byte>(), rows_, depth);
      rows = {left_.as<std::byte>(), depth * size_};
    }
    return {
        .bytes = rows, .rows = rows_, .element_size = size_, .quantised = {a_.dtype == DType::I8, a_.zero}};
  }

  MatrixBatch a_;
  MatrixBatch b_;
  Extents shape_;
  int64_t rows_;
  std::array<int64_t, 2> right_shape_;
  int64_t block_;
  int64_t size_;
  bool copies_left_;
  ThreadPool& pool_;
  Scratch panels_;
  Scratch left_;
  std::vector<int64_t> zeros_;
  const std::byte* packed_from_ = nullptr;
  const PackedWeights* packed_ = nullptr;
  std::optional<Float32Weights> floats_;
  std::optional<Int8Weights> bytes_;
  std::optional<WideWeights> wide_;
};

/// If the left operand stays in a core's cache, so does a block of the right one between its packing and its
/// use.
int64_t columns_at_once(MatrixBatch a, int64_t rows, int64_t depth, int64_t columns) {
  constexpr int64_t kWholePanels = 64;
  const int64_t depth_bytes = depth * static_cast<int64_t>(size_of(a.dtype));
  const int64_t fitting = cache_sizes().level2 / 4 / depth_bytes;
  if (a.strides.back() != 1 || rows > fitting || columns <= 2 * fitting) return columns;
  return std::min(round_up(fitting, kWholePanels), columns);
}

/// Matrices that share their right operand are one taller matrix, if all their rows are evenly spaced.
bool multiply_as_one(MatrixBatch a, MatrixBatch b, Extents shape, int64_t depth, void* out,
                     ThreadPool& pool) {
  Nest<2> rows;
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis)
    rows.push(shape[axis], {a.strides[axis], axis + 2 < shape.size() ? b.strides[axis] : 0});
  if (rows.rank() != 1 || rows[0].strides[1] != 0 || rows[0].size == shape.last(2)[0]) return false;
  const std::array strides{rows[0].strides[0], a.strides.back()};
  a.strides = strides;
  b.strides = b.strides.last(2);
  multiply_batches(a, b, std::array{rows[0].size, shape.back()}, depth, out, pool);
  return true;
}

/// A small result of a deep sum, such as a covariance: threads take pieces of the depth, each packed in
/// cache.
bool multiply_in_pieces(MatrixBatch a, MatrixBatch b, Extents shape, int64_t depth, void* out,
                        ThreadPool& pool) {
  constexpr int64_t kPiece = 256;
  const int64_t count = count_of(shape);
  if (depth < 8 * kPiece || count > 4 * kPiece || !is_native(a.dtype)) return false;
  const auto size = static_cast<int64_t>(size_of(a.dtype));
  const std::array pieces{ceil_div(depth, kPiece), count};
  const Scratch sums(count_of(pieces) * size);
  pool.for_each(pieces[0], [&](int64_t piece) {
    const auto from = [&](MatrixBatch batch, int64_t stride) {
      batch.data = static_cast<const std::byte*>(batch.data) + piece * kPiece * stride * size;
      return batch;
    };
    multiply_batches(from(a, a.strides.back()), from(b, b.strides.last(2)[0]), shape,
                     std::min(kPiece, depth - piece * kPiece), sums.as<std::byte>() + piece * count * size,
                     ThreadPool::serial());
  });
  const std::array total{int64_t{1}, count};
  const DenseStrides strides(pieces);
  const Strided parts{sums.as<void>(), a.dtype, pieces, strides};
  const Strided result{out, a.dtype, total, strides};
  ReducePlan plan;
  plan.prepare(Combine::Sum, parts, result, 1U);
  plan.run(parts, result, pool);
  return true;
}

}  // namespace

void multiply_batches(MatrixBatch a, MatrixBatch b, Extents shape, int64_t depth, void* out,
                      ThreadPool& pool) {
  if (count_of(shape) == 0) return;
  if (depth == 0) {
    std::memset(out, 0, count_of(shape) * std::max(size_of(a.dtype), sizeof(int32_t)));
    return;
  }
  if (multiply_as_one(a, b, shape, depth, out, pool)) return;
  if (multiply_by_tiny(a, b, shape, depth, out, pool)) return;
  if (a.dtype == DType::F32 && multiply_vectors(a, b, shape, depth, static_cast<float*>(out), pool)) return;
  if (multiply_in_pieces(a, b, shape, depth, out, pool)) return;
  const int64_t rows = shape[shape.size() - 2];
  const int64_t matrices = count_of(shape.first(shape.size() - 2));
  const int64_t columns = shape.back();
  const bool is_shallow_float =
      a.dtype == DType::F32 && is_shallow(matrix_at(b, shape, 0), rows, depth, columns);
  const int64_t block = is_shallow_float ? columns : columns_at_once(a, rows, depth, columns);
  const int64_t blocks = ceil_div(columns, block);
  const int64_t packed_floats = depth * round_up(block, Float32Weights::panel_width());
  const auto multiply_range = [&](int64_t begin, int64_t end, ThreadPool& helpers) {
    std::optional<Multiplier> multiplier;
    if (!is_shallow_float) multiplier.emplace(a, b, shape, depth, block, helpers);
    WorkMeter meter;
    for (int64_t task = begin; task < end; ++task) {
      meter.add(packed_floats);
      if (multiplier) {
        multiplier->run(task / blocks, task % blocks * block, out);
      } else {
        multiply_shallow(matrix_at(a, shape, task), matrix_at(b, shape, task), rows, depth, columns,
                         static_cast<float*>(out) + task * rows * columns, helpers);
      }
    }
  };

  const int64_t tasks = matrices * blocks;
  const int64_t work = (rows + 16) * (packed_floats + 16);
  const bool shares_evenly = tasks % pool.size() == 0 || tasks >= 4 * int64_t{pool.size()};
  if (!shares_evenly && work >= 8 * kWorkPerTask) return multiply_range(0, tasks, pool);
  // Each range packs a shared right matrix anew, and polls by itself, so they are few.
  pool.for_ranges(tasks, std::max(ceil_div(kWorkPerTask, work), tasks / (8 * pool.size())),
                  [&](int64_t begin, int64_t end) { multiply_range(begin, end, ThreadPool::serial()); });
}

}  // namespace unbent::kernels
