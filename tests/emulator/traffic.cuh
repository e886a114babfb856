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

#define element count_element
#define map count_map

inline void copy(const Copy& a) { moves((elements_of(a.walk, 0) + a.walk.space.count) * a.element_size); }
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
inline void masking(const Masking& a) { moves(a.walk.space.count + 2 * a.total * a.element_size); }

template <class T, Reduction>
void reduce(const Lines& a) {
  moves(a.across.space.count * (a.along.space.count + 1) * sizeof(T));
}

template <class T, Reduction kReduction>
void arg_reduce(const Lines& a) {
  reduce<T, kReduction>(a);
}

template <class T, Reduction>
void prefix_scan(const Lines& a) {
  moves(2 * a.across.space.count * a.along.space.count * sizeof(T));
}

inline void softmax(const Lines& a) { prefix_scan<float, kSum>(a); }

template <class T>
void product(const Product& a) {
  moves(((elements_of(a.walk, 0) + elements_of(a.walk, 1)) * a.depth + a.walk.space.count) * sizeof(T));
}

inline i64 size_of(const Floats& floats) { return floats.is_half ? 2 : 4; }

inline void slide(const Sliding& s, i64 input_channels) {
  i64 pixels = s.count / s.channels;
  for (const WindowAxis& axis : s.axes) pixels = pixels / axis.output * axis.input;
  moves(pixels * input_channels * size_of(s.x) + s.count * size_of(s.out));
}

inline void pool(const Pooling& a) { slide(a.sliding, a.sliding.channels); }

inline void resample(const Resampling& a) {
  moves(4 * (elements_of(a.walk, 0) * a.size + a.walk.space.count));
}

// OLD
inline void epilogue(const Epilogue& e, i64 count) {
  moves(4 * count * ((e.gate != nullptr) + (e.residual != nullptr)));
}

inline void rows(const Rows& a) {
  moves(a.count * a.segments * a.width * (size_of(a.x) + size_of(a.out) + (a.residual != nullptr ? 4 : 0)));
}

inline void finish(const Finish& a) {
  moves(a.count * (size_of(a.sums) + size_of(a.out)));
  epilogue(a.epilogue, a.count);
}

inline void few_rows(const FewRows& a) {
  moves(a.depth * (a.rows * size_of(a.x) + a.columns * size_of(a.weights)) +
        a.rows * a.columns * size_of(a.out));
  epilogue(a.epilogue, a.rows * a.columns);
}

inline void convolve(const Convolution& a) {
  slide(a.sliding, a.groups * a.inputs);
  epilogue(a.epilogue, a.sliding.count);
}

template <int>
void attend_one_query(const Attention& a) {
  const i64 sizes[][2] = {
      {a.queries, a.value_width}, {a.queries, a.width}, {a.keys, a.width}, {a.keys, a.value_width}};
  for (int i = 0; i < a.kFirstBias + a.biases; ++i) {
    const Attention::Matrix& matrix = a.matrices[i];
    const i64 rows = matrix.row_stride == 0 ? 1 : i < a.kScale ? sizes[i][0] : a.queries;
    const i64 columns = matrix.column_stride == 0 ? 1 : i < a.kScale ? sizes[i][1] : a.keys;
    moves(elements_of(a.batch, i) * rows * columns * (matrix.is_half ? 2 : 4));
  }
}

template <class, int kWidth>
void attend_tiles(const Attention& a) {
  attend_one_query<kWidth>(a);
}

}  // namespace unbent::cuda

#endif
