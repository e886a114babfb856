#include "kernels/cpu/gemm/int16_gemm.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/memory.h"
#include "base/shape.h"
#include "kernels/cpu/gemm/int16_rounding.h"
#include "kernels/cpu/gemm/resolution.h"
#include "kernels/cpu/target.h"

namespace unbent::kernels {
namespace {

/// The largest norm of each depth's weights is near 1, which keeps balanced inputs in range.
std::vector<float> balance_of(const PackedMatrix& exact, int64_t padded_depth, ThreadPool& pool) {
  std::vector<float> norms = input_gains(exact, pool);
  norms.resize(padded_depth);
  const float largest = std::ranges::max(norms);
  for (float& norm : norms) norm /= largest;
  return norms;
}

/// The rows that missed the bound are finished first, since the int16 product may overwrite the residual.
void multiply_mixed(const Block& narrow, Block exact, std::span<const int64_t> missed) {
  const int64_t count = std::ssize(missed);
  const Scratch memory(count * (exact.depth + exact.columns) * sizeof(float));
  const OutputRows inputs{memory.as<float>(), exact.depth};
  const OutputRows results{inputs.row(count), exact.columns};
  for (int64_t i = 0; i < count; ++i) std::copy_n(exact.a.row(missed[i]), exact.depth, inputs.row(i));
  exact.a = {inputs.data, inputs.stride};
  exact.rows = count;
  exact.epilogue = {.bias = narrow.epilogue.bias};
  exact.out = results;
  multiply_block(exact);
  for (int64_t i = 0; i < count; ++i) {
    finish_rows(narrow.epilogue.from(missed[i], 0), {results.row(i), 0}, 1, exact.columns,
                results.from(i, 0));
  }
  multiply_block(narrow);
  for (int64_t i = 0; i < count; ++i) std::copy_n(results.row(i), exact.columns, narrow.out.row(missed[i]));
}

void multiply_share(Rows a, const Int16Matrix& b, Share& share) {
  Block& narrow = share.block;
  const Scratch memory(narrow.rows * (narrow.depth + 1) * sizeof(float));
  const Scratch indices(narrow.rows * sizeof(int64_t));
  const OutputRows pairs{memory.as<float>(), narrow.depth};
  float* scales = pairs.row(narrow.rows);
  const int64_t missed =
      round_rows(a, narrow.rows, b.exact.depth(), b.balance.data(), pairs, scales, indices.as<int64_t>());

  Block exact = narrow;
  narrow.a = {pairs.data, pairs.stride};
  narrow.row_scales = scales;
  narrow.column_scales = b.column_scales.data() + share.column;
  if (missed == 0) return multiply_block(narrow);

  exact.a = a;
  exact.depth = b.exact.depth();
  exact.panels = b.exact.panel(share.column);
  exact.panel_stride = exact.depth * panel_width();
  if (3 * missed > narrow.rows) return multiply_block(exact);
  multiply_mixed(narrow, exact, {indices.as<int64_t>(), static_cast<size_t>(missed)});
}

}  // namespace

bool Int16Matrix::pays_off(int64_t depth, int64_t columns) {
  // Smaller products spend the gain on rounding their rows; deeper ones round too coarsely.
  constexpr int64_t kSmallest = 64;
  constexpr int64_t kDeepest = 8192;
  return has_avx(active_target()) && depth >= kSmallest && depth <= kDeepest && columns >= kSmallest;
}

std::optional<Int16Matrix> Int16Matrix::narrow(const PackedMatrix& exact, ThreadPool& pool) {
  const int64_t width = panel_width();
  Int16Matrix matrix{.exact = exact,
                     .balance = balance_of(exact, round_up(exact.depth(), width), pool),
                     .column_scales = std::vector<float>(round_up(exact.columns(), width))};
  if (!std::ranges::all_of(matrix.balance, [](float norm) { return std::isfinite(norm); }))
    return std::nullopt;
  std::atomic<bool> missed{false};
  const auto write = [&](int64_t first, int64_t /*count*/, float* panel) {
    if (!round_panel(exact.panel(first), exact.depth(), matrix.balance.data(), panel,
                     &matrix.column_scales[first]))
      missed = true;
  };
  matrix.pairs = PackedMatrix(write, std::ssize(matrix.balance) / 2, exact.columns(), pool);
  return missed ? std::nullopt : std::optional(std::move(matrix));
}

void gemm(Rows a, int64_t rows, const Int16Matrix& b, const Epilogue& epilogue, OutputRows out,
          ThreadPool& pool, Tiling tiling) {
  for_each_share(rows, b.pairs, epilogue, out, true, tiling, pool,
                 [&](Share& share) { multiply_share(a.from(share.row, 0), b, share); });
}

}  // namespace unbent::kernels
