#include "kernels/cpu/recurrent/recurrent.h"

#include <algorithm>

#include "base/memory.h"
#include "base/shape.h"
#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/recurrent/recurrent.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// Weights are packed as [gate][panel][hidden][kPanelVectors].
constexpr int kPanelVectors = 4;
constexpr int64_t kPanelWidth = kPanelVectors * kFloatLanes;

/// out = states panel, for kRows rows. Every tile sums its even and odd terms apart: one row alone
/// then has enough independent sums, and gets the same bits as in any batch.
template <int kRows>
HWY_INLINE void multiply_tile(const float* states, int64_t stride, int64_t depth, const Floats* panel,
                              Floats* out, int64_t out_stride) {
  constexpr int kChains = kRows == 1 ? 2 : 1;
  for (int parity = 0; parity < 2; parity += kChains) {
    Floats sums[kChains * kRows][kPanelVectors];
    HWY_UNROLL(16)
    for (auto& row : sums) {
      HWY_UNROLL(16)
      for (Floats& sum : row) sum = splat(0);
    }
    for (int64_t k = parity; k < depth; k += 2) {
      HWY_UNROLL(16)
      for (int i = 0; i < kPanelVectors; ++i) {
        HWY_UNROLL(16)
        for (int r = 0; r < kChains * kRows; ++r) {
          const int64_t term = kRows == 1 ? k + r : k;
          const Floats state = splat(states[(kRows == 1 ? 0 : r * stride) + term]);
          sums[r][i] = hn::MulAdd(state, panel[term * kPanelVectors + i], sums[r][i]);
        }
      }
    }
    HWY_UNROLL(16)
    for (int r = 0; r < kRows; ++r) {
      HWY_UNROLL(16)
      for (int i = 0; i < kPanelVectors; ++i) {
        Floats& result = out[r * out_stride + i];
        result = kRows == 1    ? hn::Add(sums[0][i], sums[1][i])
                 : parity == 0 ? sums[r][i]
                               : hn::Add(result, sums[r][i]);
      }
    }
  }
}

/// Some sequences in one direction, from their first step to their last.
class Runner {
 public:
  Runner(const Recurrence& layer, int64_t direction, int64_t first, int64_t count, ThreadPool& pool)
      : layer_(layer),
        pool_(pool),
        direction_(direction),
        first_(first),
        count_(count),
        vectors_(round_up(layer.hidden, kPanelWidth) / kFloatLanes),
        gates_(gate_count(layer.cell)),
        scratch_((2 + gates_) * count * vectors_ * sizeof(Floats)),
        states_(scratch_.as<Floats>()),
        others_(states_ + count * vectors_),
        products_(others_ + count * vectors_) {}

  void run() {
    std::fill_n(states_, 2 * count_ * vectors_, splat(0));
    exchange_states([](float* outer, float* inner, int64_t size) { std::copy_n(outer, size, inner); });
    for (int64_t step = 0; step < layer_.steps; ++step) advance(step);
    exchange_states([](float* outer, float* inner, int64_t size) { std::copy_n(inner, size, outer); });
  }

 private:
  template <class Copy>
  void exchange_states(Copy copy) {
    for (int64_t row = 0; row < count_; ++row) {
      const int64_t offset = (direction_ * layer_.batch + first_ + row) * layer_.hidden;
      copy(layer_.state + offset, reinterpret_cast<float*>(states_ + row * vectors_), layer_.hidden);
      if (layer_.cell != Cell::Lstm) continue;
      copy(layer_.cell_state + offset, reinterpret_cast<float*>(others_ + row * vectors_), layer_.hidden);
    }
  }

  void advance(int64_t step) {
    const bool reset_first = layer_.cell == Cell::GruResetFirst;
    multiply(states_, 0, reset_first ? 2 : gates_, step);
    if (reset_first) {
      for_each_row(step, [&](int64_t row, int64_t time) HWY_ATTR { reset(row, time); });
      multiply(others_, 2, 1, step);
    }
    for_each_row(step, [&](int64_t row, int64_t time) HWY_ATTR { update(row, time); });
    for (int64_t row = 0; row < count_; ++row) {
      if (step >= length(row))
        std::fill_n(layer_.outputs.at(step, direction_, first_ + row), layer_.hidden, 0.0F);
    }
  }

  int64_t length(int64_t row) const {
    return layer_.lengths ? std::min(layer_.lengths[first_ + row], layer_.steps) : layer_.steps;
  }

  template <class Visit>
  HWY_INLINE void for_each_row(int64_t step, Visit visit) {
    const bool backwards = layer_.backwards && direction_ == layer_.directions - 1;
    for (int64_t row = 0; row < count_; ++row) {
      if (step < length(row)) visit(row, backwards ? length(row) - 1 - step : step);
    }
  }

  void multiply(const Floats* states, int64_t first_gate, int64_t gates, int64_t step) {
    constexpr int64_t kLeastTaskWork = 48'000;
    const int64_t per_gate = vectors_ / kPanelVectors;
    const int64_t grain = ceil_div(kLeastTaskWork, count_ * layer_.hidden * kPanelWidth);
    pool_.for_ranges(gates * per_gate, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
      // Every other step runs backwards, and so starts on the weights that are still in cache.
      for (int64_t i = begin; i < end; ++i) {
        multiply_panel(states, first_gate * per_gate + (step % 2 == 0 ? i : begin + end - 1 - i));
      }
    });
  }

  void multiply_panel(const Floats* states, int64_t index) {
    const int64_t depth = round_up(layer_.hidden, 2);
    const int64_t stride = vectors_ * kFloatLanes;
    const int64_t out_stride = gates_ * vectors_;
    const Floats* panel = reinterpret_cast<const Floats*>(layer_.packed_weights) +
                          (direction_ * out_stride + index * kPanelVectors) * depth;
    for (int64_t row = 0; row < count_;) {
      const auto* from = reinterpret_cast<const float*>(states + row * vectors_);
      Floats* out = products_ + row * out_stride + index * kPanelVectors;
      const int64_t left = count_ - row;
      if (left == 1) {
        multiply_tile<1>(from, stride, depth, panel, out, out_stride);
        row += 1;
      } else if (left == 2 || left == 4) {
        multiply_tile<2>(from, stride, depth, panel, out, out_stride);
        row += 2;
      } else {
        multiply_tile<3>(from, stride, depth, panel, out, out_stride);
        row += 3;
      }
    }
  }

  /// Vector `i` of a row of `hidden` floats.
  HWY_INLINE Floats load_part(const float* row, int64_t i) const {
    const int64_t left = layer_.hidden - i * kFloatLanes;
    return left >= kFloatLanes ? load_floats(row + i * kFloatLanes) : load_first(row + i * kFloatLanes, left);
  }

  /// Spare lanes stay zero, whatever the state holds, since one may be a term of the product.
  template <class Compute>
  HWY_INLINE void assign(Floats* row, Compute compute) const {
    const int64_t used = ceil_div(layer_.hidden, kFloatLanes);
    for (int64_t i = 0; i < used; ++i) row[i] = compute(i);
    if (layer_.hidden % 2 != 0) reinterpret_cast<float*>(row)[layer_.hidden] = 0;
  }

  /// Replaces a gate's product by function(product + projection). Gates get a loop each, so that
  /// the long chains of their activations overlap.
  template <class Function>
  HWY_INLINE const Floats* open_gate(int64_t row, int64_t time, int64_t gate, Function function) {
    const float* projected = layer_.projected.at(time, direction_, first_ + row) + gate * layer_.hidden;
    Floats* product = products_ + (row * gates_ + gate) * vectors_;
    assign(product,
           [&](int64_t i) HWY_ATTR { return function(hn::Add(product[i], load_part(projected, i))); });
    return product;
  }

  HWY_NOINLINE const Floats* sigmoid_gate(int64_t row, int64_t time, int64_t gate) {
    return open_gate(row, time, gate, [](Floats x) HWY_ATTR { return sigmoid(x); });
  }

  HWY_NOINLINE const Floats* tanh_gate(int64_t row, int64_t time, int64_t gate) {
    return open_gate(row, time, gate, [](Floats x) HWY_ATTR { return tanh(x); });
  }

  void reset(int64_t row, int64_t time) {
    const Floats* r = sigmoid_gate(row, time, 1);
    const Floats* state = states_ + row * vectors_;
    assign(others_ + row * vectors_, [&](int64_t i) HWY_ATTR { return hn::Mul(r[i], state[i]); });
  }

  void update_gru(int64_t row, int64_t time, Floats* state) {
    if (layer_.cell == Cell::Gru) {
      const Floats* r = sigmoid_gate(row, time, 1);
      const float* bias = layer_.candidate_bias + direction_ * layer_.hidden;
      Floats* product = products_ + (row * gates_ + 2) * vectors_;
      assign(product,
             [&](int64_t i) HWY_ATTR { return hn::Mul(r[i], hn::Add(product[i], load_part(bias, i))); });
    }
    const Floats* z = sigmoid_gate(row, time, 0);
    const Floats* candidate = tanh_gate(row, time, 2);
    assign(state, [&](int64_t i) HWY_ATTR {
      return hn::MulAdd(z[i], state[i], hn::Mul(hn::Sub(splat(1), z[i]), candidate[i]));
    });
  }

  void update_lstm(int64_t row, int64_t time, Floats* state) {
    const Floats* input = sigmoid_gate(row, time, 0);
    const Floats* output = sigmoid_gate(row, time, 1);
    const Floats* forget = sigmoid_gate(row, time, 2);
    const Floats* candidate = tanh_gate(row, time, 3);
    Floats* cell = others_ + row * vectors_;
    assign(state, [&](int64_t i) HWY_ATTR {
      cell[i] = hn::MulAdd(forget[i], cell[i], hn::Mul(input[i], candidate[i]));
      return hn::Mul(output[i], tanh(cell[i]));
    });
  }

  void update(int64_t row, int64_t time) {
    Floats* state = states_ + row * vectors_;
    if (layer_.cell == Cell::Lstm) {
      update_lstm(row, time, state);
    } else if (gates_ == 3) {
      update_gru(row, time, state);
    } else {
      const Floats* next =
          layer_.cell == Cell::Tanh
              ? tanh_gate(row, time, 0)
              : open_gate(row, time, 0, [](Floats x) HWY_ATTR { return at_least(x, splat(0)); });
      assign(state, [&](int64_t i) HWY_ATTR { return next[i]; });
    }
    std::copy_n(reinterpret_cast<float*>(state), layer_.hidden,
                layer_.outputs.at(time, direction_, first_ + row));
  }

  const Recurrence& layer_;
  ThreadPool& pool_;
  int64_t direction_, first_, count_;
  /// In a padded row of `hidden` floats.
  int64_t vectors_;
  int64_t gates_;
  Scratch scratch_;
  Floats* states_;
  /// The cell states of Lstm, or the reset states of GruResetFirst.
  Floats* others_;
  Floats* products_;
};

}  // namespace

int64_t recurrent_panel_width() { return kPanelWidth; }

void run_sequences(const Recurrence& layer, int64_t direction, int64_t first, int64_t count,
                   ThreadPool& pool) {
  Runner(layer, direction, first, count, pool).run();
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

int64_t packed_recurrent_size(Cell cell, int64_t hidden) {
  return gate_count(cell) * round_up(hidden, UNBENT_DISPATCH(recurrent_panel_width)()) * round_up(hidden, 2);
}

void pack_recurrent(Cell cell, int64_t hidden, const float* weights, float* packed) {
  const int64_t width = UNBENT_DISPATCH(recurrent_panel_width)();
  for (int64_t gate = 0; gate < gate_count(cell); ++gate) {
    for (int64_t first = 0; first < hidden; first += width) {
      for (int64_t k = 0; k < round_up(hidden, 2); ++k) {
        for (int64_t unit = first; unit < first + width; ++unit) {
          *packed++ = unit < hidden && k < hidden ? weights[(gate * hidden + unit) * hidden + k] : 0;
        }
      }
    }
  }
}

void run_recurrence(const Recurrence& recurrence, ThreadPool& pool) {
  if (recurrence.batch == 0 || recurrence.hidden == 0) return;
  constexpr int64_t kLeastSharedWork = 100'000;
  constexpr int64_t kCachedWeights = 100'000;
  constexpr int64_t kTileRows = 3;
  const int64_t weights = packed_recurrent_size(recurrence.cell, recurrence.hidden);
  // Whole sequences need no barrier. But threads that share out each step's columns also share out
  // the weights, which pays when those do not fit one core's cache and rows are few.
  const int64_t groups = weights <= kCachedWeights ? recurrence.batch : recurrence.batch / (2 * kTileRows);
  const int64_t parts = std::clamp<int64_t>(groups, 1, ceil_div(pool.size(), recurrence.directions));
  const int64_t tasks = recurrence.directions * parts;
  const bool tiny = recurrence.steps * recurrence.batch < ceil_div(kLeastSharedWork, weights);
  const bool by_columns = weights > kCachedWeights && tasks < pool.size();
  (tiny || by_columns ? ThreadPool::serial() : pool).for_each(tasks, [&](int64_t task) {
    const int64_t first = recurrence.batch * (task % parts) / parts;
    const int64_t end = recurrence.batch * (task % parts + 1) / parts;
    UNBENT_DISPATCH(run_sequences)
    (recurrence, task / parts, first, end - first, by_columns ? pool : ThreadPool::serial());
  });
}

}  // namespace unbent::kernels
#endif
