#include "kernels/cpu/product/product.h"

#include <algorithm>
#include <optional>

#include "base/cancellation.h"
#include "base/idle_fetch.h"
#include "base/memory.h"
#include "kernels/cpu/product/remainder.h"
#include "kernels/cpu/product/thin.h"
#include "kernels/cpu/product/windows.h"

namespace unbent::kernels {
namespace {

/// As many as have their sums finished together, while those are in the first cache.
constexpr int64_t kStripTiles = 16;

/// Whether a paired panel goes in blocks that stay in the first cache. That costs a little, and pays if two
/// whole panels would crowd the rows out of the second cache, or if so few tiles leave it no time to be
/// filled.
bool goes_in_blocks(int64_t words, int64_t tiles) {
  constexpr int64_t kDeep = 1536;
  constexpr int64_t kFewTiles = 14;
  return tiles > 1 && words > 3 * Tile::kPairedRun && (words > kDeep || tiles <= kFewTiles);
}

/// Takes one share's rows, once they are prepared, past its panels.
class Sweep {
 public:
  /// `epilogue` starts at the share's first row, and at column 0.
  Sweep(const Method& method, const Share& share, const Epilogue& epilogue, Strip& strip)
      : tile_(*method.tile), share_(share), epilogue_(epilogue), strip_(strip), a_(strip.a) {
    strip.low = epilogue.low;
    strip.high = epilogue.high;
  }

  void run(const PackedWeights& b, std::byte* panel_room, const Remainder* remainder) {
    const float* scales = strip_.scales;
    const int64_t width = tile_.columns;
    const int64_t skipped = share_.depths.begin * tile_.panel_row_bytes();
    const std::byte* panel = b.panel(share_.columns.begin);
    Heights heights(share_.rows.size(), tile_.rows);
    std::optional<Scratch> carried;
    if (is_paired(tile_.left) && goes_in_blocks(strip_.depth, heights.tiles)) {
      carried_ = {carried.emplace(heights.rows * width * kWordBytes).as<float>(), width};
      strip_.turns = Tile::kPairedRun;
    }
    for (int64_t column = share_.columns.begin; column < share_.columns.end; column += width) {
      const int64_t count = std::min(width, share_.columns.end - column);
      const std::byte* next =
          b.panel(column + width < share_.columns.end ? column + width : share_.next_column);
      if (panel_room != nullptr) b.expand_panel(column, panel_room);
      strip_.panel = panel_room != nullptr ? panel_room : panel + skipped;
      strip_.bias = padded(epilogue_.bias, column, count, last_bias_);
      strip_.scales = padded(scales, column, count, last_scales_);
      if (remainder != nullptr) remainder_ = remainder->sums(column, count);
      if (count < width) heights = Heights(heights.rows, tile_.form_for(count).rows);
      tile_.fetch_meanwhile(next, heights, strip_);
      if (panel_room != nullptr) {
        // This panel is in cache, and the next is wanted as it is packed.
        strip_.ahead = reinterpret_cast<uintptr_t>(next);
        strip_.ahead_step =
            ceil_div(Tile::kTurn * (b.panel(width) - b.panel(0)), strip_.depth * heights.tiles);
      }
      if (carried) take_early_turns(tile_.form_for(count), heights, next);
      multiply_rows({0, heights.taller_rows}, heights.lower + 1, column, count);
      multiply_rows({heights.taller_rows, heights.rows}, heights.lower, column, count);
      panel = next;
    }
  }

 private:
  /// A tile reads a whole panel's worth.
  const float* padded(const float* by_column, int64_t column, int64_t count, float* room) const {
    if (by_column == nullptr) return nullptr;
    if (count == tile_.columns) return by_column + column;
    std::fill(std::copy_n(by_column + column, count, room), room + tile_.columns, 0.0F);
    return room;
  }

  /// Takes all the rows through each block of a panel but the last, while the block is in cache.
  void take_early_turns(const TileForm& form, const Heights& heights, const std::byte* next_panel) {
    strip_.a = a_;
    strip_.carried = carried_;
    for (strip_.turns_done = 0; 3 * (strip_.turns_done + strip_.turns) < strip_.depth;
         strip_.turns_done += strip_.turns) {
      tile_.fetch_meanwhile(strip_.panel + 3 * (strip_.turns_done + strip_.turns) * form.columns * kWordBytes,
                            heights, strip_);
      form.multiply(heights, strip_);
    }
    tile_.fetch_meanwhile(next_panel, heights, strip_);
  }

  void multiply_rows(Interval rows, int64_t height, int64_t column, int64_t count) {
    if (rows.size() == 0) return;
    const TileForm& form = tile_.form_for(count);
    const bool deep = strip_.depth > kDeepestSum && tile_.has_plain_panels();
    const bool fits =
        count == form.columns || (form.columns - count < form.lanes && epilogue_.residual.data == nullptr);
    const bool in_registers = epilogue_.is_simple() && fits && !deep && remainder_.data == nullptr;
    strip_.unwritten = in_registers ? form.columns - count : 0;
    Tile::Function* function = form.by_height[height];
    const Rows operand = epilogue_.residual.data != nullptr ? epilogue_.residual : epilogue_.gate;
    strip_.clamps = in_registers && epilogue_.clamps();
    for (int64_t row = rows.begin, size = 0; row < rows.end; row += size) {
      size = std::min(kStripTiles * height, rows.end - row);
      const Output out = epilogue_.out.from(row, column);
      strip_.a = a_.from(row, 0);
      strip_.carried = carried_.from(row, 0);
      strip_.written_next = as_bytes(out.bytes);
      strip_.read_next = operand.from(row, column);
      // Not copied from `read_next`: that load would wait for all earlier stores, some to other cores' lines.
      strip_.residual = (in_registers ? operand : remainder_).from(row, in_registers ? column : 0);
      strip_.to = in_registers ? out.floats() : OutputRows{spilled_, form.columns};
      deep ? sum_in_runs(function, size) : function(strip_, 0, size);
      if (!in_registers) finish_rows(epilogue_.from(row, column), strip_.to, size, count);
    }
  }

  void sum_in_runs(Tile::Function* function, int64_t rows) const {
    Strip run = strip_;
    run.bias = nullptr;
    for (int64_t left = strip_.depth; left > 0; left -= run.depth) {
      poll_cancellation();
      run.depth = std::min(kSumRun, left);
      const std::byte* next = run.panel + run.depth * tile_.panel_row_bytes();
      tile_.fetch_meanwhile(next, Heights(rows, tile_.rows), run);
      function(run, 0, rows);
      run.a.data += run.depth * kWordBytes;
      run.panel = next;
      run.residual = {run.to.data, run.to.stride};
    }
    // A run of no terms adds the bias, which must come last.
    run.depth = 0;
    run.bias = strip_.bias;
    function(run, 0, rows);
  }

  const Tile& tile_;
  const Share& share_;
  const Epilogue& epilogue_;
  Strip& strip_;
  RowsOf<const std::byte> a_;
  OutputRows carried_;
  Rows remainder_;
  float last_bias_[Tile::kMostColumns];
  float last_scales_[Tile::kMostColumns];
  alignas(kAlignment) float spilled_[kStripTiles * Tile::kMostRows * Tile::kMostColumns];
};

void multiply_share(const LeftOperand& a, const PackedWeights& b, const Method& method, const Share& share,
                    const Epilogue& epilogue);

/// Computes the refused rows by the exact weights, and the others by `sweep`. The former are finished first
/// and stored last, since `sweep` may overwrite their residual.
void mend_rows(const LeftOperand& a, const PackedWeights& exact, const Share& share, const Epilogue& epilogue,
               std::span<const int64_t> refused, FunctionRef<void()> sweep) {
  const int64_t count = std::ssize(refused);
  const int64_t columns = share.columns.size();
  const Scratch memory(count * (exact.depth() + share.columns.end + columns) * sizeof(float));
  const OutputRows inputs{memory.as<float>(), exact.depth()};
  const OutputRows sums{inputs.row(count), share.columns.end};
  const OutputRows results{sums.row(count), columns};
  for (int64_t i = 0; i < count; ++i) {
    const int64_t row = share.rows.begin + refused[i];
    a.write({row, row + 1}, exact.depth(), Output(inputs).from(i, 0).bytes);
  }
  const LeftOperand gathered = LeftOperand::of(Rows{inputs.data, inputs.stride}, count);
  multiply_share(gathered, exact, exact.method(gathered, a.rows),
                 {{0, count}, share.columns, share.depths, 0, share.next_column},
                 {.bias = epilogue.bias, .out = sums});
  for (int64_t i = 0; i < count; ++i) {
    Epilogue own = epilogue.from(refused[i], share.columns.begin);
    own.out.bytes.data = reinterpret_cast<std::byte*>(results.row(i));
    finish_rows(own, sums.from(i, share.columns.begin), 1, columns);
  }
  sweep();
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(epilogue.out.from(refused[i], share.columns.begin).bytes.data, results.row(i),
                columns * epilogue.out.element_size);
  }
}

/// `epilogue` starts at the share's first row, and at column 0.
void multiply_share(const LeftOperand& a, const PackedWeights& b, const Method& method, const Share& share,
                    const Epilogue& epilogue) {
  const int64_t rows = share.rows.size();
  if (a.rows <= Tile::kMostRows && share.depths.size() == b.depth()) {
    const std::byte* first = b.panel(share.columns.begin);
    note_streaming(first, b.panel(round_up(share.columns.end, method.tile->columns)) - first);
  } else {
    note_other_work();
  }
  const int64_t row_room = round_up(rows * method.row_room, kAlignment);
  const int64_t list_room = method.shortcut != nullptr ? rows * int64_t{sizeof(int64_t)} : 0;
  std::optional<Scratch> room;
  if (row_room + method.panel_room > 0) room.emplace(row_room + method.panel_room + list_room);

  Strip strip{.scales = a.quantised.scales};
  strip.a = a.bytes.from(share.rows.begin, share.depths.begin * kWordBytes);
  b.describe(a, strip);
  if (share.depths.size() < b.depth()) strip.depth = share.depths.size();
  std::optional<Windows> windows;
  if (method.gathers) windows.emplace(a, share.rows, b.depth()).describe(strip);
  std::span<int64_t> refused;
  if (row_room > 0) {
    auto* list = reinterpret_cast<int64_t*>(room->as<std::byte>() + row_room + method.panel_room);
    strip.a = {room->as<std::byte>(), method.row_room};
    refused = std::span(list, b.prepare_rows(a, share.rows, {room->as<std::byte>(), method.row_room}, list));
  }
  std::optional<Remainder> remainder;
  if (method.shortcut != nullptr && (!refused.empty() || !method.shortcut->odd_columns().empty()))
    remainder.emplace(a, *method.shortcut, share, OutputRows{room->as<float>(), method.row_room / kWordBytes},
                      refused);
  const auto sweep = [&] {
    Sweep(method, share, epilogue, strip)
        .run(b, method.panel_room > 0 ? room->as<std::byte>() + row_room : nullptr,
             remainder ? &*remainder : nullptr);
  };
  if (refused.empty()) return sweep();
  const PackedWeights& exact = method.shortcut->restored();
  if (std::ssize(refused) < rows) return mend_rows(a, exact, share, epilogue, refused, sweep);
  multiply_share(a, exact, exact.method(a, a.rows), share, epilogue);
}

/// Each layer of the depth gives sums of its own, which are then added in order.
void multiply_layers(const LeftOperand& a, const PackedWeights& b, const Method& method,
                     const Partition& partition, const Epilogue& epilogue, ThreadPool& pool) {
  const int64_t size = a.rows * b.columns();
  const Scratch memory(partition.layers() * size * sizeof(float));
  const OutputRows sums{memory.as<float>(), b.columns()};
  pool.for_each(partition.tasks(), [&](int64_t task) {
    const Share share = partition[task];
    multiply_share(a, b, method, share, {.out = sums.from(share.layer * a.rows + share.rows.begin, 0)});
  });
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t layer = 1; layer < partition.layers(); ++layer) sums.data[i] += sums.data[layer * size + i];
    if (epilogue.bias != nullptr) sums.data[i] += epilogue.bias[i % b.columns()];
  }
  finish_rows(epilogue, sums, a.rows, b.columns());
}

}  // namespace

void multiply_part(const LeftOperand& a, const PackedWeights& b, Interval rows, Interval columns,
                   const Epilogue& epilogue) {
  multiply_share(a, b, b.method(a, a.rows), {rows, columns, {0, b.depth()}, 0, columns.begin},
                 epilogue.simplified());
}

void multiply(const LeftOperand& a, const PackedWeights& weights, const Epilogue& epilogue, ThreadPool& pool,
              Tiling tiling) {
  const PackedWeights& b = weights.for_rows(a.rows);
  if (a.rows == 0 || b.columns() == 0 || multiply_thin(a, b, epilogue, pool)) return;
  const Method method = b.method(a, a.rows);
  const bool in_place = method.row_room + method.panel_room == 0 && !method.gathers;
  const bool floats_in_place = in_place && method.tile->has_plain_panels();
  const Partition partition({.rows = a.rows,
                             .depth = b.depth(),
                             .columns = b.columns(),
                             .tile_rows = method.tile->rows,
                             .tile_columns = method.tile->columns,
                             .fewest_rows = method.fewest_rows,
                             .most_rows = method.most_rows,
                             .row_bytes = method.gathers        ? Windows::row_bytes(a, b.depth())
                                          : method.row_room > 0 ? method.row_room
                                                                : b.depth() * a.element_size,
                             .prepares_rows = !floats_in_place,
                             .may_cut_depth = floats_in_place},
                            pool.size(), tiling);
  const Epilogue simple = epilogue.simplified();
  if (partition.layers() > 1) return multiply_layers(a, b, method, partition, simple, pool);
  pool.for_each(partition.tasks(), [&](int64_t task) {
    const Share share = partition[task];
    multiply_share(a, b, method, share, simple.from(share.rows.begin, 0));
  });
}

}  // namespace unbent::kernels
