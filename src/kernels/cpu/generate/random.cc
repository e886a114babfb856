#include "kernels/cpu/generate/random.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/cancellation.h"
#include "base/memory.h"
#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/generate/random.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// Counters that are taken together: loops of a fixed length are what a compiler needs to vectorise them.
constexpr int kBatch = 64;

struct Words {
  Words(RandomSeries series, int64_t from) {
    for (int i = 0; i < kBatch; ++i) {
      const RandomBits bits = series.at(from + i);
      first[i] = bits.first;
      second[i] = bits.second;
    }
  }

  uint32_t first[kBatch];
  uint32_t second[kBatch];
};

/// Turns two uniform numbers into two normal ones, in place.
HWY_INLINE void make_normal(float* first, float* second) {
  const Floats radius = hn::Sqrt(hn::Mul(splat(-2), log(hn::Sub(splat(1), load_floats(first)))));
  // Taylor's series are short for half the angle.
  const Floats half = hn::Mul(hn::Sub(load_floats(second), splat(0.5F)), splat(std::numbers::pi_v<float>));
  const Floats square = hn::Mul(half, half);
  const Floats sine = hn::Mul(
      half, polynomial(square, -1.0F / 39916800, 1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1.0F));
  const Floats cosine = polynomial(square, 1.0F / 479001600, -1.0F / 3628800, 1.0F / 40320, -1.0F / 720,
                                   1.0F / 24, -0.5F, 1.0F);
  store_floats(hn::Mul(radius, hn::NegMulAdd(sine, sine, hn::Mul(cosine, cosine))), first);
  store_floats(hn::Mul(hn::Add(radius, radius), hn::Mul(sine, cosine)), second);
}

}  // namespace

/// `begin` is even.
void draw_floats(RandomSeries series, bool normal, int64_t begin, int64_t end, float* out) {
  for (int64_t at = begin; at < end; at += int64_t{2} * kBatch) {
    const Words words(series, at / 2);
    float first[kBatch];
    float second[kBatch];
    for (int i = 0; i < kBatch; ++i) {
      first[i] = RandomBits::uniform(words.first[i]);
      second[i] = RandomBits::uniform(words.second[i]);
    }
    for (int64_t i = 0; normal && i < kBatch; i += kFloatLanes) make_normal(first + i, second + i);
    float pairs[2 * kBatch];
    for (int64_t i = 0; i < kBatch; ++i) {
      pairs[2 * i] = first[i];
      pairs[2 * i + 1] = second[i];
    }
    std::copy_n(pairs, std::min(std::ssize(pairs), end - at), out + at);
  }
}

void draw_doubles(RandomSeries series, bool normal, int64_t begin, int64_t end, double* out) {
  for (int64_t at = begin; at < end; at += kBatch) {
    const Words words(series, at);
    const int64_t count = std::min<int64_t>(kBatch, end - at);
    double numbers[kBatch];
    for (int i = 0; i < kBatch; ++i) numbers[i] = RandomBits{words.first[i], words.second[i]}.uniform();
    for (int64_t i = 0; normal && i < count; i += 2) {
      const double radius = std::sqrt(-2 * std::log(1 - numbers[i]));
      const double angle = 2 * std::numbers::pi * (numbers[i + 1] - 0.5);
      numbers[i] = radius * std::cos(angle);
      numbers[i + 1] = radius * std::sin(angle);
    }
    std::copy_n(numbers, count, out + at);
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void draw(RandomSeries series, bool normal, const Strided& out, ThreadPool& pool) {
  constexpr int64_t kPiece = 1 << 12;
  const int64_t count = out.count();
  pool.for_ranges((count + kPiece - 1) / kPiece, 2, [&](int64_t first, int64_t last) {
    const int64_t end = std::min(count, last * kPiece);
    if (out.dtype == DType::F32) {
      UNBENT_DISPATCH(draw_floats)(series, normal, first * kPiece, end, out.as<float>());
    } else {
      UNBENT_DISPATCH(draw_doubles)(series, normal, first * kPiece, end, out.as<double>());
    }
  });
}

void pick_classes(const Strided& weights, const Strided& draws, int64_t* out, ThreadPool& pool) {
  constexpr int64_t kGrain = 1 << 14;
  const int64_t classes = weights.shape[1];
  const int64_t samples = draws.shape[1];
  pool.for_ranges(draws.shape[0], 1 + kGrain / (classes + samples), [&](int64_t begin, int64_t end) {
    const Scratch memory(classes * sizeof(double));
    auto* sums = memory.as<double>();
    for (int64_t row = begin; row < end; ++row) {
      const float* terms = weights.as<float>() + row * classes;
      double total = 0;
      for_each_polled(0, classes, [&](int64_t i) { sums[i] = total += terms[i]; });
      for_each_polled(row * samples, (row + 1) * samples, [&, whole = total](int64_t i) {
        out[i] = std::upper_bound(sums, sums + classes - 1, draws.as<double>()[i] * whole) - sums;
      });
    }
  });
}

}  // namespace unbent::kernels
#endif
