#include <algorithm>
#include <utility>

#include "base/check.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/product/tiles/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product/tiles/tiles.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/product/tiles/arm-inl.h"
#include "kernels/cpu/product/tiles/codes-inl.h"
#include "kernels/cpu/product/tiles/dense-inl.h"
#include "kernels/cpu/product/tiles/halves-inl.h"
#include "kernels/cpu/product/tiles/portable-inl.h"
#include "kernels/cpu/product/tiles/scaled-inl.h"
#include "kernels/cpu/product/tiles/x86-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

template <int kRows>
HWY_INLINE void fetch_rows(const Strip& strip, int64_t row) {
  if (const RowsOf<const std::byte> next = strip.written_next; next.data != nullptr) {
    UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) __builtin_prefetch(next.row(row) + r * next.stride, 1);
  }
  if (const Rows next = strip.read_next; next.data != nullptr) {
    UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) __builtin_prefetch(next.row(row) + r * next.stride);
  }
}

template <int kRows, int kVectors>
HWY_INLINE void finish_in_registers(const Strip& strip, int64_t row, Sums<kRows, kVectors>& sums) {
  if (strip.residual.data != nullptr) {
    const Rows residual{strip.residual.row(row), strip.residual.stride};
    for_each_sum(sums, [&](Floats& sum, int r, int v)
                           HWY_ATTR { sum += load_floats(residual.row(r) + v * kFloatLanes); });
  }
  if (strip.clamps) {
    const Floats low = splat(strip.low);
    const Floats high = splat(strip.high);
    for_each_sum(sums, [&](Floats& sum, int, int) HWY_ATTR { sum = at_most(at_least(sum, low), high); });
  }
}

/// Tells whether those were the last. Floats are summed in runs, which round less than one long sum.
template <class Kernel, Left kLeft, int kRows, int kVectors>
HWY_INLINE bool take_turns(const Strip& strip, int64_t row, uintptr_t& ahead, Sums<kRows, kVectors>& sums) {
  const RowsOf<const std::byte> a{strip.a.row(row), strip.a.stride};
  HWY_ALIGN float own[kRows * kVectors * kFloatLanes];
  const OutputRows carried =
      strip.carried.data != nullptr ? strip.carried.from(row, 0) : OutputRows{own, kVectors * kFloatLanes};
  const int64_t all = strip.depth / 3;
  const int64_t end = std::min(all, strip.turns_done + strip.turns);
  if (end == all) fetch_rows<kRows>(strip, row);
  for (int64_t turn = strip.turns_done;;) {
    const int64_t next = is_int16(kLeft) ? end : std::min(end, turn + Tile::kPairedRun);
    clear(sums);
    Kernel::add(strip, a, turn, next, ahead, sums);
    turn == 0 ? Kernel::add_terms(strip, a, sums) : Kernel::add_carried(carried, sums);
    if (next == all) return true;
    for_each_sum(sums, [&](Words& sum, int r, int v)
                           HWY_ATTR { store_floats(sum, carried.row(r) + v * kFloatLanes); });
    if (next == end) return false;
    turn = next;
  }
}

template <class Kernel, Left kLeft, int kPanel, int kRows, int kVectors>
HWY_NOINLINE HWY_FLATTEN void multiply_strip(Strip& strip, int64_t begin, int64_t end) {
  constexpr bool kInCache = kLeft == Left::StridedFloats;
  uintptr_t ahead = strip.ahead;
  for (int64_t row = begin; row < end; row += kRows) {
    const RowsOf<const std::byte> a{strip.a.row(row), strip.a.stride};
    Sums<kRows, kVectors> sums;
    if constexpr (is_paired(kLeft)) {
      if (!take_turns<Kernel, kLeft>(strip, row, ahead, sums)) continue;
      Kernel::finish(strip, a, sums);
    } else {
      if (!kInCache) fetch_rows<kRows>(strip, row);
      Kernel::template multiply<kPanel>(strip, a, ahead, sums);
    }
    if (!kInCache) finish_in_registers(strip, row, sums);
    const OutputRows to{strip.to.row(row), strip.to.stride};
    if (const float* kept = strip.kept; kInCache && kept != nullptr) {
      // Added as a whole, a block's sum is not lost beside that of many earlier ones.
      for_each_sum(sums, [&](Floats& sum, int r, int v) HWY_ATTR {
        sum = hn::MulAdd(load_floats(to.row(r) + v * kFloatLanes), load_floats(kept + v * kFloatLanes), sum);
      });
    }
    if (const int64_t last = kFloatLanes - strip.unwritten; !kInCache && last < kFloatLanes) {
      for_each_sum(sums, [&](Floats& sum, int r, int v) HWY_ATTR {
        store_first(sum, to.row(r) + v * kFloatLanes, v + 1 < kVectors ? kFloatLanes : last);
      });
      continue;
    }
    for_each_sum(sums,
                 [&](Floats& sum, int r, int v) HWY_ATTR { store_floats(sum, to.row(r) + v * kFloatLanes); });
  }
  strip.ahead = ahead;
}

template <class Kernel, Left kLeft, int kPanel, int kVectors, int... kLower>
constexpr TileForm form_of(std::integer_sequence<int, kLower...> /*heights*/) {
  return {sizeof...(kLower),
          kVectors * kFloatLanes,
          kFloatLanes,
          {nullptr, multiply_strip<Kernel, kLeft, kPanel, kLower + 1, kVectors>...}};
}

template <class Kernel, Left kLeft, Right kRight, int kRows, int kPanel, int kVectors>
constexpr TileForm make_form() {
  constexpr bool kHalves = kRight == Right::Floats ? kLeft != Left::StridedFloats
                                                   : kRight == Right::BytesBy4 || kRight == Right::Wide;
  if constexpr (kVectors == kPanel || (kHalves && 2 * kVectors == kPanel) ||
                (kRight == Right::Scaled && kVectors < kPanel)) {
    // A paired tile needs three general registers for its thirds, besides one for each row.
    constexpr int kTallest = kLeft == Left::FewFloats ? kRows : is_paired(kLeft) ? 6 : TileForm::kMostRows;
    return form_of < Kernel, kLeft, kRight == Right::Scaled ? kVectors : kPanel,
           kVectors > (std::make_integer_sequence<int, std::min(kRows * kPanel / kVectors, kTallest)>());
  } else {
    return {};
  }
}

template <class Kernel, Left kLeft, Right kRight, int kRows, int kPanel>
constexpr Tile make_tile(std::string_view name, std::string_view extension) {
  static_assert(kPanel <= Tile::kMostVectors && kPanel * kFloatLanes <= Tile::kMostColumns);
  constexpr std::array kForms{make_form<Kernel, kLeft, kRight, kRows, kPanel, 1>(),
                              make_form<Kernel, kLeft, kRight, kRows, kPanel, 2>(),
                              make_form<Kernel, kLeft, kRight, kRows, kPanel, 3>(),
                              make_form<Kernel, kLeft, kRight, kRows, kPanel, 4>()};
  return {kForms[kPanel - 1], name, extension, kLeft, kRight, kForms};
}

constexpr Tile kTiles[] = {
#define UNBENT_TILE(extension, left, right, rows, vectors, ...) \
  make_tile<__VA_ARGS__, Left::left, Right::right, (rows), (vectors)>(#__VA_ARGS__, extension),
#include "kernels/cpu/product/tiles/tiles.inc"
#undef UNBENT_TILE
};

}  // namespace

std::span<const Tile> compiled_tiles() { return kTiles; }

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

std::span<const Tile> usable_tiles() {
  // Never freed, since a thread may still be running a product while the process exits.
  static const auto* const usable = [] {
    auto* tiles = new std::vector<Tile>;
    std::ranges::copy_if(UNBENT_DISPATCH(compiled_tiles)(), std::back_inserter(*tiles),
                         [](const Tile& tile) { return may_use_extension(tile.extension); });
    return tiles;
  }();
  return *usable;
}

const Tile& best_tile(FunctionRef<bool(const Tile&)> suits) {
  const std::span<const Tile> tiles = usable_tiles();
  const auto best = std::find_if(tiles.rbegin(), tiles.rend(), suits);
  UNBENT_CHECK(best != tiles.rend());
  return *best;
}

const Tile& best_tile(Left left, Right right) {
  return best_tile([=](const Tile& tile) { return tile.left == left && tile.right == right; });
}

const Tile* scaled_tile(Left left) {
  const std::span<const Tile> tiles = usable_tiles();
  const auto best = std::ranges::find(tiles.rbegin(), tiles.rend(), left, &Tile::left);
  return best != tiles.rend() ? &*best : nullptr;
}

const Tile& float_tile(int64_t rows) {
  static const std::array kBest{&best_tile(Left::Floats, Right::Floats),
                                &best_tile(Left::FewFloats, Right::Floats)};
  return *kBest[rows <= kBest[1]->rows ? 1 : 0];
}

const Tile& strided_tile(int64_t columns) {
  return best_tile(
      [=](const Tile& tile) { return tile.left == Left::StridedFloats && tile.columns == columns; });
}

}  // namespace unbent::kernels
#endif
