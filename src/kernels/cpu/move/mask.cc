#include "kernels/cpu/move/mask.h"

#include "base/cancellation.h"
#include "kernels/cpu/move/copy.h"

namespace unbent::kernels {
namespace {

int64_t count_flags(const uint8_t* flags, int64_t count) {
  int64_t total = 0;
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    uint64_t word = 0;
    std::memcpy(&word, flags + i, 8);
    // The product adds the eight bytes, each 0 or 1, into the top one.
    total += static_cast<int64_t>((word * 0x0101010101010101) >> 56);
  }
  for (; i < count; ++i) total += flags[i];
  return total;
}

/// A mask as dense flags, each of which stands for `width` consecutive elements.
class RowFlags {
 public:
  explicit RowFlags(const Strided& mask)
      : rank_(leading_rank(mask)),
        count_(mask.count() == 0 ? 0 : count_of(mask.shape.first(rank_))),
        width_(count_of(mask.shape.subspan(rank_))),
        flags_({mask.data, mask.dtype, mask.shape.first(rank_), mask.strides}, ThreadPool::serial()) {}

  const uint8_t* flags() const { return flags_.as<uint8_t>(); }
  int64_t count() const { return count_; }
  int64_t width() const { return width_; }

  /// Calls task(begin, end, true flags before begin) on ranges that cover the flags.
  void for_ranges(int64_t row_bytes, ThreadPool& pool,
                  FunctionRef<void(int64_t, int64_t, int64_t)> task) const {
    constexpr int64_t kMostRanges = 64;
    // Long work is cut finer, since cancellation waits for a range.
    const int64_t grains = ceil_div(count_, grain_for(row_bytes));
    const int64_t ranges = std::min({grains, kMostRanges, std::max(int64_t{4} * pool.size(), grains / 256)});
    const auto start = [&](int64_t range) { return count_ * range / ranges; };
    int64_t before[kMostRanges] = {};
    for (int64_t r = 1; r < ranges; ++r) {
      before[r] = before[r - 1] + count_flags(flags() + start(r - 1), start(r) - start(r - 1));
    }
    pool.for_each(ranges, [&](int64_t r) { task(start(r), start(r + 1), before[r]); });
  }

 private:
  static size_t leading_rank(const Strided& mask) {
    size_t rank = mask.shape.size();
    if (mask.count() == 0) return rank;
    while (rank > 0 && (mask.strides[rank - 1] == 0 || mask.shape[rank - 1] == 1)) --rank;
    return rank;
  }

  size_t rank_;
  int64_t count_;
  int64_t width_;
  Densified flags_;
};

/// Calls use(bytes), with a constant if they are those of one element, so that memcpy is one move.
template <class Use>
void with_row_bytes(int64_t bytes, Use use) {
  if (bytes > 8 || (bytes & (bytes - 1)) != 0) return use(bytes);
  with_element_size(bytes, [&]<class T>(T) { use(std::integral_constant<int64_t, sizeof(T)>()); });
}

}  // namespace

int64_t count_true(const Strided& mask) {
  const RowFlags rows(mask);
  return count_flags(rows.flags(), rows.count()) * rows.width();
}

void non_zero(const Strided& mask, int64_t count, int64_t* out) {
  if (mask.rank() == 0 || count == 0) return;
  const Densified dense(mask, ThreadPool::serial());
  const int last = mask.rank() - 1;
  const int64_t width = mask.shape[last];
  int64_t* columns = out + last * count;
  int64_t index[kMaxRank] = {};
  const uint8_t* flags = dense.as<uint8_t>();
  WorkMeter meter;
  for (int64_t found = 0; found < count; flags += width) {
    meter.add(width);
    const int64_t first = found;
    // Every position is written and only the true ones are kept: no branch depends on a flag.
    for_each_polled(0, width, [&](int64_t i) {
      if (found == count) return;
      columns[found] = i;
      found += flags[i];
    });
    for (int axis = 0; axis < last; ++axis)
      std::fill(out + axis * count + first, out + axis * count + found, index[axis]);
    for (int axis = last - 1; axis >= 0; --axis) {
      if (++index[axis] < mask.shape[axis]) break;
      index[axis] = 0;
    }
  }
}

void masked_select(const Strided& data, const Strided& mask, void* out, ThreadPool& pool) {
  const RowFlags rows(mask);
  const Densified dense(data, pool);
  const int64_t row_bytes = rows.width() * data.element_size();
  rows.for_ranges(row_bytes, pool, [&](int64_t begin, int64_t end, int64_t before) {
    const uint8_t* flags = rows.flags();
    while (end > begin && flags[end - 1] == 0) --end;
    with_row_bytes(row_bytes, [=, from = dense.as()](auto bytes) {
      std::byte* to = static_cast<std::byte*>(out) + before * bytes;
      for (int64_t row = begin; row < end; ++row) {
        // A short row is written in any case, and kept if its flag is true: a branch would be a guess.
        if (bytes > int64_t{kAlignment} && flags[row] == 0) continue;
        std::memcpy(to, from + row * bytes, bytes);
        to += flags[row] * bytes;
      }
    });
  });
}

void masked_scatter(const Strided& data, const Strided& mask, const void* source, void* out,
                    ThreadPool& pool) {
  const RowFlags rows(mask);
  const bool dense = is_dense(data.shape, data.strides);
  if (!dense) copy(data, {out, data.dtype, data.shape, DenseStrides(data.shape)}, pool);
  auto* to = static_cast<std::byte*>(out);
  const std::byte* kept = dense ? data.as() : to;
  const int64_t row_bytes = rows.width() * data.element_size();
  rows.for_ranges(row_bytes, pool, [&](int64_t begin, int64_t end, int64_t before) {
    with_row_bytes(row_bytes, [=, flags = rows.flags()](auto bytes) {
      const std::byte* next = static_cast<const std::byte*>(source) + before * bytes;
      for (int64_t row = begin; row < end; ++row) {
        const std::byte* from = flags[row] != 0 ? next : kept + row * bytes;
        next += flags[row] * bytes;
        if (from != to + row * bytes) std::memcpy(to + row * bytes, from, bytes);
      }
    });
  });
}

}  // namespace unbent::kernels
