#pragma once

// Reductions, scans and softmax. The order of every sum depends on sizes and strides alone.

#include "kernels/cuda/functions.cuh"

namespace unbent::cuda {

/// A thread's share of one part of a line. A team past the last has an empty part, and still meets the
/// barriers.
class Team {
 public:
  UNBENT_INLINE explicit Team(const Lines& a) : size(static_cast<int>(a.team)), a_(a) {
    const int teams = kThreads / size;
    const int thread = thread_index();
    member = a.interleaved ? thread / teams : thread % size;
    gap_ = a.interleaved ? teams : 1;
    const i64 team = block_index() * teams + (a.interleaved ? thread % teams : thread / size);
    const bool exists = team < a.teams;
    leads = exists && member == 0;
    part = exists && a.parts > 1 ? team / a.across.space.count : 0;
    line_ = exists ? team - part * a.across.space.count : 0;
    begin = part * a.part_length;
    end = exists ? fn_min(begin + a.part_length, a.along.space.count) : 0;
    starts_ = locate(a.across, line_);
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

  /// Joins what `read` gives for each element of the part. Every member gets the result.
  template <class T, class Read, class Join>
  UNBENT_INLINE T fold(T none, Read read, Join join) const {
    return fold_range(begin, end, none, read, join);
  }

  /// What `sum_up` gives for the part, which in the first of two stages is also kept. In the second, the join
  /// of what was kept for the line's first `parts`.
  template <class T, class SumUp, class Join>
  UNBENT_INLINE T summary(T none, i64 parts, SumUp sum_up, Join join) const {
    static_assert(sizeof(T) <= Lines::kSummaryBytes);
    T* kept = static_cast<T*>(a_.summaries) + line_ * a_.parts;
    if (a_.stage == a_.kJoin) return fold_range(0, parts, none, [&](i64 i) { return kept[i]; }, join);
    const T value = sum_up();
    if (a_.stage == a_.kSumUp && leads) kept[part] = value;
    return value;
  }

  template <class T, class Read, class Join>
  UNBENT_INLINE T fold_range(i64 first, i64 last, T value, Read read, Join join) const {
    for (i64 i = first + member; i < last; i += size) value = join(value, read(i));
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
  i64 part;
  i64 begin;
  i64 end;

 private:
  const Lines& a_;
  int gap_;
  i64 line_;
  Offsets<3> starts_;
};

template <class T, Reduction kReduction>
UNBENT_INLINE Wide<T> total_of(const Team& team, i64 parts) {
  const Wide<T> none = neutral<T, kReduction>();
  const auto join = [](Wide<T> x, Wide<T> y) { return combine<kReduction>(x, y); };
  const auto read = [&](i64 i) { return widen(team.at<T>(i)); };
  return team.summary(none, parts, [&] { return team.fold(none, read, join); }, join);
}

template <class T, Reduction kReduction>
UNBENT_INLINE void reduce(const Lines& a) {
  const Team team(a);
  const Wide<T> total = total_of<T, kReduction>(team, a.parts);
  if (team.leads && a.stage != a.kSumUp)
    team.result<T>() =
        cast<T>(kReduction == kMean ? fn_div(total, static_cast<Wide<T>>(a.along.space.count)) : total);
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
  const Entry none{0, -1};
  const auto read = [&](i64 i) { return Entry{widen(team.at<T>(i)), i}; };
  const Entry best = team.summary(none, a.parts, [&] { return team.fold(none, read, better); }, better);
  if (!team.leads || a.stage == a.kSumUp) return;
  team.result<T>() = cast<T>(best.value);
  team.result<i64, 2>() = best.index;
}

/// Each member takes a piece of the part. The output may be the input.
template <class T, Reduction kReduction>
UNBENT_INLINE void prefix_scan(const Lines& a) {
  const auto join = [](Wide<T> x, Wide<T> y) { return combine<kReduction>(x, y); };
  const Team team(a);
  const Wide<T> before = a.stage != a.kWhole ? total_of<T, kReduction>(team, team.part) : 0;
  if (a.stage == a.kSumUp) return;
  const i64 piece = (a.part_length + team.size - 1) / team.size;
  const i64 begin = team.begin + team.member * piece;
  const i64 end = fn_min(begin + piece, team.end);
  Wide<T> running = neutral<T, kReduction>();
  if (team.size > 1) {
    for (i64 i = begin; i < end; ++i) running = join(running, widen(team.at<T>(i)));
    running = team.join_earlier(running, neutral<T, kReduction>(), join);
  }
  if (team.part > 0) running = join(before, running);
  for (i64 i = begin; i < end; ++i) {
    const Wide<T> next = join(running, widen(team.at<T>(i)));
    team.at<T, 1>(i) = cast<T>(a.variant ? running : next);
    running = next;
  }
}

/// The powers of some elements, less the largest, add up to 1 + rest. Added to that 1, small ones would be
/// lost to the logarithm.
struct Powers {
  float largest;
  float rest;
};

UNBENT_INLINE Powers powers_of(const Team& team) {
  const float largest = team.fold(
      -infinity(), [&](i64 i) { return team.at<float>(i); }, [](float x, float y) { return fn_max(x, y); });
  // How many are the largest, and the powers of the others.
  const Pack<2> sums = team.fold(
      Pack<2>{},
      [&](i64 i) {
        const float shifted = team.at<float>(i) - largest;
        return shifted == 0 ? Pack<2>{{1, 0}} : Pack<2>{{0, expf(shifted)}};
      },
      [](Pack<2> x, Pack<2> y) { return Pack<2>{{x.at[0] + y.at[0], x.at[1] + y.at[1]}}; });
  return {largest, sums.at[1] + (sums.at[0] - 1)};
}

UNBENT_INLINE Powers join_powers(Powers x, Powers y) {
  const Powers high = x.largest < y.largest ? y : x;
  const Powers low = x.largest < y.largest ? x : y;
  if (low.largest == -infinity()) return high;
  return {high.largest, high.rest + (1 + low.rest) * expf(low.largest - high.largest)};
}

UNBENT_INLINE void softmax(const Lines& a) {
  const Team team(a);
  const auto [largest, rest] = team.summary(
      Powers{-infinity(), 0}, a.parts, [&] { return powers_of(team); },
      [](Powers x, Powers y) { return join_powers(x, y); });
  if (a.stage == a.kSumUp) return;
  const float logarithm = log1pf(rest);
  for (i64 i = team.begin + team.member; i < team.end; i += team.size) {
    const float shifted = team.at<float>(i) - largest;
    team.at<float, 1>(i) = a.variant ? shifted - logarithm : expf(shifted) / (1 + rest);
  }
}

}  // namespace unbent::cuda
