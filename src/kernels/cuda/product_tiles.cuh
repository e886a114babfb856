#pragma once

// Products with constant weights on tensor cores, with what comes before and after them.
//
// Both operands reach shared memory as they are stored, a slab of the depth at a time and several slabs
// ahead. Float32 rows and the codes of weights become float16 only in registers. The warps stand 2 by 4 over
// the tile.

#include "kernels/cuda/products.cuh"

namespace unbent::cuda {

/// A warp's share of a tile, in blocks of 16x8. This lane holds two adjacent columns of two rows of each.
template <class T, int kRows, int kColumns>
struct TileSums {
  static constexpr int kDown = kRows / 32;
  static constexpr int kAcross = kColumns / 32;

  static UNBENT_INLINE int first_row(int down) {
    return thread_index() / (4 * kWarp) * (kRows / 2) + 16 * down;
  }
  static UNBENT_INLINE int first_column(int across) {
    return thread_index() / kWarp % 4 * (kColumns / 4) + 8 * across;
  }

  /// Calls `visit(row, column, pair, sum of the row)` for each pair of this lane.
  template <class Visit>
  UNBENT_INLINE void each(Visit visit) const {
    repeat<kAcross * kDown * 2>([&](int i) {
      const int across = i / (2 * kDown);
      const int down = i / 2 % kDown;
      visit(first_row(down) + lane_index() / 4 + i % 2 * 8, first_column(across) + lane_index() % 4 * 2,
            &at[down][across][i % 2 * 2], of_rows[down][i % 2 * 2]);
    });
  }

  T at[kDown][kAcross][4] = {};
  /// Of the left operand alone, if the weights have zero points.
  T of_rows[kDown][4] = {};
};

/// Starts the copies of a slab with kBytes in each of kRows rows: `start(to, row, byte)` moves 16.
template <int kRows, int kBytes, int kPitch, class Start>
UNBENT_INLINE void start_slab(u8* slab, Start start) {
  constexpr int kAcross = kBytes / 16;
  constexpr int kDown = kThreads / kAcross;
  repeat<(kRows + kDown - 1) / kDown>([&](int i) {
    const int row = i * kDown + thread_index() / kAcross;
    const int byte = thread_index() % kAcross * 16;
    if ((i + 1) * kDown <= kRows || row < kRows) start(slab + row * kPitch + byte, row, byte);
  });
}

/// The operand of `multiply_matrices` for 16 rows of 32 bytes in shared memory.
template <int kPitch>
UNBENT_INLINE void load_left(u32 (&to)[4], const u8* corner) {
  load_matrices(to, corner + lane_index() % 16 * kPitch + lane_index() / 16 * 16);
}

/// The left operand, from x. Rows past the last repeat it.
template <TilesForm F>
struct InputRows {
  static constexpr int kBytes = F.rows * F.x_pitch();
  static constexpr int kSize = bytes_in(F.before.x);

  UNBENT_INLINE void start(u8* slot, int slab) const {
    constexpr int kSlabBytes = F.before.x == kFloat ? 128 : 64;
    constexpr int kRowBytes = F.before.length * kSize;
    constexpr int kSegmentBytes = kRowBytes / F.before.segments;
    start_slab<F.rows, kSlabBytes, F.x_pitch()>(slot, [&](u8* to, int row, int byte) {
      byte += slab * kSlabBytes;
      auto& chunk = *reinterpret_cast<Vector<u32, 4>*>(to);
      if (kRowBytes % kSlabBytes != 0 && byte >= kRowBytes) return void(chunk = {});
      const int segment = F.before.segments == 1 ? 0 : byte / kSegmentBytes;
      const auto* source =
          reinterpret_cast<const u8*>(source_of<F.before>(a, first + at_most(last, row), segment));
      const int bytes = kRowBytes % 16 == 0 ? 16 : at_most(16, kRowBytes - byte);
      if (F.before.map == RowsForm::kUnmapped || source != nullptr)
        return start_copy(to, source + (byte - segment * kSegmentBytes), bytes);
      const float fill = fill_of<F.before>(a);
      const u32 word = kSize == 4   ? bit_cast<u32>(fill)
                       : kSize == 2 ? to_halves(fill, fill)
                                    : static_cast<u32>(fill) * 0x01010101;
      chunk = {{word, word, word, word}};
    });
  }

  UNBENT_INLINE void load(u32 (&to)[4], const u8* slot, int /*slab*/, int row, int step) const {
    if constexpr (kSize < 4) return load_left<F.x_pitch()>(to, slot + row * F.x_pitch() + 32 * step);
    const u8* mine = slot + (row + lane_index() / 4) * F.x_pitch() + 64 * step + lane_index() % 4 * 8;
    repeat<4>([&](int i) {
      const auto pair = *reinterpret_cast<const Pack<2>*>(mine + i % 2 * 8 * F.x_pitch() + i / 2 * 32);
      to[i] = to_halves(pair.at[0], pair.at[1]);
    });
  }

  const Rows& a;
  i64 first;
  /// The tile's last row that exists.
  int last;
};

/// The left operand, from the columns of the hidden layer that are in shared memory.
struct HiddenRows {
  static constexpr int kBytes = 0;
  static constexpr int kSlabs = TilesForm::kHiddenColumns / 32;

  UNBENT_INLINE void start(u8* /*slot*/, int /*slab*/) const {}

  UNBENT_INLINE void load(u32 (&to)[4], const u8* /*slot*/, int slab, int row, int step) const {
    constexpr int kPitch = TilesForm::hidden_pitch();
    load_left<kPitch>(to, rows + row * kPitch + slab % kSlabs * 64 + 32 * step);
  }

  const u8* rows;
};

/// The right operands of both steps of a slab, for 8 columns. `column` is this lane's, in the whole result.
template <WeightsForm W>
UNBENT_INLINE void load_right(u32 (&to)[4], const u8* corner, const Weights& w, int column, int slab) {
  constexpr int kPitch = TilesForm::pitch_of(W);
  if constexpr (W.has_codes()) {
    const u8* mine = corner + lane_index() / 4 * kPitch + lane_index() % 4 * W.bits() / 4;
    repeat<4>([&](int i) {
      const u32 pair = *reinterpret_cast<const Either<W.bits() == 8, u16, u8>*>(mine + i * W.bits());
      const Weights::Block block = block_of<W>(w, column, 32 * slab + (W.block_depth % 32 == 0 ? 0 : 8 * i));
      to[i] = to_halves(decoded<W>(pair, block), decoded<W>(pair >> W.bits(), block));
    });
  } else {
    load_matrices(to, corner + lane_index() % 8 * kPitch + lane_index() / 8 * 16);
  }
}

/// Adds the products of kSlabs slabs to the sums. Afterwards the slots are free again.
template <TilesForm F, WeightsForm W, int kSlabs, class T, int kColumns, class Left>
UNBENT_INLINE void multiply_slabs(TileSums<T, F.rows, kColumns>& sums, const Left& left, const Weights& w,
                                  int first_column, int first_slab) {
  using Sums = TileSums<T, F.rows, kColumns>;
  constexpr int kPitch = TilesForm::pitch_of(W);
  constexpr int kSlots = at_most(F.slots(), kSlabs + 1);
  static_assert(kSlots >= 2);
  const auto slot_of = [](int i) {
    return &shared_memory<u8>() + F.hidden_bytes() + i % kSlots * F.slot_bytes();
  };
  // Columns past the last repeat it.
  const auto column_of = [&](int i) {
    return W.columns % kColumns == 0 ? first_column + i : at_most(W.columns - 1, first_column + i);
  };
  const auto start = [&](int i) {
    if (i < kSlabs) {
      left.start(slot_of(i), first_slab + i);
      const u8* slab = static_cast<const u8*>(w.data) + (first_slab + i) * static_cast<i64>(W.slab_bytes());
      start_slab<kColumns, W.slab_bytes(), kPitch>(
          slot_of(i) + Left::kBytes, [&](u8* to, int column, int byte) {
            start_copy(to, slab + column_of(column) * W.column_bytes() + byte, 16);
          });
    }
    group_copies();
  };
  const auto multiply = [](T(&block)[4], const u32(&a)[4], u32 b0, u32 b1) {
    if constexpr (W.format == W.kBytes) {
      multiply_bytes<F.before.x == kSignedByte>(block, a, b0, b1);
    } else {
      multiply_matrices(block, a, b0, b1);
    }
  };

#pragma unroll 1
  for (int i = 0; i < kSlots - 1; ++i) start(i);
#pragma unroll 1
  for (int i = 0; i < kSlabs; ++i) {
    await_copies<kSlots - 2>();
    barrier();
    start(i + kSlots - 1);
    u32 right[Sums::kAcross][4];
    repeat<Sums::kAcross>([&](int across) {
      const int column = Sums::first_column(across);
      load_right<W>(right[across], slot_of(i) + Left::kBytes + column * kPitch, w,
                    column_of(column + lane_index() / 4), first_slab + i);
    });
    repeat<2 * Sums::kDown>([&](int turn) {
      const int step = turn / Sums::kDown;
      const int down = turn % Sums::kDown;
      u32 rows[4];
      left.load(rows, slot_of(i), first_slab + i, Sums::first_row(down), step);
      repeat<Sums::kAcross>([&](int across) {
        multiply(sums.at[down][across], rows, right[across][2 * step], right[across][2 * step + 1]);
      });
      if constexpr (W.has_zeros) multiply(sums.of_rows[down], rows, 0x01010101, 0x01010101);
    });
  }
  barrier();
}

/// Both products, with a few columns of the hidden layer at a time.
template <TilesForm F>
UNBENT_INLINE void multiply_twice(TileSums<float, F.rows, F.columns>& sums, const InputRows<F>& x,
                                  const Layer& a) {
  u8* rows = &shared_memory<u8>();
#pragma unroll 1
  for (int first = 0; first < F.hidden.weights.columns; first += F.kHiddenColumns) {
    TileSums<float, F.rows, F.kHiddenColumns> hidden;
    multiply_slabs<F, F.hidden.weights, F.hidden.weights.slabs()>(hidden, x, a.hidden.weights, first, 0);
    hidden.each([&](int row, int column, const float* pair, float) {
      store_pack(
          reinterpret_cast<u16*>(rows + row * F.hidden_pitch()) + column,
          finished<F.hidden.epilogue>(a.hidden.epilogue, Pack<2>{{pair[0], pair[1]}}, 0, first + column));
    });
    multiply_slabs<F, F.stage.weights, HiddenRows::kSlabs>(sums, HiddenRows{rows}, a.stage.weights, 0,
                                                           first / 32);
  }
}

/// From the sum of the products of the bytes as they are stored, to that of the bytes less their zero points.
template <TilesForm F>
UNBENT_INLINE float real_sum(const Layer& a, u32 sum, u32 of_row, int column) {
  column = at_most(F.stage.weights.columns - 1, column);
  const Weights::Column weights = a.stage.weights.columns[column];
  const u32 zero = *static_cast<const Either<F.before.x == kSignedByte, i8, u8>*>(a.zero);
  const auto centred = static_cast<i32>(sum - of_row * weights.zero - zero * weights.sum);
  return static_cast<float>(centred) * a.factors[column * a.factor_stride];
}

/// From the sums in shared memory, so that each row is written in one piece.
template <TilesForm F>
UNBENT_INLINE void finish_tile(const Layer& a, i64 first_row, int first_column) {
  constexpr int kColumns = F.stage.weights.columns;
  constexpr int kPack = F.after.pack;
  const auto result_at = [&](i64 row, int column) {
    const u8* sums = &shared_memory<u8>() + static_cast<int>(row - first_row) * F.sums_pitch() + 4 * column;
    column += first_column;
    return finished<F.stage.epilogue>(a.stage.epilogue, *reinterpret_cast<const Pack<kPack>*>(sums),
                                      row * kColumns + column, column);
  };
  if constexpr (F.after.kind != RowsForm::kCopy) {
#pragma unroll 1
    for (int row = thread_index() / F.after.lanes(); row < F.rows; row += kThreads / F.after.lanes()) {
      finish_row<F.after>(a.after, first_row + row, [&](i64 kept) {
        return [&, kept](int column) { return result_at(kept, column); };
      });
    }
  } else {
#pragma unroll 2
    for (int i = kPack * thread_index(); i < F.rows * F.columns; i += kPack * kThreads) {
      const i64 row = first_row + i / F.columns;
      const int column = i % F.columns;
      if (row < a.after.count && (kColumns % F.columns == 0 || first_column + column < kColumns))
        store_pack(static_cast<Stored<F.after.out>*>(a.after.out) + row * kColumns + first_column + column,
                   result_at(row, column));
    }
  }
}

template <TilesForm F>
UNBENT_INLINE void multiply_tiles(const Layer& a) {
  constexpr WeightsForm kWeights = F.stage.weights;
  constexpr bool kHasBytes = kWeights.format == kWeights.kBytes;
  constexpr int kAcross = (kWeights.columns + F.columns - 1) / F.columns;
  // Blocks that run together share their rows.
  const i64 first_row = static_cast<u32>(block_index()) / kAcross * static_cast<i64>(F.rows);
  const int first_column = static_cast<u32>(block_index()) % kAcross * F.columns;
  const InputRows<F> x{a.before, first_row,
                       static_cast<int>(fn_min<i64>(a.before.count - first_row, F.rows)) - 1};
  TileSums<Either<kHasBytes, i32, float>, F.rows, F.columns> sums;
  if constexpr (F.has_hidden()) {
    multiply_twice(sums, x, a);
  } else {
    multiply_slabs<F, kWeights, kWeights.slabs()>(sums, x, a.stage.weights, first_column, 0);
  }
  sums.each([&](int row, int column, const auto* pair, auto of_row) {
    Pack<2> reals;
    repeat<2>([&](int i) {
      if constexpr (kHasBytes) {
        reals.at[i] = real_sum<F>(a, pair[i], of_row, first_column + column + i);
      } else {
        reals.at[i] = pair[i];
      }
    });
    store_pack(reinterpret_cast<float*>(&shared_memory<u8>() + row * F.sums_pitch()) + column, reals);
  });
  barrier();
  finish_tile<F>(a, first_row, first_column);
}

}  // namespace unbent::cuda
