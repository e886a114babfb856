// The heads that share keys and values are a team, and a task takes a team through a span of the keys. It
// reads each block of them from memory once, for all the team's queries. The spans of a row are then merged.

#include "kernels/cpu/attention/by_rows.h"

#include <bit>
#include <cmath>

#include "base/cancellation.h"
#include "base/idle_fetch.h"
#include "base/memory.h"
#include "kernels/cpu/attention/head.h"
#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention/by_rows.cc"
#include <hwy/foreach_target.h>
// Only after it.
#include <hwy/cache_control.h>

#include "kernels/cpu/attention/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kLineBytes = kAlignment;
constexpr int64_t kLineFloats = kLineBytes / sizeof(float);

/// Calls use(T{}) with the type of the elements.
template <class Use>
HWY_INLINE void with_element(DType dtype, Use use) {
  if (dtype == DType::F32) return use(float{});
  dtype == DType::F16 ? use(hwy::float16_t{}) : use(hwy::bfloat16_t{});
}

HWY_INLINE Floats load_wide(const float* from) { return load_floats(from); }

HWY_INLINE Floats load_wide(const hwy::bfloat16_t* from) {
  const auto bits = hn::LoadU(hn::Rebind<uint16_t, FloatTag>(), reinterpret_cast<const uint16_t*>(from));
  return hn::BitCast(FloatTag(), hn::ShiftLeft<16>(hn::PromoteTo(IntTag(), bits)));
}

HWY_INLINE Floats load_wide(const hwy::float16_t* from) {
#if HWY_TARGET == HWY_SCALAR
  // Highway's own loses infinities and NaNs here.
  const auto bits = std::bit_cast<uint16_t>(*from);
  const uint32_t magnitude = (bits & 0x7FFFU) << 13;
  const float value = magnitude >= 0x7C00U << 13 ? std::bit_cast<float>(magnitude | 0x7F800000U)
                                                 : std::bit_cast<float>(magnitude) * 0x1p112F;
  return splat(bits >> 15 != 0 ? -value : value);
#else
  return hn::PromoteTo(FloatTag(), hn::LoadU(hn::Rebind<hwy::float16_t, FloatTag>(), from));
#endif
}

void widen(DType dtype, const void* from, float* to, int64_t count) {
  with_element(dtype, [=]<class T>(T) HWY_ATTR {
    const auto* elements = static_cast<const T*>(from);
    int64_t i = 0;
    for (; i + kFloatLanes <= count; i += kFloatLanes) store_floats(load_wide(elements + i), to + i);
    if (i == count) return;
    T rest[kFloatLanes] = {};
    std::copy_n(elements + i, count - i, rest);
    store_first(load_wide(rest), to + i, count - i);
  });
}

/// Up to kBlockKeys keys or values, whose rows are whole vectors.
struct Block {
  /// Also asks memory for the like part of a later block, so that waiting for it overlaps the arithmetic.
  template <class T>
  HWY_INLINE Floats load(int64_t row, int64_t column) const {
    const T* at = reinterpret_cast<const T*>(rows.row(row)) + column;
    __builtin_prefetch(std::bit_cast<const void*>(std::bit_cast<uintptr_t>(at) + ahead));
    Floats vector = load_wide(at);
#if HWY_TARGET <= HWY_AVX2
    asm("" : "+v"(vector.raw));  // or it is loaded again for each use
#endif
    return vector;
  }

  DType dtype;
  RowsOf<const std::byte> rows;
  int64_t count;
  int64_t width;
  /// Bytes to the later block.
  uintptr_t ahead = 0;
};

/// How the work is divided. The number of threads has no part in it, and so none in the result.
struct Division {
  static constexpr int64_t kMostHeads = 16;

  Division(const Attention& attention, const Caches& caches)
      : sharing(sharing_heads(attention, caches)),
        teams_sharing(ceil_div(sharing, kMostHeads)),
        team_heads(ceil_div(sharing, teams_sharing)),
        teams(count_of(attention.batch) / sharing * teams_sharing),
        team_rows(team_heads * attention.queries),
        mixed_floats(round_up(attention.value_width, kLineFloats)),
        partial_floats(team_rows * mixed_floats + round_up(2 * team_rows, kLineFloats)) {
    constexpr int64_t kShortestSpan = 128;
    constexpr int64_t kLongestSpan = 512;
    constexpr int64_t kTasksWanted = 24;
    const int64_t parts = std::clamp(ceil_div(kTasksWanted, teams), ceil_div(attention.keys, kLongestSpan),
                                     ceil_div(attention.keys, kShortestSpan));
    span_keys = round_up(ceil_div(attention.keys, parts), kBlockKeys);
    spans = ceil_div(attention.keys, span_keys);
  }

  int64_t first_head(int64_t team) const {
    return team / teams_sharing * sharing + team % teams_sharing * team_heads;
  }
  int64_t heads_in(int64_t team) const {
    return std::min(team_heads, sharing - team % teams_sharing * team_heads);
  }

  int64_t sharing, teams_sharing, team_heads, teams, team_rows;
  int64_t mixed_floats, partial_floats;
  int64_t span_keys = 0;
  int64_t spans = 0;
};

/// What a task leaves for each row: the largest score, and the sums of the weights and of the weighted
/// values.
struct Partial {
  Partial(const Division& division, float* partials, int64_t index)
      : mixed{partials + index * division.partial_floats, division.mixed_floats},
        peaks(mixed.row(division.team_rows)),
        sums(peaks + division.team_rows) {}

  OutputRows mixed;
  float* peaks;
  float* sums;
};

/// Gives a team's keys or values a block at a time.
class BlockReader {
 public:
  BlockReader(const Attention& attention, const Caches& caches, const CachedRows& rows, int64_t width,
              int64_t head, bool copies)
      : dtype_(caches.dtype),
        carried_(caches.carried),
        width_(width),
        row_bytes_(width * static_cast<int64_t>(size_of(dtype_))),
        copies_(copies),
        rows_(matrix_of(attention, static_cast<std::byte*>(rows.data), rows.strides, head)) {
    if (carried_ == 0) return;
    past_ = matrix_of(attention, static_cast<const std::byte*>(rows.past), rows.past_strides, head);
    constexpr int64_t kLeastStreamed = 32 << 10;
    streams_ = caches.streams && carried_ * row_bytes_ >= kLeastStreamed &&
               (std::bit_cast<intptr_t>(rows_.data) | rows_.stride | row_bytes_) % kLineBytes == 0;
  }

  /// How far ahead to ask memory for rows: about 8 KB.
  int64_t rows_ahead() const { return kBlockKeys * (row_bytes_ <= 128 ? 4 : row_bytes_ <= 256 ? 2 : 1); }
  const std::byte* address_of(int64_t key) const { return stored(key).data; }
  void note_reading(int64_t first, int64_t count) const {
    if (stored(first).stride == row_bytes_) note_streaming(address_of(first), count * row_bytes_);
  }

  /// `later` is where a block that is soon needed starts, or null. `room` takes one that must be padded.
  HWY_INLINE Block read(int64_t first, int64_t count, const std::byte* later, float* room) const {
    const RowsOf<const std::byte> block = stored(first);
    if (copies_ && first < carried_) copy(block, rows_.from(first, 0));
    const int64_t padded = round_up(width_, kFloatLanes);
    if (padded == width_) {
      const uintptr_t ahead =
          later == nullptr ? 0 : std::bit_cast<uintptr_t>(later) - std::bit_cast<uintptr_t>(block.data);
      return {dtype_, block, count, width_, ahead};
    }
    for (int64_t row = 0; row < count; ++row) {
      store_floats(splat(0), room + (row + 1) * padded - kFloatLanes);
      widen(dtype_, block.row(row), room + row * padded, width_);
    }
    return {DType::F32, as_bytes(Rows{room, padded}), count, padded};
  }

 private:
  template <class Byte>
  RowsOf<Byte> matrix_of(const Attention& attention, Byte* data, const int64_t* strides, int64_t head) const {
    const auto size = static_cast<int64_t>(size_of(dtype_));
    for (size_t axis = attention.batch.size(); axis-- > 0; head /= attention.batch[axis])
      data += head % attention.batch[axis] * strides[axis] * size;
    return {data, strides[attention.batch.size()] * size};
  }

  HWY_INLINE RowsOf<const std::byte> stored(int64_t first) const {
    if (first < carried_) return {past_.row(first), past_.stride};
    return {rows_.row(first), rows_.stride};
  }

  void copy(RowsOf<const std::byte> from, RowsOf<std::byte> to) const {
    for (int64_t row = 0; row < kBlockKeys; ++row) {
      if (!streams_) {
        std::memcpy(to.row(row), from.row(row), row_bytes_);
        continue;
      }
      const auto* source = reinterpret_cast<const float*>(from.row(row));
      auto* target = reinterpret_cast<float*>(to.row(row));
      for (int64_t i = 0; i < row_bytes_ / int64_t{sizeof(float)}; i += kFloatLanes)
        hn::Stream(load_floats(source + i), FloatTag(), target + i);
    }
  }

  DType dtype_;
  int64_t carried_, width_, row_bytes_;
  bool copies_;
  bool streams_ = false;
  RowsOf<std::byte> rows_;
  RowsOf<const std::byte> past_;
};

constexpr int kTileRows = std::min<int>(4, kFloatLanes);

/// Calls use.operator()<kRows>(first) for tiles that cover the rows.
template <int kRows = kTileRows, class Use>
HWY_INLINE void for_tiles(int64_t first, int64_t end, Use use) {
  for (; first + kRows <= end; first += kRows) use.template operator()<kRows>(first);
  if constexpr (kRows > 1) for_tiles<kRows - 1>(first, end, use);
}

/// scores = queries keys'. It may write on to the end of a vector.
template <class T, int kRows>
HWY_NOINLINE void score_tile(Rows queries, const Block& given, OutputRows scores) {
  // The sums of a step fold into one vector.
  constexpr int kKeys = kFloatLanes / std::bit_ceil(unsigned{kRows});
  const Block keys = given;
  for (int64_t first = 0; first < keys.count; first += kKeys) {
    Floats sums[kFloatLanes];
    UNBENT_UNROLLED for (Floats& sum : sums) sum = splat(0);
    for (int64_t at = 0; at < keys.width; at += kFloatLanes) {
      Floats query[kRows];
      UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) query[r] = load_floats(queries.row(r) + at);
      UNBENT_UNROLLED for (int k = 0; k < kKeys; ++k) {
        const Floats key = keys.load<T>(std::min(first + k, keys.count - 1), at);
        UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) sums[r * kKeys + k] =
            hn::MulAdd(query[r], key, sums[r * kKeys + k]);
      }
    }
    float folded[kFloatLanes];
    store_floats(sums_of_lanes(sums), folded);
    UNBENT_UNROLLED for (int r = 0; r < kRows; ++r)
        std::memcpy(scores.row(r) + first, folded + r * kKeys, kKeys * sizeof(float));
  }
}

/// out += weights values, from column `at` on.
template <class T, int kRows, int kVectors>
HWY_INLINE void mix_columns(Rows weights, const Block& values, int64_t at, OutputRows out) {
  for (; at + kVectors * kFloatLanes <= values.width; at += kVectors * kFloatLanes) {
    // Each block is summed apart, since a long sum loses each new term's low bits.
    Floats sums[kRows * kVectors];
    UNBENT_UNROLLED for (Floats& sum : sums) sum = splat(0);
    for (int64_t key = 0; key < values.count; ++key) {
      UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) {
        const Floats value = values.load<T>(key, at + v * kFloatLanes);
        UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) sums[r * kVectors + v] =
            hn::MulAdd(splat(weights.row(r)[key]), value, sums[r * kVectors + v]);
      }
    }
    UNBENT_UNROLLED for (int i = 0; i < kRows * kVectors; ++i) {
      float* to = out.row(i / kVectors) + at + i % kVectors * kFloatLanes;
      store_floats(hn::Add(load_floats(to), sums[i]), to);
    }
  }
  if constexpr (kVectors > 1) mix_columns<T, kRows, kVectors / 2>(weights, values, at, out);
}

template <class T, int kRows>
HWY_NOINLINE void mix_tile(Rows weights, const Block& given, OutputRows out) {
  const Block values = given;
  mix_columns<T, kRows, (HWY_TARGET == HWY_AVX2 && kRows > 2 ? 2 : 4)>(weights, values, 0, out);
}

HWY_INLINE void scale(const float* from, float factor, float* to, int64_t count) {
  transform_floats(from, to, count, [=](Floats x) HWY_ATTR { return hn::Mul(x, splat(factor)); });
}

void bias_row(StridedMatrix bias, bool replaces, int64_t keys, float* scores) {
  int64_t key = 0;
  for (; bias.column_stride == 1 && !replaces && key + kFloatLanes <= keys; key += kFloatLanes) {
    store_floats(hn::Add(load_floats(scores + key), load_floats(bias.data + key)), scores + key);
  }
  for (; key < keys; ++key) {
    const float value = *bias.at(0, key);
    scores[key] = replaces && value != 0 ? value : scores[key] + value;
  }
}

/// Turns scores into weights, and gives their peak and the sum. If all are -inf, they become zeros.
std::pair<float, float> weigh_row(int64_t keys, float* scores) {
  store_floats(splat(-kInfinity), scores + keys);
  Floats peaks = splat(std::numeric_limits<float>::lowest());
  for (int64_t key = 0; key < keys; key += kFloatLanes) peaks = hn::Max(peaks, load_floats(scores + key));
  const Floats peak = hn::MaxOfLanes(FloatTag(), peaks);
  Floats sum = splat(0);
  for (int64_t key = 0; key < keys; key += kFloatLanes) {
    const Floats weights = weight_of(hn::Sub(load_floats(scores + key), peak));
    store_floats(weights, scores + key);
    sum = hn::Add(sum, weights);
  }
  return {hn::GetLane(peak), sum_of_lanes(sum)};
}

/// Writes a row of the output from the team's `partials`, one for each span.
void merge_row(const Attention& attention, const Division& division, float* partials, int64_t row,
               float* out) {
  const auto of = [&](int64_t span) { return Partial(division, partials, span); };
  float peak = of(0).peaks[row];
  for (int64_t span = 1; span < division.spans; ++span) peak = std::max(peak, of(span).peaks[row]);
  double sum = 0;
  for (int64_t span = 0; span < division.spans; ++span) {
    float& share = of(span).peaks[row];
    share = hn::GetLane(weight_of(splat(share - peak)));
    sum += share * of(span).sums[row];
  }
  // Weights of zero still meet the values, which may not be finite.
  const bool zero = (attention.zero_empty_rows && sum == 0) || (attention.zero_nan_rows && std::isnan(sum));
  const Floats factor = splat(zero ? 1 : static_cast<float>(1 / sum));
  for_vectors(attention.value_width, [&](int64_t i, auto part) HWY_ATTR {
    Floats mixed = splat(0);
    for (int64_t span = 0; span < division.spans; ++span)
      mixed =
          hn::MulAdd(splat(zero ? 0 : of(span).peaks[row]), load_floats(of(span).mixed.row(row) + i), mixed);
    part.store(hn::Mul(mixed, factor), out + i);
  });
}

void merge_head(const Attention& attention, const Division& division, float* partials, int64_t member,
                const Head& head) {
  for (int64_t query = 0; query < attention.queries; ++query)
    merge_row(attention, division, partials, member * attention.queries + query,
              head.out + query * head.out_stride);
}

class Team {
 public:
  static int64_t floats_needed(const Attention& attention, const Division& division) {
    const int64_t width = round_up(attention.width, kLineFloats);
    return division.team_rows * (width + division.span_keys + kLineFloats) +
           kBlockKeys * std::max(width, division.mixed_floats);
  }

  Team(const Attention& attention, const Caches& caches, const Division& division, int64_t team,
       float* memory)
      : attention_(attention),
        division_(division),
        head_count_(division.heads_in(team)),
        rows_(head_count_ * attention.queries),
        k_(attention, caches, caches.k, attention.width, division.first_head(team),
           team % division.teams_sharing == 0),
        v_(attention, caches, caches.v, attention.value_width, division.first_head(team),
           team % division.teams_sharing == 0),
        queries_{memory, round_up(attention.width, kLineFloats)},
        scores_{queries_.row(rows_), division.span_keys + kLineFloats},
        room_(scores_.row(rows_)) {
    std::fill_n(queries_.data, rows_ * queries_.stride, 0.0F);
    for (int64_t member = 0; member < head_count_; ++member) {
      const Head& head = heads_[member].emplace(attention, division.first_head(team) + member);
      for (int64_t query = 0; query < attention.queries; ++query)
        scale(head.q.at(query), head.query_scale, queries_.row(member * attention.queries + query),
              attention.width);
    }
  }

  void take_span(int64_t span, const Partial& partial) {
    const int64_t first = span * division_.span_keys;
    const int64_t keys = std::min(division_.span_keys, attention_.keys - first);
    k_.note_reading(first, keys);
    score(first, keys);
    for (int64_t row = 0; row < rows_; ++row) {
      float* scores = scores_.row(row);
      adjust(*heads_[row / attention_.queries], row % attention_.queries, first, keys, scores);
      std::tie(partial.peaks[row], partial.sums[row]) = weigh_row(keys, scores);
      if (attention_.zero_nan_rows && std::isnan(partial.sums[row])) std::fill_n(scores, keys, 0.0F);
    }
    v_.note_reading(first, keys);
    mix(first, keys, partial.mixed);
  }

  void merge(float* partials) const {
    for (int64_t member = 0; member < head_count_; ++member)
      merge_head(attention_, division_, partials, member, *heads_[member]);
  }

 private:
  /// Where the rows are that come some way after row `at`, if those before `end` are read from `now`, and
  /// then those from `then` on from `next`. Or null.
  HWY_INLINE const std::byte* later(const BlockReader& now, int64_t at, int64_t end, const BlockReader& next,
                                    int64_t then) const {
    const int64_t ahead = at + now.rows_ahead();
    if (ahead < end) return now.address_of(ahead);
    const int64_t beyond = then + ahead - round_up(end, kBlockKeys);
    return beyond < attention_.keys ? next.address_of(beyond) : nullptr;
  }

  void score(int64_t first, int64_t keys) const {
    for (int64_t key = 0; key < keys; key += kBlockKeys) {
      const Block block = k_.read(first + key, std::min(kBlockKeys, keys - key),
                                  later(k_, first + key, first + keys, v_, first), room_);
      with_element(block.dtype, [&]<class T>(T) HWY_ATTR {
        for_tiles(0, rows_, [&]<int kRows>(int64_t row) HWY_ATTR {
          score_tile<T, kRows>({queries_.row(row), queries_.stride}, block, scores_.from(row, key));
        });
      });
    }
  }

  void adjust(const Head& head, int64_t query, int64_t first, int64_t keys, float* scores) const {
    if (head.score_scale != 1) scale(scores, head.score_scale, scores, keys);
    cap_scores(attention_.soft_cap, scores, keys);
    for (size_t i = 0; i < attention_.biases.size(); ++i)
      bias_row(head.biases[i].from(query, first), attention_.biases[i].replaces, keys, scores);
    for (int64_t key = std::max<int64_t>(visible_keys(attention_, query) - first, 0); key < keys; ++key)
      scores[key] += attention_.causal_fill;
  }

  void mix(int64_t first, int64_t keys, OutputRows out) const {
    std::fill_n(out.data, rows_ * out.stride, 0.0F);
    for (int64_t key = 0; key < keys; key += kBlockKeys) {
      const Block block = v_.read(first + key, std::min(kBlockKeys, keys - key),
                                  later(v_, first + key, first + keys, k_, first + keys), room_);
      with_element(block.dtype, [&]<class T>(T) HWY_ATTR {
        for_tiles(0, rows_, [&]<int kRows>(int64_t row) HWY_ATTR {
          mix_tile<T, kRows>({scores_.row(row) + key, scores_.stride}, block, out.from(row, 0));
        });
      });
    }
  }

  const Attention& attention_;
  const Division& division_;
  int64_t head_count_, rows_;
  BlockReader k_, v_;
  OutputRows queries_, scores_;
  float* room_;
  std::array<std::optional<Head>, Division::kMostHeads> heads_;
};

/// With no `partials`, a team has one span, and its task finishes it.
void run_tasks(const Attention& attention, const Caches& caches, const Division& division, float* partials,
               int64_t begin, int64_t end) {
  const Scratch scratch((division.partial_floats + Team::floats_needed(attention, division)) * sizeof(float));
  auto* own = scratch.as<float>();
  WorkMeter meter;
  for (int64_t task = begin; task < end;) {
    const int64_t index = task / division.spans;
    Team team(attention, caches, division, index, own + division.partial_floats);
    for (; task < std::min(end, (index + 1) * division.spans); ++task) {
      meter.add(division.team_rows * division.span_keys);
      team.take_span(task % division.spans,
                     partials != nullptr ? Partial(division, partials, task) : Partial(division, own, 0));
    }
    if (partials == nullptr) team.merge(own);
  }
  if (caches.carried > 0) hwy::FlushStream();
}

void merge_teams(const Attention& attention, const Division& division, float* partials, int64_t begin,
                 int64_t end) {
  for (int64_t team = begin; team < end; ++team) {
    for (int64_t member = 0; member < division.heads_in(team); ++member) {
      merge_head(attention, division, partials + team * division.spans * division.partial_floats, member,
                 Head(attention, division.first_head(team) + member));
    }
  }
}

}  // namespace

void attend_by_rows(const Attention& attention, const Caches& caches, ThreadPool& pool) {
  constexpr int64_t kLeastTaskWork = 12'000;
  const Division division(attention, caches);
  const int64_t tasks = division.teams * division.spans;
  const int64_t work = division.team_rows * std::min(attention.keys, division.span_keys) *
                       std::min(attention.width + attention.value_width, kLeastTaskWork);
  std::optional<Scratch> scratch;
  float* partials = division.spans == 1
                        ? nullptr
                        : scratch.emplace(tasks * division.partial_floats * sizeof(float)).as<float>();
  pool.for_ranges(tasks, ceil_div(kLeastTaskWork, work), [&](int64_t begin, int64_t end) {
    run_tasks(attention, caches, division, partials, begin, end);
  });
  if (partials == nullptr) return;
  pool.for_ranges(
      division.teams, ceil_div(kLeastTaskWork, division.spans * division.partial_floats),
      [&](int64_t begin, int64_t end) { merge_teams(attention, division, partials, begin, end); });
}

void widen_halves(DType dtype, const void* from, float* to, int64_t count) { widen(dtype, from, to, count); }

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

int64_t sharing_heads(const Attention& attention, const Caches& caches) {
  int64_t heads = 1;
  for (size_t axis = attention.batch.size(); axis-- > 0; heads *= attention.batch[axis]) {
    if (attention.batch[axis] > 1 && (caches.k.strides[axis] != 0 || caches.v.strides[axis] != 0)) break;
  }
  return heads;
}

void attend_by_rows(const Attention& attention, const Caches& caches, ThreadPool& pool) {
  UNBENT_DISPATCH(attend_by_rows)(attention, caches, pool);
}

void widen_halves(DType dtype, const void* from, float* to, int64_t count) {
  UNBENT_DISPATCH(widen_halves)(dtype, from, to, count);
}

}  // namespace unbent::kernels
#endif
