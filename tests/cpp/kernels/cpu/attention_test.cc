#include "kernels/cpu/attention/attention.h"

#include <gtest/gtest.h>

#include <cmath>
#include <deque>
#include <numeric>
#include <random>

#include "base/elements.h"
#include "base/memory.h"
#include "kernels/cpu/attention/caches.h"
#include "kernels/cpu/product/tiles/tile.h"
#include "kernels/cpu/recurrent/lockstep.h"
#include "kernels/cpu/recurrent/recurrent.h"

namespace unbent::kernels {
namespace {

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kLowest = std::numeric_limits<float>::lowest();
constexpr float kSentinel = 12345;

class Chance {
 public:
  explicit Chance(int seed) : engine_(seed) {}
  int64_t upto(int64_t high) { return static_cast<int64_t>(engine_() % (high + 1)); }
  bool one_in(int64_t odds) { return upto(odds - 1) == 0; }
  float real() { return static_cast<float>(engine_()) * 0x1p-31F - 1; }
  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[upto(std::ssize(choices) - 1)];
  }

 private:
  std::mt19937 engine_;
};

bool close(float found, double expected, double tolerance = 2e-5) {
  if (!std::isfinite(expected)) return !std::isfinite(found);
  return std::abs(found - expected) <= tolerance;
}

/// Two batch axes, rows and columns, with exactly the memory that it needs.
struct Operand {
  float& at(int64_t a, int64_t b, int64_t row, int64_t column) {
    return data[a * strides[0] + b * strides[1] + row * strides[2] + column * strides[3]];
  }
  Matrices matrices() const { return {data.data(), strides.data()}; }

  std::vector<float> data;
  std::array<int64_t, 4> strides{};
};

class AttentionCase {
 public:
  AttentionCase(int seed, int64_t queries, int64_t keys, int64_t width) : chance_(seed + 1000) {
    batch_ = {1 + chance_.upto(1), 1 + chance_.upto(1)};
    call = {.batch = batch_, .queries = queries, .keys = keys, .width = width};
    call.value_width = chance_.one_in(2) ? width : 1 + chance_.upto(9);
    scale = operand(1, 1, chance_.upto(3));
    q = operand(queries, width, 0);
    k = operand(keys, width, chance_.upto(3));
    v = operand(keys, call.value_width, chance_.upto(3));
  }

  /// Bit i of `broadcast` gives axis i a stride of zero.
  Operand operand(int64_t rows, int64_t columns, int64_t broadcast, bool may_transpose = true) {
    const std::array<int64_t, 4> shape = {batch_[0], batch_[1], rows, columns};
    std::array order = {3, 1, 2, 0};
    if (chance_.one_in(2)) std::swap(order[1], order[2]);
    if (may_transpose && chance_.one_in(6)) std::swap(order[0], order[2]);
    Operand result;
    int64_t size = 1;
    for (const int axis : order) {
      if ((broadcast >> axis & 1) != 0) continue;
      result.strides[axis] = size == 1 ? 1 : size + chance_.upto(2);
      size += result.strides[axis] * std::max<int64_t>(shape[axis] - 1, 0);
    }
    result.data.resize(size);
    for (float& value : result.data) value = chance_.real();
    return result;
  }

  Operand& add_bias(int64_t broadcast, bool replaces = false) {
    biases_.push_back(operand(call.queries, call.keys, broadcast));
    terms_.push_back({biases_.back().matrices(), replaces});
    return biases_.back();
  }

  void add_mask(int64_t broadcast, float fill, bool replaces, FunctionRef<bool(int64_t, int64_t)> keep) {
    Operand& mask = add_bias(broadcast, replaces);
    for_each_index(Shape{batch_[0], batch_[1], call.queries, call.keys}, [&](Extents i) {
      mask.at(i[0], i[1], i[2], i[3]) = keep(i[2], i[3] + 9 * (i[0] + i[1])) ? 0 : fill;
    });
  }

  void check() {
    static ThreadPool pool(3);
    Operand out = operand(call.queries, call.value_width, 0, false);
    std::fill(out.data.begin(), out.data.end(), kSentinel);
    Operand serial = out;
    call.q = q.matrices();
    call.k = k.matrices();
    call.v = v.matrices();
    call.scale = scale.matrices();
    call.biases = terms_;
    call.out_strides = out.strides.data();
    call.out = out.data.data();
    attend(call, pool);
    call.out = serial.data.data();
    attend(call, ThreadPool::serial());
    ASSERT_EQ(std::memcmp(out.data.data(), serial.data.data(), out.data.size() * sizeof(float)), 0);
    int64_t wrong = 0;
    for_each_index(Shape{batch_[0], batch_[1], call.queries}, [&](Extents i) {
      const std::vector<double> weights = plain_weights(i[0], i[1], i[2]);
      const float* values = &v.at(i[0], i[1], 0, 0);
      for (int64_t column = 0; column < call.value_width; ++column) {
        double sum = 0;
        for (int64_t key = 0; key < call.keys; ++key) {
          sum += weights[key] * values[key * v.strides[2] + column * v.strides[3]];
        }
        wrong += close(std::exchange(out.at(i[0], i[1], i[2], column), kSentinel), sum, tolerance) ? 0 : 1;
      }
    });
    ASSERT_EQ(wrong, 0) << call.queries << " x " << call.keys << " x " << call.width;
    ASSERT_EQ(std::count(out.data.begin(), out.data.end(), kSentinel), std::ssize(out.data));
  }

  Attention call;
  Operand q, k, v, scale;
  double tolerance = 2e-5;

 private:
  double dot(const float* x, int64_t x_step, const float* y, int64_t y_step) const {
    double sum = 0;
    for (int64_t i = 0; i < call.width; ++i) sum += static_cast<double>(x[i * x_step]) * y[i * y_step];
    return sum;
  }

  float plain_score(int64_t a, int64_t b, int64_t query, int64_t key) {
    const float* x = q.data.data() + a * q.strides[0] + b * q.strides[1] + query * q.strides[2];
    const float* y = k.data.data() + a * k.strides[0] + b * k.strides[1] + key * k.strides[2];
    double product = scale.at(a, b, 0, 0) * dot(x, q.strides[3], y, k.strides[3]);
    if (call.least_norm) {
      product /= std::max<double>(std::sqrt(dot(x, q.strides[3], x, q.strides[3])), *call.least_norm) *
                 std::max<double>(std::sqrt(dot(y, k.strides[3], y, k.strides[3])), *call.least_norm);
    }
    auto score = static_cast<float>(product);
    for (size_t i = 0; i < terms_.size(); ++i) {
      const float bias = biases_[i].at(a, b, query, key);
      score = terms_[i].replaces && bias != 0 ? bias : score + bias;
    }
    return call.causal_offset && key > query + *call.causal_offset ? score - kInf : score;
  }

  std::vector<double> plain_weights(int64_t a, int64_t b, int64_t query) {
    std::vector<double> weights(call.keys);
    double peak = -kInf;
    bool spoilt = false;
    for (int64_t key = 0; key < call.keys; ++key) {
      weights[key] = plain_score(a, b, query, key);
      peak = std::max(peak, weights[key]);
      spoilt = spoilt || std::isnan(weights[key]);
    }
    for (double& weight : weights) weight = std::exp(weight - peak);
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    const bool empty = peak == -kInf && !spoilt;
    const bool zero = std::isnan(sum) && (empty ? call.zero_empty_rows : call.zero_nan_rows);
    for (double& weight : weights) weight = zero ? 0 : weight / sum;
    return weights;
  }

  Chance chance_;
  std::array<int64_t, 2> batch_{};
  std::deque<Operand> biases_;
  std::vector<ScoreBias> terms_;
};

TEST(AttentionKernel, EqualsThePlainFormulaOnRandomViews) {
  for (int seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    Chance sizes(seed);
    const int64_t queries = sizes.upto(sizes.among({5, 5, 20, 60}));
    const int64_t keys = sizes.upto(queries < 6 ? 280 : 40);
    AttentionCase test(seed, queries, keys, sizes.one_in(8) ? 32 * (1 + sizes.upto(2)) : sizes.upto(19));
    for (int64_t count = sizes.upto(2); count > 0; --count) test.add_bias(sizes.upto(15));
    if (sizes.one_in(4)) test.call.least_norm = sizes.among({1e-12F, 2.0F});
    if (sizes.one_in(3)) test.call.causal_offset = sizes.upto(keys + 6) - 3;
    test.call.zero_empty_rows = sizes.one_in(2);
    ASSERT_NO_FATAL_FAILURE(test.check());
  }
}

TEST(AttentionKernel, InInt16IsWithinTheRoundingOfHalves) {
  for (const Left left : {Left::Int16, Left::PairedInt16}) {
    for (int seed = 0; seed < 12 && scaled_tile(left) != nullptr; ++seed) {
      SCOPED_TRACE(seed);
      Chance sizes(seed);
      AttentionCase test(seed, 5 + sizes.upto(45), 20 + sizes.upto(250), 8 + sizes.upto(25));
      test.call.shortcut = scaled_tile(left);
      test.tolerance = 5e-4;
      if (seed % 3 == 0)
        test.add_mask(3, -kInf, false, [](int64_t query, int64_t key) { return key < 9 * query; });
      if (seed % 4 == 1) test.call.causal_offset = sizes.upto(200);
      if (seed == 2) test.v.at(0, 0, 3, 0) = kInf;
      if (seed == 7) test.k.at(0, 0, 3, 0) = std::nanf("");
      if (seed == 8) test.q.at(0, 0, 3, 0) = 1e20F;
      if (seed == 10) test.call.least_norm = 1e-12F;
      test.call.zero_empty_rows = seed % 2 == 0;
      ASSERT_NO_FATAL_FAILURE(test.check());
    }
  }
}

TEST(AttentionKernel, InInt16AKeyWithNoValuesDrownsNoOthers) {
  if (scaled_tile(Left::Int16) == nullptr) GTEST_SKIP() << "the target has no such tile";
  AttentionCase test(1, 20, 128, 32);
  test.call.shortcut = scaled_tile(Left::Int16);
  // The first key takes all but a thousandth of the weight.
  Operand& bias = test.add_bias(7);
  std::ranges::fill(bias.data, -12.0F);
  bias.at(0, 0, 0, 0) = 0;
  for_each_index(Shape{test.call.batch[0], test.call.batch[1], test.call.value_width},
                 [&](Extents i) { test.v.at(i[0], i[1], 0, i[2]) = 0; });
  for (float& x : test.k.data) x /= 8;
  test.tolerance = 2e-7;
  test.check();
}

TEST(AttentionKernel, SkipsNothingThatAMaskKeeps) {
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Chance sizes(seed);
    const int64_t keys = 72 + sizes.upto(200);
    AttentionCase test(seed, 1 + sizes.upto(40), keys, 2);
    const int64_t low = sizes.upto(keys) - 30;
    const int64_t high = low + sizes.upto(keys);
    const int64_t slope = sizes.upto(3);
    const bool inside = !sizes.one_in(4);
    const bool replaces = sizes.one_in(3);
    if (sizes.one_in(5)) test.add_bias(3);
    const float fill = sizes.among({-kInf, kLowest, replaces ? -1e4F : -1e12F});
    test.add_mask(sizes.upto(7), fill, replaces, [&](int64_t query, int64_t key) {
      return inside == (key >= low && key < high + slope * query);
    });
    if (sizes.one_in(3)) test.call.causal_offset = sizes.upto(keys) - 9;
    if (sizes.one_in(6)) test.call.least_norm = 1e-12F;
    test.call.zero_empty_rows = sizes.one_in(2);
    ASSERT_NO_FATAL_FAILURE(test.check());
  }
}

TEST(AttentionKernel, HiddenKeysStillCountIfHugeOrNotFinite) {
  for (int seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    AttentionCase test(seed, seed < 18 ? 9 : 2, 150, 1);
    test.add_mask(3, -1e4F, false, [](int64_t /*query*/, int64_t key) { return key < 40; });
    if (seed % 2 == 0) test.call.causal_offset = 20;
    if (seed % 3 == 0) test.k.at(0, 0, 140, 0) = 1e9F;
    if (seed % 3 == 1) test.k.at(0, 0, 140, 0) = std::nanf("");
    if (seed % 3 == 2) test.v.at(0, 0, 140, 0) = kInf;
    test.call.zero_empty_rows = seed % 4 < 2;
    test.call.zero_nan_rows = seed % 4 == 1;
    ASSERT_NO_FATAL_FAILURE(test.check());
  }
}

TEST(AttentionKernel, MergesTheSpansOfALongCache) {
  for (int seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Chance sizes(seed);
    const int64_t keys = 300 + sizes.upto(1500);
    AttentionCase test(seed, 1 + sizes.upto(3), keys, sizes.among({5, 16, 64}));
    const int64_t low = sizes.upto(keys + 100);
    test.add_mask(sizes.upto(7), sizes.among({-kInf, kLowest}), false,
                  [&](int64_t /*query*/, int64_t key) { return key >= low; });
    if (seed % 5 == 1) test.k.at(0, 0, sizes.upto(keys - 1), 0) = std::nanf("");
    if (seed % 7 == 2) test.v.at(0, 0, sizes.upto(keys - 1), 0) = kInf;
    if (sizes.one_in(3)) test.call.causal_offset = sizes.upto(keys);
    test.call.zero_empty_rows = sizes.one_in(2);
    test.call.zero_nan_rows = test.call.zero_empty_rows && sizes.one_in(2);
    ASSERT_NO_FATAL_FAILURE(test.check());
  }
}

TEST(AttentionKernel, CarriesCachesAndReadsThemAsStored) {
  static ThreadPool pool(3);
  for (int seed = 0; seed < 36; ++seed) {
    SCOPED_TRACE(seed);
    Chance chance(seed);
    const DType dtype = std::array{DType::F32, DType::F16, DType::BF16}[seed % 3];
    const int64_t queries = chance.among({1, 1, 3, 7});
    const int64_t keys = 1 + chance.upto(600);
    const int64_t width = chance.among({3, 24, 64});
    const Shape batch = {2, chance.among({1, 3, 19})};
    std::vector<double> numbers(2 * keys * width);
    for (double& number : numbers) number = chance.real();
    numbers.back() = seed % 4 == 0 ? kInf : 1e-6;
    const Tensor past(dtype, {2, keys, width});
    store(dtype, std::span<const double>(numbers), past.data());
    const std::vector<double> rounded = to_reals(past);
    const std::vector<float> floats(rounded.begin(), rounded.end());
    std::vector<float> q(count_of(batch) * queries * width);
    for (float& number : q) number = chance.real();

    const Shape rows = dense_strides(Shape{batch[0], batch[1], queries, width});
    const Shape shared = {keys * width, 0, width, 1};
    const Shape none(4);
    const float scale = 0.3F;
    std::vector<float> expected(q.size());
    Attention call{.batch = batch,
                   .queries = queries,
                   .keys = keys,
                   .width = width,
                   .value_width = width,
                   .q = {q.data(), rows.data()},
                   .k = {floats.data(), shared.data()},
                   .v = {floats.data(), shared.data()},
                   .out = expected.data(),
                   .out_strides = rows.data(),
                   .scale = {&scale, none.data()}};
    attend(call, ThreadPool::serial());

    const std::array presents = {past.clone(), past.clone()};
    Caches caches{dtype,
                  {presents[0].data(), shared.data(), past.data(), shared.data()},
                  {presents[1].data(), shared.data(), past.data(), shared.data()}};
    caches.carried = carriable_rows(call, caches, keys - 1);
    ASSERT_EQ(caches.carried > 0, queries < 7 && keys > 16);
    for (const Tensor& present : presents) {
      for (const size_t start : {size_t{0}, past.bytes() / 2})
        std::memset(present.data() + start, 0xFF, caches.carried * width * size_of(dtype));
    }
    std::vector<float> found(q.size());
    call.out = found.data();
    attend(call, caches, pool);
    EXPECT_EQ(std::memcmp(found.data(), expected.data(), q.size() * sizeof(float)), 0);
    for (const Tensor& present : presents)
      EXPECT_EQ(std::memcmp(present.data(), past.data(), past.bytes()), 0);
  }
}

TEST(AttentionKernel, SharesLongSequencesBetweenThreads) {
  AttentionCase test(1, 230, 230, 3);
  test.call.causal_offset = 0;
  test.check();
}

class RecurrenceCase {
 public:
  explicit RecurrenceCase(int seed) : chance_(seed) {
    using enum Cell;
    layer_ = {.cell = chance_.among({Tanh, Relu, Gru, GruResetFirst, Lstm}),
              .steps = chance_.upto(5),
              .directions = 1 + chance_.upto(1),
              .batch = chance_.upto(seed % 20 == 0 ? 2 : 13),
              .hidden = seed % 20 == 0 ? 200 : 1 + chance_.upto(36),
              .backwards = chance_.one_in(2)};
    width_ = gate_count(layer_.cell) * layer_.hidden;
    rows_ = layer_.directions * layer_.batch;
    weights_ =
        floats(layer_.directions * width_ * layer_.hidden, 1 / std::sqrt(static_cast<float>(layer_.hidden)));
    projected_ = floats(layer_.steps * rows_ * width_, 2);
    bias_ = floats(layer_.directions * layer_.hidden, 1);
    for (int64_t i = 0; i < layer_.batch; ++i)
      lengths_.push_back(seed % 3 == 0 ? chance_.upto(layer_.steps) : layer_.steps);
    if (seed % 3 == 0) layer_.lengths = lengths_.data();
    layer_.projected = {projected_.data(), {rows_ * width_, width_, layer_.directions * width_}};
    layer_.candidate_bias = bias_.data();
  }

  void check() {
    static ThreadPool pool(3);
    const int64_t hidden = layer_.hidden;
    const int64_t size = packed_recurrent_size(layer_.cell, hidden);
    const Scratch packed(layer_.directions * size * sizeof(float));
    for (int64_t d = 0; d < layer_.directions; ++d) {
      pack_recurrent(layer_.cell, hidden, &weights_[d * width_ * hidden], packed.as<float>() + d * size);
    }
    std::vector<float> outputs(layer_.steps * rows_ * hidden, kSentinel);
    const std::vector<float> initial = floats(2 * rows_ * hidden, 1);
    std::vector<float> states = initial;
    layer_.packed_weights = packed.as<float>();
    layer_.outputs = {outputs.data(), {rows_ * hidden, layer_.batch * hidden, hidden}};
    layer_.state = states.data();
    layer_.cell_state = states.data() + rows_ * hidden;
    run_recurrence(layer_, pool);
    for (int64_t row = 0; row < rows_; ++row) {
      const int64_t direction = row / layer_.batch;
      const int64_t sequence = row % layer_.batch;
      const int64_t length = lengths_[sequence];
      Vector h(initial.begin() + row * hidden, initial.begin() + (row + 1) * hidden);
      Vector c(initial.begin() + (rows_ + row) * hidden, initial.begin() + (rows_ + row + 1) * hidden);
      for (int64_t step = 0; step < layer_.steps; ++step) {
        const bool back = layer_.backwards && direction == layer_.directions - 1 && step < length;
        const int64_t time = back ? length - 1 - step : step;
        if (step < length) h = advance(direction, layer_.projected.at(time, direction, sequence), h, c);
        ASSERT_TRUE(
            matches(layer_.outputs.at(time, direction, sequence), step < length ? h : Vector(hidden)));
      }
      ASSERT_TRUE(matches(layer_.state + row * hidden, h));
      ASSERT_TRUE(matches(layer_.cell_state + row * hidden, c));
    }
  }

 private:
  using Vector = std::vector<double>;

  static bool matches(const float* found, const Vector& expected) {
    return std::equal(found, found + expected.size(), expected.begin(),
                      [](float x, double y) { return close(x, y); });
  }

  std::vector<float> floats(int64_t count, float scale) {
    std::vector<float> values(count);
    for (float& value : values) value = scale * chance_.real();
    return values;
  }

  Vector advance(int64_t direction, const float* x, const Vector& h, Vector& c) const {
    const int64_t n = layer_.hidden;
    const auto product = [&](int64_t unit, const Vector& state) {
      return std::inner_product(state.data(), state.data() + n, &weights_[(direction * width_ + unit) * n],
                                0.0);
    };
    const auto gate = [&](int64_t unit) { return 1 / (1 + std::exp(-x[unit] - product(unit, h))); };
    Vector next(n);
    Vector reset = h;
    for (int64_t i = 0; i < n && layer_.cell == Cell::GruResetFirst; ++i) reset[i] *= gate(n + i);
    for (int64_t i = 0; i < n; ++i) {
      if (layer_.cell == Cell::Lstm) {
        c[i] = gate(2 * n + i) * c[i] + gate(i) * std::tanh(x[3 * n + i] + product(3 * n + i, h));
        next[i] = gate(n + i) * std::tanh(c[i]);
      } else if (width_ == n) {
        const double sum = x[i] + product(i, h);
        next[i] = layer_.cell == Cell::Tanh ? std::tanh(sum) : std::max(sum, 0.0);
      } else {
        double recurrent = product(2 * n + i, reset);
        if (layer_.cell == Cell::Gru) recurrent = gate(n + i) * (recurrent + bias_[direction * n + i]);
        next[i] = std::lerp(std::tanh(x[2 * n + i] + recurrent), h[i], gate(i));
      }
    }
    return next;
  }

  Chance chance_;
  Recurrence layer_;
  int64_t width_, rows_;
  std::vector<float> weights_, projected_, bias_;
  std::vector<int64_t> lengths_;
};

TEST(Lockstep, RunsEachShareOnceAfterTheRoundBefore) {
  constexpr int64_t kRounds = 300;
  constexpr int64_t kShares = 4;
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    std::vector<int64_t> counts((kRounds + 1) * kShares);
    run_in_lockstep(pool, kRounds, kShares, [&](int64_t round, int64_t share) {
      const int64_t* before = &counts[round * kShares];
      counts[(round + 1) * kShares + share] += *std::min_element(before, before + kShares) + 1;
    });
    for (int64_t i = 0; i < std::ssize(counts); ++i) ASSERT_EQ(counts[i], i / kShares);
  }
}

TEST(RecurrentKernel, EqualsThePlainFormula) {
  for (int seed = 0; seed < 160; ++seed) {
    SCOPED_TRACE(seed);
    ASSERT_NO_FATAL_FAILURE(RecurrenceCase(seed).check());
  }
}

}  // namespace
}  // namespace unbent::kernels
