#pragma once

// The products that use no tensor cores.

#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/rows.cuh"

namespace unbent::cuda {

template <WeightsForm F>
UNBENT_INLINE Weights::Block block_of(const Weights& w, int column, int depth) {
  return w.blocks[static_cast<i64>(column) * F.blocks() + depth / F.block_depth];
}

/// The code in the low bits of a word.
template <WeightsForm F>
UNBENT_INLINE float decoded(u32 word, Weights::Block block) {
  // Quicker than a conversion: the code becomes the last bits of 2^23.
  const float code = bit_cast<float>((word & ((1U << F.bits()) - 1)) | 0x4b000000U) - 0x1p23F;
  return (code - block.zero) * block.scale;
}

/// Eight weights of a column, from a depth that is a multiple of that.
template <WeightsForm F>
UNBENT_INLINE Pack<8> load_weights(const Weights& w, int column, int depth) {
  const u8* first = static_cast<const u8*>(w.data) + column * F.column_bytes() + depth / 8 * F.bits();
  if constexpr (F.has_codes()) {
    const auto words = *reinterpret_cast<const Vector<u32, F.bits() / 4>*>(first);
    const Weights::Block block = block_of<F>(w, column, depth);
    Pack<8> pack;
    repeat<8>(
        [&](int i) { pack.at[i] = decoded<F>(words.at[i * F.bits() / 32] >> i * F.bits() % 32, block); });
    return pack;
  } else {
    return load_pack<8, true>(reinterpret_cast<const Either<F.format == F.kHalves, u16, float>*>(first));
  }
}

/// For cuBLASLt. The depth is a multiple of 8.
template <WeightsForm F>
UNBENT_INLINE void widen_codes(const Widening& a) {
  const u64 first = 8 * grid_thread();
  if (first / F.depth < F.columns)
    store_pack(a.out + first, load_weights<F>(a.weights, first / F.depth, first % F.depth));
}

/// Reading the weights is all the cost. A warp takes one column of F.rows rows.
template <FewRowsForm F>
UNBENT_INLINE void few_rows(const Layer& a) {
  constexpr WeightsForm kWeights = F.stage.weights;
  constexpr int kBlocks = (kWeights.columns + kWarps - 1) / kWarps;
  const i64 first = static_cast<u32>(block_index()) / kBlocks * static_cast<i64>(F.rows);
  const int column = static_cast<u32>(block_index()) % kBlocks * kWarps + thread_index() / kWarp;
  const auto row_of = [&](int i) { return fn_min(first + i, a.before.count - 1); };
  float* prepared = &shared_memory<float>();
  if constexpr (F.prepares()) {
    constexpr int kLanes = F.before.lanes();
    if (const int i = thread_index() / kLanes; thread_index() / kWarp * (kWarp / kLanes) < F.rows) {
      transform_row<F.before>(a.before, row_of(i), row_reader<F.before>(a.before, row_of(i)),
                              [&](int at, const Pack<F.before.pack>& pack) {
                                if (i < F.rows) store_pack(prepared + i * F.pitch() + at, pack);
                              });
    }
    barrier();
  }
  if (column >= kWeights.columns) return;

  float sums[F.rows] = {};
#pragma unroll(F.rows > 2 ? 1 : 4)
  for (int k = 8 * lane_index(); k < kWeights.depth; k += 8 * kWarp) {
    constexpr bool kIsWhole = kWeights.depth % 8 == 0 && (F.prepares() || F.before.pack == 8);
    const Pack<8> weights = load_weights<kWeights>(a.stage.weights, column, k);
    repeat<F.rows>([&](int i) {
      const auto add = [&](const auto* x) {
        sums[i] = add_dot(sums[i], weights, load_pack<8, kIsWhole>(x + k, kWeights.depth - k));
      };
      F.prepares() ? add(prepared + i * F.pitch()) : add(source_of<F.before>(a.before, row_of(i), 0));
    });
  }
  // Each of the first lanes finishes a row.
  Pack<1> mine{};
  repeat<F.rows>([&](int i) {
    const float sum = sum_over_lanes(sums[i]);
    if (i == lane_index()) mine.at[0] = sum;
  });
  if (lane_index() >= F.rows || first + lane_index() >= a.before.count) return;
  const i64 position = (first + lane_index()) * kWeights.columns + column;
  store_pack(static_cast<Stored<F.out>*>(a.after.out) + position,
             finished<F.stage.epilogue>(a.stage.epilogue, mine, position, column));
}

/// Of two run-time operands: for small matrices, and for any dtype.
template <class T>
UNBENT_INLINE void product(const Product& a) {
  constexpr int kSide = Product::kSide;
  // Narrow integers wrap alike in 32 bits.
  using Sum = Either<Integer<Wide<T>> && sizeof(T) < 8, u32, Either<Integer<Wide<T>>, u64, Wide<T>>>;
  if (grid_thread() >= a.walk.space.count) return;
  // A thread's columns lie apart, so that adjacent threads have adjacent ones.
  const i64 across = (a.columns + kSide - 1) / kSide;
  const i64 down = (a.rows + kSide - 1) / kSide;
  const i64 first[] = {grid_thread() / across % down, grid_thread() % across};
  const Offsets<2> starts = locate(a.walk, grid_thread());
  i64 offsets[2][kSide];
  repeat<kSide>([&](int i) {
    offsets[0][i] = starts.of[0] + fn_min(first[0] + i * down, a.rows - 1) * a.side_strides[0];
    offsets[1][i] = starts.of[1] + fn_min(first[1] + i * across, a.columns - 1) * a.side_strides[1];
  });
  Sum sums[kSide * kSide] = {};
#pragma unroll 1
  for (i64 k = 0; k < a.depth; ++k) {
    Sum factors[2][kSide];
    repeat<2 * kSide>([&](int i) {
      const int side = i / kSide;
      factors[side][i % kSide] =
          widen(element<T>(a.walk.arrays[side], offsets[side][i % kSide] + k * a.depth_strides[side]));
    });
    repeat<kSide * kSide>([&](int i) { sums[i] += factors[0][i / kSide] * factors[1][i % kSide]; });
  }
  T* out = static_cast<T*>(a.out) + grid_thread() / (across * down) * a.rows * a.columns;
  repeat<kSide * kSide>([&](int i) {
    const i64 row = first[0] + i / kSide * down;
    const i64 column = first[1] + i % kSide * across;
    if (row < a.rows && column < a.columns) out[row * a.columns + column] = cast<T>(sums[i]);
  });
}

}  // namespace unbent::cuda
