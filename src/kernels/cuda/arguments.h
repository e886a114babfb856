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

/// For n under 2^31, n / size is n * factor >> shift.
struct Divisor {
  u32 factor;
  u32 shift;
};

/// Positions to visit. It has at least one axis, and the innermost comes first.
struct Space {
  static constexpr i64 kMostDivisible = 0x7fffffff;

  i64 count;
  i64 rank;
  i64 sizes[kMaxAxes];
  /// Unless the count is past kMostDivisible.
  Divisor divisors[kMaxAxes];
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

/// How a formula picks a row of a table.
struct Lookup {
  i64 rows;
  i64 row_stride;
  Fault* fault;
  const void* site;
};

template <int kCount, int kLookups>
struct ArraysAndLookups : Arrays<kCount> {
  Lookup lookups[kLookups];
};

/// From the first array to the second.
struct Copy {
  Arrays<2> walk;
  i64 element_size;
};

/// Several in one launch.
struct Copies {
  static constexpr int kMost = 4;

  Copy copies[kMost];
  /// The block after the last of each.
  i64 ends[kMost];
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

/// A long walk of a scatter is shared out by the low bits of its indices: a counting sort, which keeps the
/// order of those that are equal.
struct Buckets {
  /// A power of two. With 1, nothing is sorted.
  i64 count;
  /// That are sorted: each walk, or one if all have the same indices.
  i64 walks;
  /// A thread sorts each chunk of a walk.
  i64 chunks;
  i64 chunk_steps;
  /// [walks, count, chunks]: first how many steps go there, then where they start, and at last where they
  /// end.
  i64* places;
  i64* steps;
};

/// Pairs each element of some values with one of the data, which `depth` indices lead to.
struct Indexing {
  enum : u8 { kValues, kData, kIndices };

  Arrays<3> walk;
  /// For a scatter: more axes, which one thread walks in order.
  Arrays<3> serial;
  Buckets buckets;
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

/// A team of threads takes each line, or each part of a long one. Arrays are the input and up to two outputs.
struct Lines {
  /// Parts take two launches: one sums each up, and the next starts from those summaries.
  enum Stage : u8 { kWhole, kSumUp, kJoin };
  static constexpr int kSummaryBytes = 16;
  static constexpr int kSharedBytes = kSummaryBytes * kThreads;

  Arrays<3> across;
  Arrays<2> along;
  /// A power of two.
  i64 team;
  /// Whether adjacent threads are in different teams.
  i64 interleaved;
  /// An exclusive scan, the last of equal extremes, or the logarithm of a softmax.
  i64 variant;
  i64 stage;
  i64 teams;
  i64 parts;
  i64 part_length;
  /// [lines, parts]
  void* summaries;
};

/// out = normalised rows of x, times the scale, plus the bias and the residual.
struct Rows {
  const void* x;
  i64 x_stride;
  void* out;
  i64 out_stride;
  i64 count;
  i64 length;
  i64 segments;
  /// The row of x for each segment, or -1 for the fill.
  const i64* map;
  i64 x_rows;
  /// A byte if x holds bytes, and else a float32.
  const void* fill;
  const float* scale;
  i64 scale_stride;
  const float* bias;
  i64 bias_stride;
  const float* residual;
  float epsilon;
  i32 unused;
};

/// clamp(activation(sum * scale + bias) * gate + residual)
struct Epilogue {
  const float* scale;
  const float* bias;
  const float* gate;
  const float* residual;
  float bounds[2];
  float clamp[2];
  float slope;
  i32 unused;
};

/// The output may be the sums.
struct Finish {
  const void* sums;
  void* out;
  i64 count;
  Epilogue epilogue;
};

/// As WeightsForm describes them.
struct Weights {
  struct alignas(8) Block {
    float zero;
    float scale;
  };

  /// Of bytes.
  struct alignas(8) Column {
    i32 zero;
    /// The sum of its weights, each less the zero.
    i32 sum;
  };

  const void* data;
  /// For codes: [columns, blocks].
  const Block* blocks;
  const Column* columns;
};

/// To float32 [columns, depth].
struct Widening {
  Weights weights;
  float* out;
};

struct Stage {
  Weights weights;
  Epilogue epilogue;
};

/// Rows go from `before.x` to `after.out`.
struct Layer {
  Rows before;
  Stage hidden;
  Stage stage;
  Rows after;
  /// For bytes: the zero point of x, and what each column's sums are multiplied by.
  const void* zero;
  const float* factors;
  i64 factor_stride;
};

/// Dense matrices [rows, columns]. Arrays are the left and right operands.
struct Product {
  /// A thread takes a square of the result.
  static constexpr int kSide = 4;

  /// Over the squares.
  Arrays<2> walk;
  void* out;
  i64 rows;
  i64 columns;
  i64 depth;
  i64 side_strides[2];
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

/// Both images are dense, with channels last.
struct Convolution {
  const void* x;
  void* out;
  /// Of the threads: packs of channels, runs along the last axis, the other two axes, and images.
  Space space;
  WindowAxis axes[3];
  i64 groups;
  /// Channels in each group.
  i64 inputs;
  i64 outputs;
  const void* weights;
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
  // clang-format off
  enum : u8 {
    kOut, kQ, kK, kV, kScale, kFirstBias,
    kQueryCosines = kFirstBias + 4, kQuerySines, kKeyCosines, kKeySines, kNewK, kNewV, kOperands
  };
  // clang-format on
  static constexpr int kWidest = 128;
  /// In a block that attends for one query, each group of so many lanes takes its own keys.
  static constexpr int kLanes = 8;
  static constexpr int kGroups = kThreads / kLanes;
  /// That a block appends, in a launch that does nothing else.
  static constexpr int kAppendedRows = 32;

  struct Matrix {
    i64 row_stride;
    i64 column_stride;
  };

  /// What some of the keys give one query.
  struct alignas(16) Partial {
    float sums[kWidest];
    float largest;
    float total;
    float unused[2];
  };

  Arrays<kOperands> batch;
  Matrix matrices[kOperands];
  i64 queries;
  i64 keys;
  i64 new_keys;
  i64 width;
  i64 value_width;
  i64 causal_offset;
  /// Blocks that share the keys of one query. If there are several, each leaves a Partial.
  i64 parts;
  Partial* partials;
  float causal_fill;
  /// For the cosine form: one over the least norm.
  float largest_factor;
  float soft_cap;
  i32 unused;
};

}  // namespace unbent::cuda

#ifndef __CUDACC_RTC__
#pragma GCC diagnostic pop
#endif
