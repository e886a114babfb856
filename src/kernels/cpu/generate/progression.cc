#include "kernels/cpu/generate/progression.h"

#include <cstring>

namespace unbent::kernels {
namespace {

template <class T>
void fill(const void* start_at, const void* step_at, const Strided& out, ThreadPool& pool) {
  T start;
  T step;
  std::memcpy(&start, start_at, sizeof start);
  std::memcpy(&step, step_at, sizeof step);
  pool.for_ranges(out.count(), 1 << 15, [=, to = out.as<T>()](int64_t begin, int64_t end) {
    const T first = start;
    const T each = step;
    int64_t i = begin;
    if constexpr (std::is_integral_v<T>) {
      // Sums, in chunks of a fixed length, are what a compiler can vectorise.
      constexpr int64_t kChunk = 16;
      T offsets[kChunk];
      for (int64_t j = 0; j < kChunk; ++j) offsets[j] = j * each;
      for (; i + kChunk <= end; i += kChunk) {
        for (int64_t j = 0; j < kChunk; ++j) to[i + j] = i * each + first + offsets[j];
      }
    }
    for (; i < end; ++i) to[i] = static_cast<T>(i) * each + first;
  });
}

}  // namespace

void fill_progression(const void* start, const void* step, const Strided& out, ThreadPool& pool) {
  if (out.dtype == DType::F32) return fill<float>(start, step, out, pool);
  if (out.dtype == DType::F64) return fill<double>(start, step, out, pool);
  // Unsigned, so that it may wrap on the way.
  fill<uint64_t>(start, step, out, pool);
}

}  // namespace unbent::kernels
