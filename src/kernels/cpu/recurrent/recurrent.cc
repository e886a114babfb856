#include "kernels/cpu/recurrent/recurrent.h"

#include <algorithm>

#include "base/cancellation.h"
#include "base/memory.h"
#include "base/shape.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/map/byte_scale.h"
#include "kernels/cpu/product/formats/float32.h"
#include "kernels/cpu/product/product.h"
#include "kernels/cpu/recurrent/lockstep.h"
#include "kernels/cpu/reduce/reduce.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/recurrent/recurrent.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/math-inl.h"
#include "kernels/cpu/product/tiles/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// Some sequences in one direction. Threads share out the hidden units, and with them the weights.
class Runner {
 public:
  Runner(const Recurrence& layer, int64_t direction, int64_t first, int64_t count)
      : layer_(layer),
        direction_(direction),
        first_(first),
        count_(count),
        panels_(ceil_div(layer.hidden, kPanelWidth)),
        gates_(gate_count(layer.cell)),
        tile_(float_tile(count)),
        heights_(count, tile_.rows),
        scratch_((kProducts + gates_) * count * row_vectors() * sizeof(Floats)) {}

  void run(ThreadPool& pool) {
    constexpr int64_t kLeastShareWork = 10'000;
    constexpr int64_t kFewestRows = 3;
    const int64_t work = count_ * gates_ * layer_.hidden * layer_.hidden / (is_quantised() ? 4 : 1);
    // Quantised sequences share one range, so their threads go in step even when they share out the rows.
    const bool by_rows = is_quantised() && count_ >= kFewestRows * pool.size();
    const int64_t shares = std::clamp<int64_t>(
        work / kLeastShareWork, 1,
        std::min<int64_t>({pool.size(), by_rows ? count_ : panels_, kMostLockstepShares}));
    const int64_t phases = layer_.cell == Cell::GruResetFirst ? 2 : 1;
    std::fill(buffer(0, 0), buffer(kProducts, 0), splat(0));
    exchange_states(0, [](float* outer, float* inner, int64_t size) { std::copy_n(outer, size, inner); });
    if (by_rows) std::tie(bounds_[0][0], bounds_[0][1]) = range_of(0, {0, count_});
    run_in_lockstep(pool, layer_.steps * phases, shares, [&](int64_t round, int64_t share) HWY_ATTR {
      if (by_rows && shares > 1) {
        const Part part = {round, 0, panels_, {count_ * share / shares, count_ * (share + 1) / shares}};
        advance(part);
        float* bounds = &bounds_[1 - round % 2][2 * share];
        std::tie(bounds[0], bounds[1]) = range_of(1 - round % 2, part.rows);
        return;
      }
      const Part part = {
          round / phases, panels_ * share / shares, panels_ * (share + 1) / shares, {0, count_}};
      if (round % phases + 1 < phases) {
        reset(part);
      } else {
        advance(part);
      }
    });
    exchange_states(layer_.steps,
                    [](float* outer, float* inner, int64_t size) { std::copy_n(inner, size, outer); });
  }

 private:
  // Buffers of a row for each sequence. 0 and 1 hold the states before even and odd steps.
  /// The cell states of Lstm, or the reset states of GruResetFirst.
  static constexpr int64_t kOther = 2;
  /// One for each gate.
  static constexpr int64_t kProducts = 3;

  struct Part {
    int64_t step, first_panel, end_panel;
    Interval rows;
  };

  /// The vectors from `begin` to `end` of one sequence at one time.
  struct Units {
    int64_t row, time, begin, end;
  };

  bool is_quantised() const { return layer_.packed_codes != nullptr; }
  int64_t row_vectors() const { return panels_ * kPanelVectors; }
  Floats* buffer(int64_t index, int64_t row) const {
    return scratch_.as<Floats>() + (index * count_ + row) * row_vectors();
  }
  float* floats(int64_t index, int64_t row) const { return reinterpret_cast<float*>(buffer(index, row)); }

  template <class Copy>
  void exchange_states(int64_t step, Copy copy) {
    for (int64_t row = 0; row < count_; ++row) {
      const int64_t offset = (direction_ * layer_.batch + first_ + row) * layer_.hidden;
      copy(layer_.state + offset, floats(step % 2, row), layer_.hidden);
      if (layer_.cell == Cell::Lstm) copy(layer_.cell_state + offset, floats(kOther, row), layer_.hidden);
    }
  }

  int64_t length(int64_t row) const {
    return layer_.lengths ? std::min(layer_.lengths[first_ + row], layer_.steps) : layer_.steps;
  }

  Units units_of(const Part& part, int64_t row) const {
    const bool backwards = layer_.backwards && direction_ == layer_.directions - 1 && part.step < length(row);
    return {row, backwards ? length(row) - 1 - part.step : part.step, part.first_panel * kPanelVectors,
            std::min(part.end_panel * kPanelVectors, ceil_div(layer_.hidden, kFloatLanes))};
  }

  void reset(const Part& part) {
    multiply(part, part.step % 2, 0, 2);
    for (int64_t row = 0; row < count_; ++row) {
      const Units units = units_of(part, row);
      const Floats* r = sigmoid_gate(units, 1);
      const Floats* state = buffer(part.step % 2, row);
      assign(units, kOther, [&](int64_t i) HWY_ATTR { return hn::Mul(r[i], state[i]); });
    }
  }

  void advance(const Part& part) {
    const bool reset_first = layer_.cell == Cell::GruResetFirst;
    multiply(part, reset_first ? kOther : part.step % 2, reset_first ? 2 : 0, gates_);
    const int64_t next = 1 - part.step % 2;
    for (int64_t row = part.rows.begin; row < part.rows.end; ++row) {
      const Units units = units_of(part, row);
      const Floats* state = buffer(part.step % 2, row);
      const int64_t first = units.begin * kFloatLanes;
      const int64_t size = std::min(units.end * kFloatLanes, layer_.hidden) - first;
      float* out = layer_.outputs.at(units.time, direction_, first_ + row) + first;
      if (part.step < length(row)) {
        update(units, state, next);
        std::copy_n(floats(next, row) + first, size, out);
      } else {
        std::copy(state + units.begin, state + units.end, buffer(next, row) + units.begin);
        std::fill_n(out, size, 0.0F);
      }
    }
  }

  void multiply(const Part& part, int64_t states, int64_t first_gate, int64_t end_gate) {
    // Every other step runs backwards, and so starts on the weights that are still in cache.
    const bool forwards = part.step % 2 == 0;
    // A short step is not worth a poll, and a long one needs several.
    constexpr int64_t kStepsBetweenPolls = 64;
    constexpr int64_t kLongPanel = 1 << 12;
    if (part.step % kStepsBetweenPolls == kStepsBetweenPolls - 1) poll_cancellation();
    if (is_quantised()) return multiply_codes(part, states);
    const int64_t stride = panels_ * kPanelWidth;
    const int64_t panel_floats = layer_.hidden * kPanelWidth;
    const float* weights = layer_.packed_weights + direction_ * panels_ * gates_ * panel_floats;
    Strip strip{.a = as_bytes(Rows{floats(states, 0), stride}), .depth = layer_.hidden};
    for (int64_t i = part.first_panel; i < part.end_panel; ++i) {
      if ((count_ + 4) * layer_.hidden >= kLongPanel) poll_cancellation();
      const int64_t panel = forwards ? i : part.first_panel + part.end_panel - 1 - i;
      for (int64_t j = first_gate; j < end_gate; ++j) {
        const int64_t gate = forwards ? j : first_gate + end_gate - 1 - j;
        const float* own = weights + (panel * gates_ + gate) * panel_floats;
        strip.panel = reinterpret_cast<const std::byte*>(own);
        strip.to = {floats(kProducts + gate, 0) + panel * kPanelWidth, stride};
        // The weights are in cache, so nothing else is worth fetching.
        strip.ahead = reinterpret_cast<uintptr_t>(strip.a.data);
        tile_.multiply(heights_, strip);
      }
    }
  }

  /// What pads the rows is 0, which a quantiser's range covers anyway.
  std::pair<float, float> range_of(int64_t states, Interval rows) const {
    return kernels::extremes_of(floats(states, rows.begin), rows.size() * panels_ * kPanelWidth);
  }

  ByteScale quantise(int64_t states, Interval rows, uint8_t* codes) const {
    const auto [least, largest] = rows.size() == count_
                                      ? range_of(states, rows)
                                      : kernels::extremes_of(bounds_[states], std::ssize(bounds_[states]));
    const ByteScale range(least, largest);
    const hn::Rebind<uint8_t, FloatTag> bytes;
    const Floats* state = buffer(states, rows.begin);
    for (int64_t i = 0, vectors = rows.size() * row_vectors(); i < vectors; ++i) {
      const Floats x = hn::Round(state[i] / splat(range.scale)) + splat(range.zero);
      const Floats code = hn::IfThenZeroElse(hn::IsNaN(x), hn::Min(hn::Max(x, splat(0)), splat(UINT8_MAX)));
      hn::StoreU(hn::DemoteTo(bytes, hn::ConvertTo(IntTag(), code)), bytes, codes + i * kFloatLanes);
    }
    return range;
  }

  /// Each thread quantises the states that it reads, which costs less than waiting for one to do it.
  void multiply_codes(const Part& part, int64_t states) {
    constexpr int64_t kLongStep = 1 << 22;
    const Int8Weights& weights = layer_.packed_codes[direction_];
    const int64_t stride = panels_ * kPanelWidth, width = weights.columns();
    const int64_t rows = part.rows.size();
    if (rows * width * layer_.hidden >= kLongStep) poll_cancellation();
    const Scratch memory(rows * (width * sizeof(int32_t) + stride));
    auto* codes = reinterpret_cast<uint8_t*>(memory.as<int32_t>() + rows * width);
    const ByteScale range = quantise(states, part.rows, codes);
    multiply_part(LeftOperand::of({codes, stride}, rows, {.zero = range.zero}), weights, {0, rows},
                  {part.first_panel * gates_ * kPanelWidth, part.end_panel * gates_ * kPanelWidth},
                  {.out = OutputRows{memory.as<float>(), width}});
    for (int64_t row = part.rows.begin; row < part.rows.end; ++row) {
      const Units units = units_of(part, row);
      for (int64_t gate = 0; gate < gates_; ++gate) {
        const float* scales = layer_.scales + (direction_ * gates_ + gate) * layer_.hidden;
        const int32_t* sums = memory.as<int32_t>() + (row - part.rows.begin) * width + gate * kPanelWidth;
        assign(units, kProducts + gate, [&](int64_t i) HWY_ATTR {
          const int64_t at = i / kPanelVectors * gates_ * kPanelWidth + i % kPanelVectors * kFloatLanes;
          return hn::ConvertTo(FloatTag(), hn::LoadU(IntTag(), sums + at)) *
                 (splat(range.scale) * load_part(scales, i));
        });
      }
    }
  }

  /// Vector `i` of a row of `hidden` floats.
  HWY_INLINE Floats load_part(const float* row, int64_t i) const {
    const int64_t left = layer_.hidden - i * kFloatLanes;
    return left >= kFloatLanes ? load_floats(row + i * kFloatLanes) : load_first(row + i * kFloatLanes, left);
  }

  template <class Compute>
  HWY_INLINE const Floats* assign(const Units& units, int64_t index, Compute compute) const {
    Floats* row = buffer(index, units.row);
    for (int64_t i = units.begin, end = units.end; i < end; ++i) row[i] = compute(i);
    return row;
  }

  /// Replaces a gate's product by function(product + projection). Gates get a loop each, so that
  /// the long chains of their activations overlap.
  template <class Function>
  HWY_INLINE const Floats* open_gate(const Units& units, int64_t gate, Function function) {
    const float* projected =
        layer_.projected.at(units.time, direction_, first_ + units.row) + gate * layer_.hidden;
    const Floats* product = buffer(kProducts + gate, units.row);
    return assign(units, kProducts + gate,
                  [&](int64_t i) HWY_ATTR { return function(hn::Add(product[i], load_part(projected, i))); });
  }

  HWY_NOINLINE const Floats* sigmoid_gate(const Units& units, int64_t gate) {
    return open_gate(units, gate, [](Floats x) HWY_ATTR { return sigmoid(x); });
  }

  HWY_NOINLINE const Floats* tanh_gate(const Units& units, int64_t gate) {
    return open_gate(units, gate, [](Floats x) HWY_ATTR { return tanh(x); });
  }

  void update_gru(const Units& units, const Floats* state, int64_t next) {
    const Floats* r = layer_.cell == Cell::Gru ? sigmoid_gate(units, 1) : nullptr;
    const Floats* z = sigmoid_gate(units, 0);
    if (r != nullptr) {
      const float* bias = layer_.candidate_bias + direction_ * layer_.hidden;
      const Floats* product = buffer(kProducts + 2, units.row);
      assign(units, kProducts + 2,
             [&](int64_t i) HWY_ATTR { return hn::Mul(r[i], hn::Add(product[i], load_part(bias, i))); });
    }
    const Floats* candidate = tanh_gate(units, 2);
    assign(units, next, [&](int64_t i) HWY_ATTR {
      return hn::MulAdd(z[i], state[i], hn::Mul(hn::Sub(splat(1), z[i]), candidate[i]));
    });
  }

  void update_lstm(const Units& units, int64_t next) {
    const Floats* input = sigmoid_gate(units, 0);
    const Floats* forget = sigmoid_gate(units, 2);
    const Floats* candidate = tanh_gate(units, 3);
    const Floats* output = sigmoid_gate(units, 1);
    Floats* cell = buffer(kOther, units.row);
    assign(units, next, [&](int64_t i) HWY_ATTR {
      cell[i] = hn::MulAdd(forget[i], cell[i], hn::Mul(input[i], candidate[i]));
      return hn::Mul(output[i], tanh(cell[i]));
    });
  }

  void update(const Units& units, const Floats* state, int64_t next) {
    if (layer_.cell == Cell::Lstm) {
      update_lstm(units, next);
    } else if (gates_ == 3) {
      update_gru(units, state, next);
    } else {
      const Floats* value =
          layer_.cell == Cell::Tanh
              ? tanh_gate(units, 0)
              : open_gate(units, 0, [](Floats x) HWY_ATTR { return at_least(x, splat(0)); });
      assign(units, next, [&](int64_t i) HWY_ATTR { return value[i]; });
    }
  }

  const Recurrence& layer_;
  int64_t direction_, first_, count_, panels_, gates_;
  const Tile& tile_;
  Heights heights_;
  Scratch scratch_;
  /// Before even and odd steps, the least and largest state of each share of the rows.
  alignas(kAlignment) float bounds_[2][2 * kMostLockstepShares] = {};
};

}  // namespace

void run_sequences(const Recurrence& layer, int64_t direction, int64_t first, int64_t count,
                   ThreadPool& pool) {
  Runner(layer, direction, first, count).run(pool);
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

int64_t packed_recurrent_size(Cell cell, int64_t hidden) {
  return gate_count(cell) * round_up(hidden, Float32Weights::panel_width()) * hidden;
}

// A panel of each gate, then the next of each: a thread's units then have their weights together.
void pack_recurrent(Cell cell, int64_t hidden, const float* weights, float* packed) {
  const int64_t width = Float32Weights::panel_width();
  for (int64_t first = 0; first < hidden; first += width) {
    for (int64_t gate = 0; gate < gate_count(cell); ++gate, packed += hidden * width) {
      poll_cancellation();
      pack_panel({weights + (gate * hidden + first) * hidden, 1, hidden}, hidden,
                 std::min(width, hidden - first), {packed, width});
    }
  }
}

Int8Weights pack_recurrent(Cell cell, int64_t hidden, ByteMatrix weights, const uint8_t* zeros,
                           ThreadPool& pool) {
  const int64_t width = Float32Weights::panel_width(), gates = gate_count(cell);
  UNBENT_CHECK(width % Int8Weights::usual_tile().columns == 0);
  const int64_t columns = gates * round_up(hidden, width);
  std::vector<uint8_t> codes(columns * hidden);
  std::vector<int64_t> zero_points(columns);
  for (int64_t row = 0; row < gates * hidden; ++row) {
    poll_cancellation();
    const int64_t unit = row % hidden, column = (unit / width * gates + row / hidden) * width + unit % width;
    zero_points[column] = weights.is_signed ? static_cast<int8_t>(zeros[row]) : zeros[row];
    for (int64_t k = 0; k < hidden; ++k)
      codes[column * hidden + k] = weights.data[row * weights.row_stride + k * weights.column_stride];
  }
  return {{codes.data(), 1, hidden, weights.is_signed}, zero_points.data(), hidden, columns, pool};
}

void run_recurrence(const Recurrence& recurrence, ThreadPool& shared_pool) {
  if (recurrence.batch == 0 || recurrence.hidden == 0) return;
  constexpr int64_t kLeastSharedWork = 100'000;
  constexpr int64_t kCachedWeights = 100'000;
  constexpr int64_t kRowsToHideMisses = 12;
  const int64_t weights = packed_recurrent_size(recurrence.cell, recurrence.hidden);
  const bool tiny = recurrence.steps * recurrence.batch < ceil_div(kLeastSharedWork, weights);
  ThreadPool& pool = tiny ? ThreadPool::serial() : shared_pool;
  // Whole sequences need no waiting. But threads that share out each step's units also share out
  // the weights, which pays when those do not fit one core's cache and rows are few.
  const int64_t groups = weights <= kCachedWeights ? recurrence.batch : recurrence.batch / kRowsToHideMisses;
  // Quantised sequences share one range, and so stay together.
  const int64_t parts = recurrence.packed_codes != nullptr
                            ? 1
                            : std::clamp<int64_t>(groups, 1, ceil_div(pool.size(), recurrence.directions));
  const int64_t tasks = recurrence.directions * parts;
  const bool by_units = tasks == 1 || (weights > kCachedWeights && tasks < pool.size());
  (by_units ? ThreadPool::serial() : pool).for_each(tasks, [&](int64_t task) {
    const int64_t first = recurrence.batch * (task % parts) / parts;
    const int64_t end = recurrence.batch * (task % parts + 1) / parts;
    const auto run = UNBENT_DISPATCH(run_sequences);
    run(recurrence, task / parts, first, end - first, by_units ? pool : ThreadPool::serial());
  });
}

}  // namespace unbent::kernels
#endif
