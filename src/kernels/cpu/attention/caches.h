#pragma once

#include "kernels/cpu/attention/attention.h"

namespace unbent::kernels {

/// The keys or the values of an attention. Strides are as in Matrices.
struct CachedRows {
  void* data = nullptr;
  const int64_t* strides = nullptr;
  /// Where the carried rows still are.
  const void* past = nullptr;
  const int64_t* past_strides = nullptr;
};

/// Keys and values as a decoder keeps them.
struct Caches {
  /// float32, float16 or bfloat16.
  DType dtype = DType::F32;
  CachedRows k, v;
  /// So many first rows are read from the past, and copied on the way. Nothing else is written.
  int64_t carried = 0;
  /// Whether so much else is read before the next step that the copy should go around the caches.
  bool streams = false;
};

/// What `carried` may be, if the first `settled` rows are those of the past.
int64_t carriable_rows(const Attention& attention, const Caches& caches, int64_t settled);

/// As the other `attend`, with the caches in the place of `k` and `v`.
void attend(const Attention& attention, const Caches& caches, ThreadPool& pool);

}  // namespace unbent::kernels
