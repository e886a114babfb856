#include <bit>
#include <utility>

#include "base/cancellation.h"
#include "base/memory.h"
#include "kernels/cpu/geometry.h"
#include "kernels/cpu/reduce/reduce.h"

namespace unbent::kernels {
namespace {

struct Candidate {
  /// Lower is better.
  int64_t key;
  int64_t index;

  bool operator<(const Candidate& other) const {
    return key != other.key ? key < other.key : index < other.index;
  }
};

/// An integer that is ordered as the value is, with NaN above all and the two zeros equal.
template <class T>
int64_t key_of(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    if (is_nan(value)) return INT64_MAX;
    const auto bits = std::bit_cast<int64_t>(static_cast<double>(value));
    return bits < 0 ? -(bits & INT64_MAX) : bits;
  } else {
    return value;
  }
}

/// Calls `use` with the order of candidates. If they are many, it polls as it compares.
template <class Use>
void with_order(int64_t count, Use use) {
  constexpr int64_t kLongSort = 1 << 16;
  if (count < kLongSort) return use(std::less<>());
  WorkMeter meter;
  use([&](const Candidate& a, const Candidate& b) {
    meter.add();
    return a < b;
  });
}

/// Moves the best `count` to the front, and gives the worst of them.
Candidate keep_best(Candidate* candidates, int64_t held, int64_t count) {
  with_order(held, [&](auto order) {
    std::nth_element(candidates, candidates + count - 1, candidates + held, order);
  });
  return candidates[count - 1];
}

/// Calls see(i) for the elements of `all`, but passes over runs in which none beats x[worst()].
template <class T, class Worst, class See>
void visit_contenders(const T* x, int64_t stride, Interval all, bool largest, Worst worst, See see) {
  constexpr int64_t kRun = 16;
  for_each_polled(0, ceil_div(all.size(), kRun), [&](int64_t run) {
    const int64_t first = all.begin + run * kRun;
    if (stride == 1 && first + kRun <= all.end) {
      const T least = x[worst()];
      int no_better = 0;
      if (largest) {
        for (int64_t i = 0; i < kRun; ++i) no_better += x[first + i] <= least;
      } else {
        for (int64_t i = 0; i < kRun; ++i) no_better += x[first + i] >= least;
      }
      if (no_better == kRun) return;
    }
    for (int64_t i = first; i < std::min(first + kRun, all.end); ++i) see(i);
  });
}

/// For a few, which it keeps in order.
template <class T>
void insert_best(const T* x, int64_t stride, int64_t length, bool largest, std::span<Candidate> best) {
  const int64_t flip = largest ? -1 : 0;
  const auto insert = [&](int64_t i, int64_t place) {
    const int64_t key = key_of(x[i * stride]) ^ flip;
    if (i >= std::ssize(best) && key >= best.back().key) return;
    for (; place > 0 && best[place - 1].key > key; --place) best[place] = best[place - 1];
    best[place] = {key, i};
  };
  for (int64_t i = 0; i < std::ssize(best); ++i) insert(i, i);
  visit_contenders(
      x, stride, {std::ssize(best), length}, largest, [&] { return best.back().index; },
      [&](int64_t i) { insert(i, std::ssize(best) - 1); });
}

/// Candidates that beat the last cut are gathered until there is no more room, then cut again.
template <class T>
void select_best(const T* x, int64_t stride, int64_t length, bool largest, int64_t count,
                 std::span<Candidate> candidates) {
  constexpr int64_t kFew = 24;
  if (count <= kFew) return insert_best(x, stride, length, largest, candidates.first(count));
  const int64_t flip = largest ? -1 : 0;
  int64_t held = std::ssize(candidates);
  for_each_polled(0, held, [&](int64_t i) { candidates[i] = {key_of(x[i * stride]) ^ flip, i}; });
  Candidate cut = keep_best(candidates.data(), held, count);
  held = count;
  const auto see = [&](int64_t i) {
    const int64_t key = key_of(x[i * stride]) ^ flip;
    if (key >= cut.key) return;
    if (held == std::ssize(candidates)) cut = keep_best(candidates.data(), std::exchange(held, count), count);
    candidates[held++] = {key, i};
  };
  visit_contenders(x, stride, {std::ssize(candidates), length}, largest, [&] { return cut.index; }, see);
  if (held > count) keep_best(candidates.data(), held, count);
  with_order(count, [&](auto order) { std::sort(candidates.data(), candidates.data() + count, order); });
}

}  // namespace

void top_k(bool largest, const Strided& in, const Strided& values, int64_t* indices, int axis,
           ThreadPool& pool) {
  if (values.count() == 0) return;
  const int64_t count = values.shape[axis];
  Panels panels;
  panels.prepare(in.shape, in.strides, values.strides, 1U << axis);
  panels.run(64, pool, [&](const Panel& panel, int64_t in_offset, int64_t out_offset) {
    const auto room = static_cast<size_t>(std::min(panel.length, 2 * count + 8));
    const Scratch scratch(room * sizeof(Candidate));
    const std::span<Candidate> candidates(scratch.as<Candidate>(), room);
    with_native_type(in.dtype, [&]<class T>(T) {
      for (int64_t fibre = 0; fibre < panel.width; ++fibre) {
        const T* x = in.as<T>() + in_offset + fibre * panel.in.across;
        select_best(x, panel.in.along, panel.length, largest, count, candidates);
        for_each_polled(0, count, [&](int64_t i) {
          const int64_t to = out_offset + fibre * panel.out.across + i * panel.out.along;
          indices[to] = candidates[i].index;
          values.as<T>()[to] = x[candidates[i].index * panel.in.along];
        });
      }
    });
  });
}

}  // namespace unbent::kernels
