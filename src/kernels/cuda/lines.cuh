#pragma once

// Reductions, scans and softmax. The order of every sum depends on sizes and strides alone.

#include "kernels/cuda/functions.cuh"

namespace unbent::cuda {

/// A thread's part in one line. A team past the last line has an empty one, and still meets the barriers.
class Team {
 public:
  UNBENT_INLINE explicit Team(const Lines& a) : size(static_cast<int>(a.team)), a_(a) {
    const int teams = kThreads / size;
    const int thread = thread_index();
    member = a.interleaved ? thread / teams : thread % size;
    gap_ = a.interleaved ? teams : 1;
    const i64 line = block_index() * teams + (a.interleaved ? thread % teams : thread / size);
    const bool exists = line < a.across.space.count;
    leads = exists && member == 0;
    length = exists ? a.along.space.count : 0;
    starts_ = locate(a.across, exists ? line : 0);
  }

  /// Element `i` of the line in the input (0) or in an output of the same shape (1).
  template <class T, int kArray = 0>
  UNBENT_INLINE T& at(i64 i) const {
    return element<T>(a_.across.arrays[kArray], starts_.of[kArray] + locate(a_.along, i).of[kArray]);
  }

  /// The line's place in a reduced output.
  template <class T, int kArray = 1>
  UNBENT_INLINE T& result() const {
    return element<T>(a_.across.arrays[kArray], starts_.of[kArray]);
  }

  /// Joins what `read` gives for each element of the line. Every member gets the result.
  template <class T, class Read, class Join>
  UNBENT_INLINE T fold(T value, Read read, Join join) const {
    for (i64 i = member; i < length; i += size) value = join(value, read(i));
    if (size == 1) return value;
    T* mine = &shared_memory<T>() + thread_index();
    *mine = value;
    barrier();
    for (int half = size / 2; half > 0; half /= 2) {
      if (member < half) *mine = join(*mine, mine[half * gap_]);
      barrier();
    }
    value = mine[-member * gap_];
    barrier();
    return value;
  }

  /// Joins the values of the members before this one.
  template <class T, class Join>
  UNBENT_INLINE T join_earlier(T value, T none, Join join) const {
    T* mine = &shared_memory<T>() + thread_index();
    *mine = value;
    barrier();
    for (int reach = 1; reach < size; reach *= 2) {
      if (member >= reach) value = join(mine[-reach * gap_], value);
      barrier();
      *mine = value;
      barrier();
    }
    return member > 0 ? mine[-gap_] : none;
  }

  int size;
  int member;
  bool leads;
  i64 length;

 private:
  const Lines& a_;
  int gap_;
  Offsets<3> starts_;
};

template <class T, Reduction kReduction>
UNBENT_INLINE void reduce(const Lines& a) {
  const Team team(a);
  const Wide<T> total = team.fold(
      neutral<T, kReduction>(), [&](i64 i) { return widen(team.at<T>(i)); },
      [](Wide<T> x, Wide<T> y) { return combine<kReduction>(x, y); });
  if (team.leads)
    team.result<T>() =
        cast<T>(kReduction == kMean ? fn_div(total, static_cast<Wide<T>>(team.length)) : total);
}

template <class T>
struct Candidate {
  T value;
  /// Negative for none.
  i64 index;
};

template <class T, Reduction kReduction>
UNBENT_INLINE void arg_reduce(const Lines& a) {
  using Entry = Candidate<Wide<T>>;
  const auto beats = [](Wide<T> x, Wide<T> y) {
    return y == y && (x != x || (kReduction == kMax ? x > y : x < y));
  };
  const auto better = [&](Entry x, Entry y) {
    if (x.index < 0 || y.index < 0) return x.index < 0 ? y : x;
    if (beats(x.value, y.value)) return x;
    return beats(y.value, x.value) || (y.index > x.index) == (a.variant != 0) ? y : x;
  };
  const Team team(a);
  const Entry best = team.fold(Entry{0, -1}, [&](i64 i) { return Entry{widen(team.at<T>(i)), i}; }, better);
  if (!team.leads) return;
  team.result<T>() = cast<T>(best.value);
  team.result<i64, 2>() = best.index;
}

/// Each member takes a piece of the line. The output may be the input.
template <class T, Reduction kReduction>
UNBENT_INLINE void prefix_scan(const Lines& a) {
  const auto join = [](Wide<T> x, Wide<T> y) { return combine<kReduction>(x, y); };
  const Team team(a);
  const i64 piece = (team.length + team.size - 1) / team.size;
  const i64 begin = team.member * piece;
  const i64 end = fn_min(begin + piece, team.length);
  Wide<T> running = neutral<T, kReduction>();
  if (team.size > 1) {
    for (i64 i = begin; i < end; ++i) running = join(running, widen(team.at<T>(i)));
    running = team.join_earlier(running, neutral<T, kReduction>(), join);
  }
  for (i64 i = begin; i < end; ++i) {
    const Wide<T> next = join(running, widen(team.at<T>(i)));
    team.at<T, 1>(i) = cast<T>(a.variant ? running : next);
    running = next;
  }
}

UNBENT_INLINE void softmax(const Lines& a) {
  const Team team(a);
  const float largest = team.fold(
      -infinity(), [&](i64 i) { return team.at<float>(i); }, [](float x, float y) { return fn_max(x, y); });
  const float total = team.fold(
      0.0F, [&](i64 i) { return expf(team.at<float>(i) - largest); }, [](float x, float y) { return x + y; });
  const float logarithm = logf(total);
  for (i64 i = team.member; i < team.length; i += team.size) {
    const float shifted = team.at<float>(i) - largest;
    team.at<float, 1>(i) = a.variant ? shifted - logarithm : expf(shifted) / total;
  }
}

}  // namespace unbent::cuda
