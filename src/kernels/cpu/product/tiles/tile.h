#pragma once

#include <array>
#include <span>
#include <string_view>

#include "base/function_ref.h"
#include "base/shape.h"
#include "kernels/cpu/product/matrix.h"

// A *tile* keeps the sums of a few rows and one *panel* of columns in registers, for the whole depth.
// tiles.inc lists them. Both operands come in *words* of 32 bits, and a panel is rows of one word a column.

namespace unbent::kernels {

inline constexpr int64_t kWordBytes = 4;
inline constexpr int64_t kHalfBytes = 2;

/// What a row of the left operand holds.
enum class Left : uint8_t {
  Floats,
  /// The same, of so few rows that a tile would wait for each sum's latency. It keeps several sets of sums,
  /// which rounds differently, so a product uses it for all its rows or for none.
  FewFloats,
  /// Floats `a_step` bytes apart. The tile is for operands that are in cache: it fetches nothing, and has no
  /// epilogue but `kept`.
  StridedFloats,
  /// Two int16 to a word, then the float that they are multiplied by.
  Int16,
  /// For Winograd's inner product, a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1, which trades a
  /// multiplication for additions. The words are in three thirds. Each of the first third is paired with one
  /// of the second, and the last third is multiplied plainly. Then come the float that they are multiplied
  /// by, and the row's *term*: minus the sum of its a0 a1. An int16 is under 2^14 in size, so that two can be
  /// added.
  PairedFloats,
  PairedInt16,
  /// Four bytes to a word, in an even number of words. If the panel has zeros, their sum follows.
  UnsignedBytes,
  SignedBytes,
  /// RoundedRuns.
  Runs,
  /// For Right::Wide. Integers wrap.
  Doubles,
  Int32s,
  Int64s,
};

constexpr bool is_paired(Left left) { return left == Left::PairedFloats || left == Left::PairedInt16; }
constexpr bool is_int16(Left left) { return left == Left::Int16 || left == Left::PairedInt16; }

/// What a panel holds.
enum class Right : uint8_t {
  Floats,
  /// Rows of half a word a column.
  Float16,
  Bfloat16,
  /// A row of the floats that the columns are multiplied by, one of their terms, then words of the left row's
  /// kind. If those are paired, the thirds take turns. The last panel has only the vectors that it needs.
  Scaled,
  /// A row of each column's sum, and one of its zero point. Then int8, with four or eight successive ones of
  /// a column together.
  BytesBy4,
  BytesBy8,
  /// For instructions that sum in 16 bits: BytesBy4 in steps that no input can overflow. After the sums and
  /// zeros comes a row with the numbers of long steps (two rows each) and short ones (one), then the long
  /// steps, the short ones, and the byte of the left row at which each starts.
  BytesInSteps,
  /// Blocks of weight-only codes. Each is a row of scales, one of zero points if the panel has zeros, then
  /// unsigned codes: the first four of a word in the low bits of its bytes and, at 4 bits, the next four in
  /// their high bits.
  Codes4,
  Codes8,
  /// Numbers of the left row's kind, each in as many columns of words as it needs. The tile writes the bits
  /// of its sums, and takes no epilogue.
  Wide,
};

constexpr bool is_half(Right right) { return right == Right::Float16 || right == Right::Bfloat16; }

/// Stands for codes * scale.
struct RoundedRun {
  static constexpr int64_t kLength = 32;

  int8_t codes[kLength];
  float scale;
  /// NaN if an element is not finite.
  float sum_of_codes;
};

/// Some rows times one panel: to = clamp(a panel + bias + residual). What goes by columns is a panel wide.
struct Strip {
  RowsOf<const std::byte> a;
  int64_t a_step = kWordBytes;
  const std::byte* panel = nullptr;
  /// In words of the left row; against codes and wide numbers, in elements.
  int64_t depth = 0;
  /// For a tile that `gathers`: if set, a row of `a` is an address, and its word k lies offsets[k] bytes on.
  const int32_t* offsets = nullptr;

  /// Of bytes: the left operand's zero point, and a factor for each column. With no factors the tile writes
  /// the bits of its int32 sums, and takes no epilogue. Halves may have factors too.
  int32_t left_zero = 0;
  const float* scales = nullptr;
  /// Of bytes and codes.
  bool has_zeros = false;
  /// Of codes: the depths in a block, and the zero point, a whole number, of a panel that has none.
  int64_t block = 0;
  float common_zero = 0;

  /// Of pairs: the tile takes at most `turns` words of each third, after the `turns_done`. Until it has taken
  /// all, its sums wait in `carried`.
  int64_t turns_done = 0;
  int64_t turns = INT32_MAX;
  OutputRows carried;

  const float* bias = nullptr;
  Rows residual;
  bool clamps = false;
  float low = 0;
  float high = 0;
  /// Of Left::StridedFloats: if set, what `to` holds is multiplied by these, and added.
  const float* kept = nullptr;
  OutputRows to;
  /// So many columns, fewer than a vector has, are left out at the end of each row of `to`.
  int64_t unwritten = 0;

  /// Rows to fetch while a tile is computed, if any: those of the real output, and of its gate or residual.
  RowsOf<const std::byte> written_next;
  Rows read_next;
  /// Weights to fetch for later, and how far each turn moves on in them. They may not exist.
  uintptr_t ahead = 0;
  int64_t ahead_step = 0;
};

/// Rows cut into tiles whose heights differ by one at most, so that none is needlessly thin.
struct Heights {
  Heights(int64_t rows, int64_t tallest)
      : rows(rows),
        tiles(ceil_div(rows, tallest)),
        lower(rows / tiles),
        taller_rows((rows - lower * tiles) * (lower + 1)) {}

  int64_t rows;
  int64_t tiles;
  int64_t lower;
  /// The first so many are in tiles of `lower + 1`.
  int64_t taller_rows;
};

/// A tile's code for one number of columns. Fewer leave registers for more rows.
struct TileForm {
  static constexpr int64_t kMostRows = 8;

  /// Multiplies the rows from `begin` to `end`, in tiles of one height.
  using Function = void(Strip& strip, int64_t begin, int64_t end);

  void multiply(const Heights& heights, Strip& strip) const {
    if (heights.taller_rows > 0) by_height[heights.lower + 1](strip, 0, heights.taller_rows);
    by_height[heights.lower](strip, heights.taller_rows, heights.rows);
  }

  int64_t rows;
  int64_t columns;
  /// The columns in a vector.
  int64_t lanes;
  std::array<Function*, kMostRows + 1> by_height;
};

/// Is its own widest form.
struct Tile : TileForm {
  static constexpr int64_t kMostVectors = 4;
  static constexpr int64_t kMostColumns = 64;
  /// Words of a row that one turn of a tile's loop takes.
  static constexpr int64_t kTurn = 4;
  /// Turns of a paired tile whose part of a panel stays in the first cache, and which are summed by
  /// themselves.
  static constexpr int64_t kPairedRun = 40;

  /// The narrowest that has the first `count` columns of a panel.
  const TileForm& form_for(int64_t count) const {
    const TileForm* form = forms.data();
    while (form->columns < count) ++form;
    return *form;
  }

  bool gathers() const {
    return (right == Right::Floats && left != Left::StridedFloats) || right == Right::BytesBy4;
  }

  /// Whether a panel is nothing but a row of floats for each depth, so that a sum may start at any.
  bool has_plain_panels() const { return right == Right::Floats || is_half(right); }
  int64_t panel_row_bytes() const { return columns * (is_half(right) ? kHalfBytes : kWordBytes); }

  /// Has the tiles of a strip share the fetching of the panel that comes next.
  void fetch_meanwhile(const std::byte* next_panel, const Heights& heights, Strip& strip) const {
    // Where a byte takes longer to use, memory needs a longer lead to hide behind that work.
    const bool is_narrow = is_half(right) || right == Right::Codes4 || right == Right::Codes8;
    const int64_t stream_distance = is_narrow || heights.rows > 3 ? 8192 : 2048;
    const int64_t turn_bytes = kTurn * panel_row_bytes();
    const bool streams = heights.tiles == 1;
    strip.ahead = streams ? reinterpret_cast<uintptr_t>(strip.panel) + stream_distance
                          : reinterpret_cast<uintptr_t>(next_panel);
    strip.ahead_step = streams ? turn_bytes : ceil_div(turn_bytes, heights.tiles);
  }

  std::string_view name;
  std::string_view extension;
  Left left;
  Right right;
  /// By their vectors. Those that the tile lacks have no columns.
  std::array<TileForm, kMostVectors> forms;
};

/// The tiles that the active target can run, worst first.
std::span<const Tile> usable_tiles();

/// The best of those for which `suits` holds. There must be one.
const Tile& best_tile(FunctionRef<bool(const Tile&)> suits);
const Tile& best_tile(Left left, Right right);
/// Null if the target has none.
const Tile* scaled_tile(Left left);

/// The best for float32 panels and a left operand of so many rows.
const Tile& float_tile(int64_t rows = Tile::kMostRows);

/// For Left::StridedFloats, and panels of one to three vectors or as wide as `float_tile`'s.
const Tile& strided_tile(int64_t columns);

}  // namespace unbent::kernels
