// Stands in for every kernel's header when the emulator only counts. Each function here has the name of a
// kernel, is called once for a launch, and adds up the bytes of its operands: each element that is read or
// written counts once, however many threads use it.

#include "kernels/cuda/functions.cuh"

// After the include, which may be what brings this file in.
#ifndef TRAFFIC_CUH
#define TRAFFIC_CUH

namespace unbent::cuda {

inline void moves(i64 bytes) { machine->bytes_moved += bytes; }

/// Without those that repeat.
inline i64 elements_of(const Space& space, const Array& array) {
  i64 count = space.count > 0 && array.data != nullptr ? 1 : 0;
  for (int axis = 0; axis < space.rank; ++axis) count *= array.strides[axis] != 0 ? space.sizes[axis] : 1;
  return count;
}

template <int kCount>
i64 elements_of(const Arrays<kCount>& walk, int array) {
  return elements_of(walk.space, walk.arrays[array]);
}

// A generated formula names the type of each of its inputs.
inline const Space* mapped;

template <class T>
T count_element(const Array& array, i64 /*offset*/) {
  moves(elements_of(*mapped, array) * sizeof(T));
  return {};
}

template <class T, int kCount, class Formula>
void count_map(const Arrays<kCount>& walk, Formula formula) {
  mapped = &walk.space;
  moves(walk.space.count * sizeof(T));
  formula(Offsets<kCount>{});
}

template <class T>
T count_look_up(const Array& /*table*/, i64 /*offset*/, i64 /*index*/, const Lookup& /*lookup*/) {
  moves(mapped->count * sizeof(T));
  return {};
}

inline void copy(const Copy& a) { moves((elements_of(a.walk, 0) + a.walk.space.count) * a.element_size); }

inline void copy_several(const Copies& a) {
  for (const Copy& each : a.copies) copy(each);
}

inline void convert(const Convert& a) { moves(6 * a.walk.space.count); }
inline void iota(const Iota& a) { moves(8 * a.count); }
inline void literal(const Literal& a) { moves(a.count * a.element_size); }

inline void gather(const Indexing& a) {
  const i64 indices = elements_of(a.walk, a.kIndices) * a.serial.space.count * a.depth;
  moves(2 * a.walk.space.count * a.serial.space.count * a.element_size + 8 * indices);
}

template <class T, Reduction>
void scatter(const Indexing& a) {
  gather(a);
}

inline void scatter_in_rounds(const Indexing& a) { gather(a); }
inline void sort_steps(const Indexing& a) {
  moves(8 * a.buckets.walks * a.serial.space.count * (a.depth + a.round));
}
inline void masking(const Masking& a) { moves(a.walk.space.count + 2 * a.total * a.element_size); }

template <class T, Reduction>
void reduce(const Lines& a) {
  moves(a.across.space.count * (a.stage == a.kJoin ? a.parts : a.along.space.count + 1) * sizeof(T));
}

template <class T, Reduction kReduction>
void arg_reduce(const Lines& a) {
  reduce<T, kReduction>(a);
}

template <class T, Reduction>
void prefix_scan(const Lines& a) {
  moves((a.stage == a.kSumUp ? 1 : 2) * a.across.space.count * a.along.space.count * sizeof(T));
}

inline void softmax(const Lines& a) { prefix_scan<float, kSum>(a); }

template <class T>
void product(const Product& a) {
  if (a.walk.space.count == 0) return;
  const i64 matrices =
      a.walk.space.count / ((a.rows + a.kSide - 1) / a.kSide * ((a.columns + a.kSide - 1) / a.kSide));
  moves(((elements_of(a.walk, 0) * a.rows + elements_of(a.walk, 1) * a.columns) * a.depth +
         matrices * a.rows * a.columns) *
        sizeof(T));
}

inline void pool(const Pooling& a) {
  i64 inputs = a.sliding.count;
  for (const WindowAxis& axis : a.sliding.axes) inputs = inputs / axis.output * axis.input;
  moves(4 * (inputs + a.sliding.count));
}

inline void resample(const Resampling& a) {
  moves(4 * (elements_of(a.walk, 0) * a.size + a.walk.space.count));
}

template <RowsForm F>
void read_rows(const Rows& a) {
  // A map may name a row several times.
  const i64 segments = F.map != F.kUnmapped ? fn_min(a.count * a.segments, a.x_rows) : a.count;
  moves(segments * (a.length / a.segments) * bytes_in(F.x) +
        (F.map != F.kUnmapped ? 8 * a.count * a.segments : 0));
}

template <RowsForm F>
void rows(const Rows& a) {
  read_rows<F>(a);
  moves(a.count * a.length * (bytes_in(F.out) + 4 * F.has_residual));
}

/// `x` has been counted.
inline void read_operands(const Epilogue& e, i64 count, const void* x = nullptr) {
  moves(4 * count * ((e.gate != nullptr && e.gate != x) + (e.residual != nullptr && e.residual != x)));
}

template <FinishForm F>
void finish(const Finish& a) {
  moves(a.count * (bytes_in(F.sums) + bytes_in(F.out)));
  read_operands(a.epilogue, a.count);
}

template <WeightsForm F>
void read_weights() {
  moves(F.columns * (F.column_bytes() + (F.has_codes() ? sizeof(Weights::Block) * F.blocks() : 0)));
}

template <WeightsForm F>
void widen_codes(const Widening& /*a*/) {
  read_weights<F>();
  moves(4L * F.columns * F.depth);
}

template <RowsForm kBefore, StageForm kStage, i32 kOut>
void run_layer(const Layer& a) {
  const i64 results = a.before.count * kStage.weights.columns;
  read_rows<kBefore>(a.before);
  read_weights<kStage.weights>();
  read_operands(a.stage.epilogue, results, a.before.x);
  read_operands({.residual = a.after.residual}, results, a.before.x);
  moves(results * bytes_in(kOut));
}

template <FewRowsForm F>
void few_rows(const Layer& a) {
  run_layer<F.before, F.stage, F.out>(a);
}

template <TilesForm F>
void multiply_tiles(const Layer& a) {
  read_weights<F.hidden.weights>();
  run_layer<F.before, F.stage, F.after.out>(a);
}

template <ConvolutionForm F>
void convolve(const Convolution& a) {
  i64 inputs = a.space.sizes[4] * a.groups * a.inputs;
  i64 outputs = a.space.sizes[4] * a.groups * a.outputs;
  i64 weights = a.groups * a.inputs * a.outputs;
  for (const WindowAxis& axis : a.axes) inputs *= axis.input, outputs *= axis.output, weights *= axis.size;
  moves(inputs * bytes_in(F.x) + outputs * bytes_in(F.out) + weights * bytes_in(F.weights));
  read_operands(a.epilogue, outputs);
}

template <AttentionForm F>
void move_matrix(const Attention& a, int operand, i64 rows, i64 columns) {
  const Attention::Matrix& matrix = a.matrices[operand];
  moves(elements_of(a.batch, operand) * (matrix.row_stride != 0 ? rows : 1) *
        (matrix.column_stride != 0 ? columns : 1) * (F.halves >> operand & 1 ? 2 : 4));
}

template <AttentionForm F>
void append_to_cache(const Attention& a) {
  for (int i = 0; i < 2; ++i) {
    move_matrix<F>(a, i == 0 ? a.kK : a.kNewK, a.new_keys, a.width);
    move_matrix<F>(a, i == 0 ? a.kV : a.kNewV, a.new_keys, a.value_width);
    move_matrix<F>(a, a.kKeyCosines + i, a.new_keys, F.key_pairs);
  }
}

template <AttentionForm F>
void attend_tiles(const Attention& a) {
  move_matrix<F>(a, a.kOut, a.queries, a.value_width);
  move_matrix<F>(a, a.kQ, a.queries, a.width);
  move_matrix<F>(a, a.kK, a.keys, a.width);
  move_matrix<F>(a, a.kV, a.keys, a.value_width);
  for (int i = 0; i < F.biases; ++i) move_matrix<F>(a, a.kFirstBias + i, a.queries, a.keys);
  for (int i = 0; i < 2; ++i) move_matrix<F>(a, a.kQueryCosines + i, a.queries, F.query_pairs);
}

template <AttentionForm F>
void attend_one_query(const Attention& a) {
  attend_tiles<F>(a);
  if (F.appends) append_to_cache<F>(a);
}

template <AttentionForm F>
void join_parts(const Attention& a) {
  moves(2 * a.batch.space.count * a.queries * a.parts * sizeof(Attention::Partial));
}

}  // namespace unbent::cuda

// functions.cuh has these names already.
#define element count_element
#define look_up count_look_up
#define map count_map

#endif
