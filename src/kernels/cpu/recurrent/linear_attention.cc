#include "kernels/cpu/recurrent/linear_attention.h"

#include <algorithm>

#include "base/cancellation.h"
#include "base/memory.h"
#include "base/shape.h"
#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/recurrent/linear_attention.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kVectors = 4;
constexpr int64_t kWidth = kVectors * kFloatLanes;

/// The elements of an operand along its last axis, at one step of one head.
struct Line {
  Line(const Strided& operand, int64_t batch, int64_t step, int64_t head)
      : data(static_cast<const float*>(operand.data) + batch * operand.strides[0] +
             step * operand.strides[1] + head * operand.strides[2]),
        stride(operand.strides.back()) {}

  float operator[](int64_t index) const { return data[index * stride]; }

  const float* data;
  int64_t stride;
};

/// Up to kWidth columns of one head's state. Columns never mix, so a band goes through all the steps by
/// itself, in the first cache.
class Band {
 public:
  Band(int64_t rows, int64_t count)
      : rows_(rows), count_(count), memory_(rows * kWidth * sizeof(float)), state_(memory_.as<float>()) {}

  void load(const float* from, int64_t stride) const {
    for (int64_t i = 0; i < rows_; ++i) {
      UNBENT_UNROLLED
      for (int64_t v = 0; v < kVectors; ++v) store_floats(read(from + i * stride, v), at(i, v));
    }
  }

  void store(float* to, int64_t stride) const {
    for (int64_t i = 0; i < rows_; ++i) {
      UNBENT_UNROLLED
      for (int64_t v = 0; v < kVectors; ++v) write(load_floats(at(i, v)), to + i * stride, v);
    }
  }

  /// Decays the state, writes to it, and reads it by the first query. `rate` is null unless it corrects.
  void step(Line key, Line decay, const float* value, const float* rate, Line query, float* out) const {
    Floats update[kVectors], sums[kVectors];
    if (rate != nullptr) weigh([&](int64_t i) { return key[i] * decay[i]; }, sums);
    UNBENT_UNROLLED
    for (int64_t v = 0; v < kVectors; ++v) {
      update[v] = rate != nullptr ? hn::Mul(splat(*rate), hn::Sub(read(value, v), sums[v])) : read(value, v);
      sums[v] = splat(0);
    }
    float* row = state_;
    for (int64_t i = 0, rows = rows_; i < rows; ++i, row += kWidth) {
      const Floats k = splat(key[i]), d = splat(decay[i]), q = splat(query[i]);
      UNBENT_UNROLLED
      for (int64_t v = 0; v < kVectors; ++v) {
        const Floats next = hn::MulAdd(k, update[v], hn::Mul(d, load_floats(row + v * kFloatLanes)));
        store_floats(next, row + v * kFloatLanes);
        sums[v] = hn::MulAdd(q, next, sums[v]);
      }
    }
    UNBENT_UNROLLED
    for (int64_t v = 0; v < kVectors; ++v) write(sums[v], out, v);
  }

  void answer(Line query, float* out) const {
    Floats sums[kVectors];
    weigh([&](int64_t i) { return query[i]; }, sums);
    UNBENT_UNROLLED
    for (int64_t v = 0; v < kVectors; ++v) write(sums[v], out, v);
  }

 private:
  float* at(int64_t row, int64_t vector) const { return state_ + row * kWidth + vector * kFloatLanes; }

  HWY_INLINE Floats read(const float* row, int64_t vector) const {
    const int64_t first = std::min(vector * kFloatLanes, count_);
    return count_ == kWidth ? load_floats(row + first)
                            : load_first(row + first, std::min(count_ - first, kFloatLanes));
  }

  HWY_INLINE void write(Floats floats, float* row, int64_t vector) const {
    const int64_t first = std::min(vector * kFloatLanes, count_);
    count_ == kWidth ? store_floats(floats, row + first)
                     : store_first(floats, row + first, std::min(count_ - first, kFloatLanes));
  }

  /// The sum of the rows, each times its weight.
  template <class Weight>
  HWY_INLINE void weigh(const Weight& weight, Floats* sums) const {
    UNBENT_UNROLLED
    for (int64_t v = 0; v < kVectors; ++v) sums[v] = splat(0);
    for (int64_t i = 0; i < rows_; ++i) {
      const Floats factor = splat(weight(i));
      UNBENT_UNROLLED
      for (int64_t v = 0; v < kVectors; ++v) sums[v] = hn::MulAdd(factor, load_floats(at(i, v)), sums[v]);
    }
  }

  int64_t rows_, count_;
  Scratch memory_;
  float* state_;
};

void run_band(const LinearAttention& layer, int64_t sequence, int64_t head, int64_t first) {
  const Extents shape = layer.queries.shape;
  const int64_t steps = shape[1], heads = shape[2], readers = shape[3], rows = shape[4];
  const int64_t columns = layer.values.shape[3];
  const bool is_packed = !layer.offsets.empty();
  const int64_t batch = is_packed ? 0 : sequence, matrix = sequence * heads + head;
  const int64_t end = is_packed ? layer.offsets[sequence + 1] : steps;
  const Band band(rows, std::min(kWidth, columns - first));
  band.load(layer.state + matrix * rows * columns + first, columns);
  WorkMeter meter;
  for (int64_t step = is_packed ? layer.offsets[sequence] : 0; step < end; ++step) {
    meter.add((1 + rows) * kVectors * readers);
    const auto line = [&](const Strided& operand) { return Line(operand, batch, step, head); };
    const int64_t place = (batch * steps + step) * heads + head;
    float* out = layer.readings + place * readers * columns + first;
    Line query = line(layer.queries);
    band.step(line(layer.keys), line(layer.decays), line(layer.values).data + first,
              layer.corrects ? line(layer.rates).data : nullptr, query, out);
    for (int64_t reader = 1; reader < readers; ++reader) {
      query.data += layer.queries.strides[3];
      band.answer(query, out + reader * columns);
    }
    if (layer.all_states != nullptr) band.store(layer.all_states + place * rows * columns + first, columns);
  }
  band.store(layer.last_state + matrix * rows * columns + first, columns);
}

}  // namespace

void run_bands(const LinearAttention& layer, ThreadPool& pool) {
  constexpr int64_t kLeastTaskRows = 512;
  const Extents shape = layer.queries.shape;
  const int64_t bands = ceil_div(layer.values.shape[3], kWidth);
  const int64_t sequences = layer.offsets.empty() ? shape[0] : std::ssize(layer.offsets) - 1;
  if (sequences == 0) return;
  const int64_t grain = ceil_div(kLeastTaskRows, 1 + (1 + shape[0] * shape[1] / sequences) * shape[4]);
  // Heads are outermost, so that the threads share one long sequence among many short ones.
  pool.for_ranges(shape[2] * sequences * bands, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task)
      run_band(layer, task / bands % sequences, task / bands / sequences, task % bands * kWidth);
  });
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void attend_linearly(const LinearAttention& layer, ThreadPool& pool) {
  UNBENT_DISPATCH(run_bands)(layer, pool);
}

}  // namespace unbent::kernels
#endif
