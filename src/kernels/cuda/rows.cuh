#pragma once

// Norms, with a map of rows before or after them and a residual. Products do the same to their own rows.

#include "kernels/cuda/functions.cuh"

namespace unbent::cuda {

template <RowsForm F>
using Column = Either<F.length != 0, int, i64>;

/// The row of x that a segment comes from, or null for the fill.
template <RowsForm F>
UNBENT_INLINE const Stored<F.x>* source_of(const Rows& a, i64 row, i64 segment) {
  if constexpr (F.map != F.kUnmapped) {
    row = a.map[row * known_or<F.segments, i64>(a.segments) + segment];
    if (row < 0 || row >= a.x_rows) return nullptr;
  }
  return static_cast<const Stored<F.x>*>(a.x) + row * a.x_stride;
}

template <RowsForm F>
UNBENT_INLINE float fill_of(const Rows& a) {
  return *static_cast<const Either<bytes_in(F.x) == 1, u8, float>*>(a.fill);
}

/// A callable that gives the pack at a column of a row, as the map makes it.
template <RowsForm F>
UNBENT_INLINE auto row_reader(const Rows& a, i64 row) {
  const Column<F> width =
      known_or<F.length, Column<F>>(a.length) / known_or<F.segments, Column<F>>(a.segments);
  return [&a, row, width, first = source_of<F>(a, row, 0)](Column<F> column) {
    const Column<F> segment = F.segments == 1 ? 0 : column / width;
    const Stored<F.x>* source = F.segments == 1 ? first : source_of<F>(a, row, segment);
    if (F.map == F.kUnmapped || source != nullptr)
      return load_pack<F.pack, true>(source + (column - segment * width));
    Pack<F.pack> fill;
    repeat<F.pack>([&](int i) { fill.at[i] = fill_of<F>(a); });
    return fill;
  };
}

/// This lane's packs of a row. They stay in registers if they fit; if not, later passes find them in L1.
template <RowsForm F, class Read>
class RowShare {
 public:
  UNBENT_INLINE RowShare(const Rows& a, Read read)
      : length(known_or<F.length, Column<F>>(a.length)), read_(read) {
    if constexpr (kIsHeld) {
      repeat<kPacks>([&](int i) {
        if (has(i)) held_[i] = read(column_of(i));
      });
    }
  }

  /// Calls `visit(column, pack)`.
  template <class Visit>
  UNBENT_INLINE void each(Visit visit) const {
    if constexpr (kIsHeld) {
      repeat<kPacks>([&](int i) {
        if (has(i)) visit(column_of(i), held_[i]);
      });
    } else {
      for (Column<F> column = column_of(0); column < length; column += kStep) visit(column, read_(column));
    }
  }

  /// Over the whole row.
  template <class Term>
  UNBENT_INLINE float sum(Term term) const {
    float total = 0;
    each([&](Column<F>, const Pack<F.pack>& pack) {
      repeat<F.pack>([&](int i) { total += term(pack.at[i]); });
    });
    return sum_over_lanes<F.lanes()>(total);
  }

  const Column<F> length;

 private:
  static constexpr int kLanes = F.lanes();
  static constexpr int kStep = kLanes * F.pack;
  static constexpr int kPacks = (F.length + kStep - 1) / kStep;
  static constexpr bool kIsHeld = kPacks > 0 && kPacks <= 8;

  static UNBENT_INLINE int column_of(int i) { return i * kStep + thread_index() % kLanes * F.pack; }
  static UNBENT_INLINE bool has(int i) { return (i + 1) * kStep <= F.length || column_of(i) < F.length; }

  Read read_;
  Pack<F.pack> held_[kIsHeld ? kPacks : 1];
};

template <int kCount, bool kIsWhole>
UNBENT_INLINE Pack<kCount> load_columns(const float* data, i64 first, i64 stride) {
  return load_pack<kCount, kIsWhole>(data + (kIsWhole ? first : first * stride), kCount, stride);
}

/// F.lanes() lanes take a row from `read(column)` to `write(column, pack)`. The whole warp must take part.
template <RowsForm F, class Read, class Write>
UNBENT_INLINE void transform_row(const Rows& a, i64 row, Read read, Write write) {
  const RowShare<F, Read> share(a, read);
  float mean = 0;
  float factor = 1;
  if constexpr (F.kind != F.kCopy) {
    const auto length = static_cast<float>(share.length);
    if constexpr (F.kind == F.kLayer) mean = share.sum([](float x) { return x; }) / length;
    const float squares = share.sum([&](float x) { return (x - mean) * (x - mean); });
    factor = 1 / (F.kind == F.kL2 ? fn_max(sqrtf(squares), a.epsilon) : sqrtf(squares / length + a.epsilon));
  }
  const bool normalises = F.kind != F.kCopy && !(F.map == F.kMapsLast && a.map[row] < 0);
  share.each([&](Column<F> column, Pack<F.pack> pack) {
    if (normalises) {
      const auto scale = load_columns < F.pack, F.packs_scale != 0 > (a.scale, column, a.scale_stride);
      const auto bias = load_columns < F.pack, F.packs_bias != 0 > (a.bias, column, a.bias_stride);
      repeat<F.pack>(
          [&](int i) { pack.at[i] = fmaf((pack.at[i] - mean) * factor, scale.at[i], bias.at[i]); });
    }
    if constexpr (F.has_residual) {
      const Pack<F.pack> residual = load_pack<F.pack, true>(a.residual + row * share.length + column);
      repeat<F.pack>([&](int i) { pack.at[i] += residual.at[i]; });
    }
    write(column, pack);
  });
}

/// Into the output. Lanes whose row is past the last go through that one again, and write nothing.
template <RowsForm F, class Reader>
UNBENT_INLINE void finish_row(const Rows& a, i64 wanted, Reader reader_of) {
  const i64 row = fn_min(wanted, a.count - 1);
  Stored<F.out>* out = static_cast<Stored<F.out>*>(a.out) + row * a.out_stride;
  transform_row<F>(a, row, reader_of(row), [&](Column<F> column, const Pack<F.pack>& pack) {
    if (row == wanted) store_pack(out + column, pack);
  });
}

template <RowsForm F>
UNBENT_INLINE void rows(const Rows& a) {
  finish_row<F>(a, static_cast<u64>(grid_thread()) / F.lanes(),
                [&](i64 row) { return row_reader<F>(a, row); });
}

}  // namespace unbent::cuda
