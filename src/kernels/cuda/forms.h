#pragma once

// What is constant about a launch: widths, dtypes, flags, and which strides are 1 or aligned. A form is a
// template argument of its kernel, which is compiled once for each form that it meets. Batch and length are
// never part of one, so a size that varies is 0 here.
//
// Every member is an i32, or a struct or an array of those, so that the host can spell a form as a list.

#include "kernels/cuda/arguments.h"

namespace unbent::cuda {

enum Element : i32 { kFloat, kHalf, kByte, kSignedByte, kInt };

constexpr int bytes_in(i32 element) {
  return element == kHalf ? 2 : element == kFloat || element == kInt ? 4 : 1;
}
constexpr int at_most(int most, int count) { return count < most ? count : most; }
constexpr int at_least(int least, int count) { return count > least ? count : least; }

/// All that sm_86 gives a block.
constexpr int kMostSharedBytes = 99 << 10;

/// How a kernel is launched.
struct BlockShape {
  int threads = kThreads;
  int shared_bytes = 0;
  /// So many blocks must fit in the registers of a multiprocessor.
  int resident = 2;
};

struct RowsForm {
  enum Kind : i32 { kCopy, kLayer, kRms, kL2 };
  /// Whether rows are gathered before the norm, or after it.
  enum Map : i32 { kUnmapped, kMapsFirst, kMapsLast };

  i32 length;
  i32 kind;
  i32 map;
  /// A row is so many of x's, side by side.
  i32 segments;
  i32 has_residual;
  i32 x;
  i32 out;
  /// Elements that a lane moves at once: 4 if every row is aligned to that, or else 1.
  i32 pack;
  /// Whether the scale and the bias are aligned too.
  i32 packs_scale;
  i32 packs_bias;

  /// That share a row.
  constexpr int lanes() const {
    return length == 0 || length > 48 * pack ? kWarp : length > 24 * pack ? 16 : 8;
  }
  constexpr BlockShape block() const { return {}; }
};

struct EpilogueForm {
  enum Activation : i32 { kNone, kClamp, kLeaky, kGelu, kGeluTanh, kSilu, kHardSwish, kSigmoid, kTanh };

  i32 activation;
  i32 has_scale;
  i32 has_bias;
  i32 has_gate;
  i32 has_residual;
  i32 clamps;
  /// Whether the result is about to be rounded to float16.
  i32 is_rounded;
};

struct FinishForm {
  EpilogueForm epilogue;
  i32 columns;
  i32 out;
  i32 sums;
  i32 pack;

  constexpr BlockShape block() const { return {}; }
};

/// Each column's weights are adjacent, and padded with zeros to whole slabs.
struct WeightsForm {
  /// Codes are unsigned, and stand for (code - zero) * scale. Bytes are signed, and multiply bytes.
  enum Format : i32 { kFloats, kHalves, kCodes8, kCodes4, kBytes };

  i32 format;
  i32 depth;
  i32 columns;
  /// For codes: how many in a row have one zero and scale. A multiple of 8.
  i32 block_depth;
  /// For bytes: whether any column has a zero point.
  i32 has_zeros;

  constexpr bool has_codes() const { return format == kCodes8 || format == kCodes4; }
  constexpr int bits() const {
    return format == kFloats ? 32 : format == kHalves ? 16 : format == kCodes4 ? 4 : 8;
  }
  /// Tensor cores take a slab in two steps.
  constexpr int slab_depth() const { return format == kBytes ? 64 : 32; }
  constexpr int slab_bytes() const { return slab_depth() * bits() / 8; }
  constexpr int slabs() const { return (depth + slab_depth() - 1) / slab_depth(); }
  constexpr i64 column_bytes() const { return static_cast<i64>(slabs()) * slab_bytes(); }
  constexpr int blocks() const { return (slabs() * slab_depth() + block_depth - 1) / block_depth; }
  constexpr BlockShape block() const { return {}; }
};

struct StageForm {
  WeightsForm weights;
  EpilogueForm epilogue;
};

/// A product of a few rows.
struct FewRowsForm {
  RowsForm before;
  StageForm stage;
  i32 out;
  /// That a warp takes at once.
  i32 rows;

  /// Whether a block first puts its rows, gathered and normalised, in shared memory.
  constexpr bool prepares() const {
    return before.kind != RowsForm::kCopy || before.map != RowsForm::kUnmapped;
  }
  constexpr int pitch() const { return (stage.weights.depth + 7) / 8 * 8; }
  constexpr BlockShape block() const { return {kThreads, prepares() ? 4 * rows * pitch() : 0}; }
};

/// A product on tensor cores. A block takes a tile of the result.
struct TilesForm {
  /// Of the hidden layer, so many columns are in shared memory at a time.
  static constexpr int kHiddenColumns = 128;

  /// It has no norm.
  RowsForm before;
  /// If it has columns: a product that comes first, and whose result never leaves the block.
  StageForm hidden;
  StageForm stage;
  /// If it has a norm, a tile has whole rows.
  RowsForm after;
  /// Multiples of 32.
  i32 rows;
  i32 columns;

  constexpr bool has_hidden() const { return hidden.weights.columns != 0; }

  // Bytes from one row of a slab to the next. Those to spare put the rows in different banks.
  constexpr int x_pitch() const { return before.x == kFloat ? 160 : 80; }
  static constexpr int pitch_of(const WeightsForm& weights) {
    return weights.slab_bytes() + (weights.slab_bytes() > 16 ? 16 : 0);
  }
  static constexpr int hidden_pitch() { return 2 * kHiddenColumns + 16; }
  constexpr int sums_pitch() const { return 4 * (columns + 8); }

  constexpr int hidden_bytes() const { return has_hidden() ? rows * hidden_pitch() : 0; }
  /// Of one slab of both operands.
  constexpr int slot_bytes() const {
    const int weights = columns * pitch_of(stage.weights);
    return has_hidden() ? at_least(weights, rows * x_pitch() + kHiddenColumns * pitch_of(hidden.weights))
                        : weights + rows * x_pitch();
  }
  /// All but one are in flight. They leave room for a second block on sm_80, if three still fit.
  constexpr int slots() const {
    const auto within = [this](int bytes) { return (bytes - hidden_bytes()) / slot_bytes(); };
    return at_most(within(kMostSharedBytes), at_least(3, at_most(6, within(80 << 10))));
  }

  constexpr BlockShape block() const {
    const int sums_per_thread = rows * (columns + (has_hidden() ? kHiddenColumns : 0)) / kThreads;
    return {kThreads, at_least(rows * sums_pitch(), hidden_bytes() + slots() * slot_bytes()),
            sums_per_thread > 64 ? 1 : 2};
  }
};

struct ConvolutionForm {
  struct Axis {
    i32 size;
    i32 stride;
    i32 dilation;
  };

  Axis axes[3];
  EpilogueForm epilogue;
  i32 x;
  i32 weights;
  i32 out;
  i32 transposed;
  /// Whether each group has one input and one output.
  i32 is_depthwise;
  /// A thread takes `pack` adjacent channels of `run` adjacent pixels.
  i32 pack;
  i32 run;
  /// Whether an offset may pass 31 bits.
  i32 is_large;

  constexpr BlockShape block() const { return {}; }
};

struct AttentionForm {
  enum Kernel : i32 { kOneQuery, kFloatTiles, kHalfTiles };
  static constexpr int kTileThreads = 128;
  static constexpr int kTileQueries = 64;

  i32 kernel;
  /// 32, 64 or 128: room for either width.
  i32 room;
  i32 width;
  i32 value_width;
  i32 queries;
  i32 keys;
  /// Of the batch.
  i32 rank;
  /// Whether an offset may pass 31 bits.
  i32 is_large;

  // A bit for each operand.
  i32 halves;
  /// Its columns are adjacent.
  i32 adjacent;
  /// So they are, and its rows start and end at multiples of 8 elements; those of a bias at multiples of 2.
  i32 aligned;

  i32 biases;
  /// A bit for each bias whose values other than zero take the place of the scores.
  i32 replacing;
  i32 is_causal;
  i32 is_cosine;
  i32 is_capped;
  i32 zeroes_empty_rows;
  i32 zeroes_nan_rows;

  /// Pairs of columns that are rotated, in the queries and in the new keys. Multiples of 8.
  i32 query_pairs;
  i32 key_pairs;
  i32 interleaved;
  /// Whether the last keys and values have yet to be written, from kNewK and kNewV.
  i32 appends;

  constexpr int tile_keys() const { return kernel == kHalfTiles ? 64 : 32; }
  /// In elements. 16 spare bytes put the rows in different banks.
  constexpr int tile_pitch() const { return room + (kernel == kHalfTiles ? 8 : 4); }

  constexpr BlockShape block() const {
    if (kernel == kOneQuery) return {kThreads, Attention::kGroups * sizeof(Attention::Partial)};
    const int elements = (kTileQueries + 2 * tile_keys()) * tile_pitch();
    // On tensor cores the weights stay in registers.
    if (kernel == kHalfTiles) return {kTileThreads, 2 * elements, width == 32 && value_width == 32 ? 4 : 2};
    return {kTileThreads, 4 * (elements + kTileQueries * (tile_keys() + 4))};
  }
};

}  // namespace unbent::cuda
