#pragma once

// What the host passes to each kernel. NVRTC compiles this too, so it includes nothing.
//
// No struct has padding: equal launches must have equal bytes, for the host replays those it has seen.

#ifndef __CUDACC_RTC__
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"
#endif

namespace unbent::cuda {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long;

constexpr int kWarp = 32;
/// In a block of any kernel but tiled attention.
constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;
/// Elements for each thread of a kernel that walks a Space, so that several loads are in flight.
constexpr int kBatch = 4;
constexpr int kMaxAxes = 8;

/// Positions to visit. It has at least one axis, and the innermost comes first.
struct Space {
  i64 count;
  i64 rank;
  i64 sizes[kMaxAxes];
};

/// Strides count elements, along the axes of a Space.
struct Array {
  void* data;
  i64 strides[kMaxAxes];
};

template <int kCount>
struct Arrays {
  Space space;
  Array arrays[kCount];
};

/// Elements of float32 or float16.
struct Floats {
  void* data;
  i64 is_half;
};

/// The first index that was out of range, in memory that the host reads when it next waits.
struct Fault {
  /// Null if there was none.
  const void* site;
  i64 index;
  i64 size;
};

/// From the first array to the second.
struct Copy {
  Arrays<2> walk;
  i64 element_size;
};

struct Convert {
  Arrays<2> walk;
  i64 from_half;
  i64 to_half;
};

struct Iota {
  i64* out;
  i64 count;
};

struct Literal {
  void* out;
  i64 count;
  i64 element_size;
  i64 elements[64];
};

/// Pairs each element of some values with one of the data, which `depth` indices lead to.
struct Indexing {
  enum : u8 { kValues, kData, kIndices };

  Arrays<3> walk;
  /// For a scatter: more axes, which one thread walks in order.
  Arrays<3> serial;
  i64 depth;
  i64 index_stride;
  /// The size and the stride in the data of each indexed axis.
  i64 sizes[kMaxAxes];
  i64 strides[kMaxAxes];
  i64 element_size;
  /// For a gather: if set, what an index of -1 gives.
  const void* fill;
  /// For a scatter in rounds: for each element of the data, the last value that goes there.
  i64* claims;
  i64 round;
  Fault* fault;
  const void* site;
};

/// Each warp takes a chunk of a mask, in row-major order.
struct Masking {
  enum Task : u8 { kCount, kList, kSelect, kScatter };
  static constexpr i64 kChunk = 1024;

  /// The mask, and for kSelect and kScatter the data.
  Arrays<2> walk;
  i64 task;
  /// One more than the mask needs, so that a scan of the counts ends in their total.
  i64 chunks;
  /// kCount writes the true elements in each chunk. The others read those before it.
  i64* counts;
  /// Has a place for each of `total` true elements: for kList, `rank` rows of coordinates.
  void* packed;
  i64 total;
  i64 rank;
  i64 shape[kMaxAxes];
  /// For kScatter.
  void* out;
  i64 element_size;
};

/// A team of threads takes each line. Arrays are the input and up to two outputs.
struct Lines {
  static constexpr int kSharedBytes = 16 * kThreads;

  Arrays<3> across;
  Arrays<2> along;
  /// A power of two.
  i64 team;
  /// Whether adjacent threads are in different teams.
  i64 interleaved;
  /// An exclusive scan, the last of equal extremes, or the logarithm of a softmax.
  i64 variant;
};

/// out = normalised rows of x, times the scale, plus the bias and the residual. A warp takes each row.
struct Rows {
  enum Kind : u8 { kCopy, kLayer, kRms, kL2 };

  Floats x;
  i64 x_stride;
  i64 x_rows;
  Floats out;
  i64 count;
  /// A row is `segments` of x's, side by side.
  i64 width;
  i64 segments;
  /// If set, the row of x for each segment, or -1 for the fill.
  const i64* map;
  const float* fill;
  i64 kind;
  const float* scale;
  i64 scale_stride;
  const float* bias;
  i64 bias_stride;
  const float* residual;
  float epsilon;
  /// Whether the fill stands in the result, and not in what is normalised.
  i32 fills_result;
};

/// clamp(activation(sum + bias) * gate + residual). Any pointer may be null.
struct Epilogue {
  enum Activation : u8 { kNone, kClamp, kLeaky, kGelu, kGeluTanh, kSilu, kHardSwish, kSigmoid, kTanh };

  const float* bias;
  const float* gate;
  const float* residual;
  i32 activation;
  float bounds[2];
  float slope;
  float clamp[2];
};

struct Finish {
  Floats sums;
  Floats out;
  i64 count;
  i64 columns;
  Epilogue epilogue;
};

/// A warp takes one column of kRows rows.
struct FewRows {
  static constexpr int kRows = 4;

  Floats x;
  i64 x_stride;
  /// [columns, depth]
  Floats weights;
  i64 weight_stride;
  Floats out;
  i64 rows;
  i64 columns;
  i64 depth;
  Epilogue epilogue;
};

/// Walks the result. Arrays are the left and right operands, which step along the depth too.
struct Product {
  Arrays<2> walk;
  void* out;
  i64 depth;
  i64 depth_strides[2];
};

struct WindowAxis {
  i64 input = 1;
  i64 output = 1;
  i64 size = 1;
  i64 stride = 1;
  i64 dilation = 1;
  i64 before = 0;
  i64 after = 0;
};

/// Both images are dense, with channels last.
struct Sliding {
  Floats x;
  Floats out;
  i64 count;
  i64 channels;
  WindowAxis axes[3];
};

struct Convolution {
  Sliding sliding;
  i64 groups;
  /// Channels in each group.
  i64 inputs;
  i64 outputs;
  i64 transposed;
  Floats weights;
  i64 group_stride;
  i64 input_stride;
  i64 output_stride;
  i64 tap_stride;
  Epilogue epilogue;
};

struct Pooling {
  enum Kind : u8 { kMax, kAverage, kAverageWithPads };

  Sliding sliding;
  i64 kind;
};

/// Walks the result. Arrays are x, the indices and the weights, of which the last two are dense.
struct Resampling {
  Arrays<3> walk;
  float* out;
  i64 taps;
  i64 size;
  i64 stride;
  Fault* fault;
  const void* site;
};

struct Attention {
  enum : u8 { kOut, kQ, kK, kV, kScale, kFirstBias, kOperands = kFirstBias + 4 };
  static constexpr int kWidest = 128;
  static constexpr int kTileThreads = 128;
  static constexpr int kTileQueries = 64;

  struct Matrix {
    i64 row_stride;
    i64 column_stride;
    i64 is_half;
  };

  Arrays<kOperands> batch;
  Matrix matrices[kOperands];
  i64 queries;
  i64 keys;
  i64 width;
  i64 value_width;
  i64 causal_offset;
  float causal_fill;
  u16 is_causal;
  u16 biases;
  /// A bit for each bias whose values other than zero take the place of the scores.
  i32 replacing;
  float least_norm;
  /// 0 for none.
  float soft_cap;
  u16 is_cosine;
  u8 zeroes_empty_rows;
  u8 zeroes_nan_rows;
};

/// The shared memory of a block that attends for one query. Each group of lanes takes its own keys.
struct QueryRoom {
  static constexpr int kLanes = 8;
  static constexpr int kGroups = kThreads / kLanes;

  i64 starts[Attention::kOperands + 1];
  float largest[kGroups];
  float totals[kGroups];
  float sums[kGroups][Attention::kWidest];
};

/// That of a block that takes a tile of queries, as float32 or as the bits of float16.
template <class T, int kWidth>
struct TileRoom {
  static constexpr int kKeys = sizeof(T) == 2 ? 64 : 32;
  /// 16 spare bytes put the rows in different banks.
  static constexpr int kPitch = kWidth + 16 / sizeof(T);

  i64 starts[Attention::kOperands + 1];
  T q[Attention::kTileQueries][kPitch];
  T k[kKeys][kPitch];
  T v[kKeys][kPitch];
  /// On tensor cores the weights stay in registers.
  float weights[sizeof(T) == 2 ? 1 : Attention::kTileQueries][kKeys + 4];
};

}  // namespace unbent::cuda

#ifndef __CUDACC_RTC__
#pragma GCC diagnostic pop
#endif
