#include "kernels/cpu/product/formats/packed_weights.h"

#include <algorithm>
#include <bit>

#include "base/memory.h"
#include "base/platform/huge_pages.h"

namespace unbent::kernels {

std::shared_ptr<std::byte> allocate_weights(size_t bytes, ThreadPool& pool) {
  constexpr size_t kSmallest = size_t{32} << 10;
  constexpr size_t kChunk = size_t{32} << 20;
  if (bytes < kSmallest) return allocate(bytes);
  if (bytes > kChunk / 2) {
    // Else the first band of rows would clear all the pages, in one task that cannot be cancelled.
    std::shared_ptr<std::byte> own = allocate(bytes);
    pool.for_each(bytes / kHugePage, [&](int64_t page) { own.get()[page * kHugePage] = {}; });
    return own;
  }

  thread_local std::weak_ptr<std::byte> open_chunk;
  thread_local size_t used = 0;
  thread_local size_t touched = 0;
  std::shared_ptr<std::byte> chunk = open_chunk.lock();
  if (!chunk || used + bytes > kChunk) {
    open_chunk = chunk = allocate(kChunk);
    used = touched = 0;
  }
  std::byte* block = chunk.get() + used;
  used += (bytes + kAlignment - 1) / kAlignment * kAlignment;
  // Clearing new huge pages takes longer than packing into them, so each thread clears its own.
  if (used > touched) {
    const size_t first = touched;
    const int64_t pages =
        round_up(ceil_div(used - first, kHugePage), first == 0 ? 1 : std::min(pool.size(), 4));
    touched = std::min(kChunk, first + pages * kHugePage);
    pool.for_each((touched - first) / kHugePage,
                  [&](int64_t page) { chunk.get()[first + page * kHugePage] = {}; });
  }
  return {chunk, block};
}

void for_each_panel(const PackedWeights& weights, int64_t width, ThreadPool& pool,
                    FunctionRef<void(int64_t, int64_t)> visit) {
  constexpr int64_t kWeightsPerTask = 16384;
  pool.for_ranges(ceil_div(weights.columns(), width), ceil_div(kWeightsPerTask, weights.depth() * width),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t first = begin * width; first < end * width; first += width)
                      visit(first, std::min(width, weights.columns() - first));
                  });
}

void with_float_rows(const LeftOperand& a, Interval rows, int64_t depth,
                     FunctionRef<void(Interval, Rows)> use) {
  if (a.lies_in_rows()) return use({0, rows.size()}, as_rows_of<const float>(a.bytes.from(rows.begin, 0)));
  constexpr int64_t kFloatsInCache = 6144;
  constexpr int64_t kLine = kAlignment / sizeof(float);
  const int64_t stride = round_up(depth, kLine);
  const int64_t most = std::bit_floor(static_cast<uint64_t>(kFloatsInCache / stride) | 1);
  const Scratch copy(most * stride * sizeof(float));
  for (int64_t first = 0; first < rows.size(); first += most) {
    const int64_t end = std::min(first + most, rows.size());
    a.write({rows.begin + first, rows.begin + end}, depth, {copy.as<std::byte>(), stride * kWordBytes});
    use({first, end}, {copy.as<float>(), stride});
  }
}

}  // namespace unbent::kernels
