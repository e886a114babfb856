#include "kernels/cpu/reduce/turned.h"

#include <bit>

#include "base/memory.h"
#include "kernels/cpu/move/tile.h"

namespace unbent::kernels {
namespace {

constexpr int64_t kLanes = 16;

/// Of a dense matrix.
void transpose(const void* from, int64_t rows, int64_t columns, int64_t element_size, void* to) {
  TileCopy(element_size, {1, columns}, {rows, 1})(static_cast<const std::byte*>(from),
                                                  static_cast<std::byte*>(to), columns, rows);
}

}  // namespace

std::optional<TurnedFibres> TurnedFibres::of(const Strided& in, Extents out_strides, AxisSet axes,
                                             bool reduces, int64_t longest_row) {
  constexpr int64_t kLargestCell = 512;
  constexpr int64_t kBlockBytes = 12 << 10;
  constexpr int64_t kMostLongColumns = 7;
  // One thread copies it whole, and does not poll meanwhile.
  constexpr int64_t kLargestLongCell = 1 << 20;
  const size_t first = std::countr_zero(axes);
  const size_t end = std::bit_width(axes);
  if (axes == 0 || std::popcount(axes) != static_cast<int>(end - first)) return std::nullopt;
  TurnedFibres fibres;
  fibres.outer_ = count_of(in.shape.first(first));
  fibres.length_ = count_of(in.shape.subspan(first, end - first));
  fibres.inner_ = count_of(in.shape.subspan(end));
  fibres.element_size_ = in.element_size();
  fibres.reduces_ = reduces;
  const int64_t cell = fibres.length_ * fibres.inner_;
  if (fibres.outer_ == 0 || fibres.length_ < 2 || fibres.inner_ == 0 || fibres.inner_ >= kLanes)
    return std::nullopt;
  if (cell <= (fibres.inner_ == 1 ? longest_row : kLargestCell)) {
    if (fibres.outer_ < kLanes) return std::nullopt;
    fibres.block_ = std::max(kBlockBytes / (cell * fibres.element_size_) / kLanes, int64_t{1}) * kLanes;
  } else {
    if (fibres.inner_ == 1 || fibres.inner_ > kMostLongColumns || cell > kLargestLongCell)
      return std::nullopt;
    fibres.block_ = 1;
  }
  std::array<int64_t, kMaxRank> out_shape;
  std::ranges::copy(in.shape, out_shape.begin());
  if (reduces) std::fill(out_shape.begin() + first, out_shape.begin() + end, 1);
  const bool are_dense =
      is_dense(in.shape, in.strides) && is_dense(Extents(out_shape).first(in.shape.size()), out_strides);
  return are_dense ? std::optional(fibres) : std::nullopt;
}

Panel TurnedFibres::panel_for(int64_t cells) const {
  if (block_ == 1) return {length_, inner_, {1, length_}, {1, reduces_ ? 1 : length_}};
  return {length_, inner_ * cells, {inner_ * cells, 1}, {inner_ * cells, 1}};
}

void TurnedFibres::run(const void* in, std::span<const Output> outputs, ThreadPool& pool,
                       Kernel kernel) const {
  const int64_t cell = length_ * inner_;
  const int64_t out_cell = reduces_ ? inner_ : cell;
  pool.for_ranges(ceil_div(outer_, block_), grain_for(4 * block_ * cell * element_size_),
                  [&](int64_t begin, int64_t end) {
                    const Scratch turned(block_ * cell * element_size_);
                    std::array<std::optional<Scratch>, kMostOutputs> memory;
                    std::array<void*, kMostOutputs> results;
                    for (size_t i = 0; i < outputs.size(); ++i)
                      results[i] = memory[i].emplace(block_ * out_cell * outputs[i].element_size).as<void>();
                    for (int64_t first = begin * block_; first < end * block_; first += block_) {
                      const int64_t cells = std::min(block_, outer_ - first);
                      const int64_t rows = block_ == 1 ? length_ : cells;
                      transpose(static_cast<const std::byte*>(in) + first * cell * element_size_, rows,
                                cells * cell / rows, element_size_, turned.as<void>());
                      kernel(panel_for(cells), turned.as<void>(), std::span(results).first(outputs.size()));
                      const int64_t out_rows = block_ == 1 ? inner_ : out_cell;
                      for (size_t i = 0; i < outputs.size(); ++i) {
                        const auto [data, size] = outputs[i];
                        transpose(results[i], out_rows, cells * out_cell / out_rows, size,
                                  static_cast<std::byte*>(data) + first * out_cell * size);
                      }
                    }
                  });
}

}  // namespace unbent::kernels
