#include "kernels/cpu/product/thin.h"

#include "base/memory.h"
#include "kernels/cpu/conv/line_sums.h"
#include "kernels/cpu/move/interleave.h"
#include "kernels/cpu/move/tile.h"
#include "kernels/cpu/nest.h"
#include "kernels/cpu/product/formats/float32.h"

namespace unbent::kernels {

bool multiply_thin(const LeftOperand& a, const PackedWeights& b, const Epilogue& epilogue, ThreadPool& pool) {
  constexpr int64_t kFewestRows = 64;
  constexpr int64_t kBlock = 512;
  constexpr int64_t kPlane = kBlock + 16;
  const int64_t depth = b.depth();
  const int64_t columns = b.columns();
  if (depth > Planes::kMost || columns > Planes::kMost || a.rows < kFewestRows || !a.lies_in_rows())
    return false;
  const auto* weights = dynamic_cast<const Float32Weights*>(&b);
  if (weights == nullptr) return false;

  LineTerm terms[Planes::kMost];
  for (int64_t k = 0; k < depth; ++k) terms[k] = {k * kPlane, k * Float32Weights::panel_width()};
  const TileCopy split(sizeof(float), {1, a.bytes.stride / kWordBytes}, {kPlane, 1});
  const TileCopy join(sizeof(float), {1, kPlane}, {columns, 1});
  pool.for_ranges(
      ceil_div(a.rows, kBlock), grain_for(kBlock * (depth + columns) * kWordBytes),
      [&](int64_t begin, int64_t end) {
        alignas(kAlignment) float inputs[Planes::kMost * kPlane] = {};
        alignas(kAlignment) float sums[Planes::kMost * kPlane];
        alignas(kAlignment) float joined[Planes::kMost * kBlock];
        const SourceRow source{inputs, weights->floats(0)};
        for (int64_t first = begin * kBlock; first < end * kBlock; first += kBlock) {
          const int64_t rows = std::min(kBlock, a.rows - first);
          split(a.bytes.row(first), reinterpret_cast<std::byte*>(inputs), depth, rows);
          sum_lines({{&source, 1}, std::span(terms).first(depth), {}, columns, epilogue.bias, {sums, kPlane}},
                    round_up(rows, line_lanes()));
          join(reinterpret_cast<const std::byte*>(sums), reinterpret_cast<std::byte*>(joined), rows, columns);
          finish_rows(epilogue.from(first, 0), {joined, columns}, rows, columns);
        }
      });
  return true;
}

}  // namespace unbent::kernels
