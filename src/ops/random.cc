#include "ops/random.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <numbers>
#include <random>

#include "base/cancellation.h"
#include "base/elements.h"
#include "base/platform/fork.h"
#include "ir/storable.h"
#include "ops/inference.h"

namespace unbent::ops {
namespace {

Fact fact_of_draws(Inference& in, DType dtype, const Dims& shape) {
  expect_tensors(in, 0);
  for (const Dim& size : shape) require_not_negative(in, size, "a size");
  return tensor_fact(dtype, shape);
}

}  // namespace

struct Random::Stream {
  RandomSeries series;
  /// The process that chose the key, or 0 if none has yet. Nothing if the model did.
  std::optional<uint32_t> keyed_in;
};

Random::Random(Distribution distribution, DType dtype, Dims shape, std::optional<uint32_t> seed)
    : distribution_(distribution),
      dtype_(dtype),
      shape_(std::move(shape)),
      stream_(std::make_shared<Stream>(seed ? Stream{.series = {.key = *seed}} : Stream{.keyed_in = 0})) {}

Facts Random::infer(Inference& in) const {
  UNBENT_CHECK(dtype_ == DType::F32 || dtype_ == DType::F64);
  return {fact_of_draws(in, dtype_, shape_)};
}

RandomSeries Random::take(int64_t count) const {
  const BriefLock lock;
  if (stream_->keyed_in.value_or(process_generation()) != process_generation()) {
    std::random_device entropy;
    *stream_ = {{.key = std::uniform_int_distribution<uint64_t>()(entropy)}, process_generation()};
  }
  const RandomSeries taken = stream_->series;
  stream_->series.start += count + count % 2;
  return taken;
}

std::vector<Datum> Random::evaluate(const Evaluation& call) const {
  const Tensor out = call.allocate();
  const RandomSeries series = take(out.count());
  const auto uniform = [&](int64_t i) -> double {
    if (dtype_ == DType::F64) return series.at(i).uniform();
    const RandomBits bits = series.at(i / 2);
    return RandomBits::uniform(i % 2 == 0 ? bits.first : bits.second);
  };
  const auto normal = [&](int64_t i) {
    const double angle = 2 * std::numbers::pi * (uniform(i | 1) - 0.5);
    return std::sqrt(-2 * std::log(1 - uniform(i & ~1))) * (i % 2 == 0 ? std::cos(angle) : std::sin(angle));
  };
  for_each_polled(0, out.count(), [&](int64_t i) {
    set_real(out, i, distribution_ == Distribution::Normal ? normal(i) : uniform(i));
  });
  return {out};
}

struct RandomTwister::Stream {
  explicit Stream(uint32_t seed) : engine(seed) {}

  WorkMutex drawing;
  std::mt19937 engine;
};

RandomTwister::RandomTwister(Dims shape, uint32_t seed)
    : shape_(std::move(shape)), stream_(std::make_shared<Stream>(seed)) {}

Facts RandomTwister::infer(Inference& in) const { return {fact_of_draws(in, DType::F64, shape_)}; }

std::vector<Datum> RandomTwister::evaluate(const Evaluation& call) const {
  const Tensor out = call.allocate();
  const std::scoped_lock drawing(stream_->drawing);
  // A copy, so that a fork or a cancellation finds the stream as it was.
  std::mt19937 engine = stream_->engine;
  for_each_polled(0, out.count(), [&](int64_t i) {
    const uint64_t high = engine() >> 5;
    out.data<double>()[i] = static_cast<double>(high << 26 | engine() >> 6) * 0x1p-53;
  });
  const BriefLock lock;
  stream_->engine = engine;
  return {out};
}

Facts PickClasses::infer(Inference& in) const {
  expect_tensors(in, 2);
  expect_dtype(in[0], DType::F32, "the weights");
  expect_rank(in[0], 2, "the weights");
  expect_dtype(in[1], DType::F64, "the draws");
  expect_rank(in[1], 2, "the draws");
  in.require(less(0, in[0].shape[1]), "expected at least one class, found none");
  return {tensor_fact(DType::I64,
                      {agree(in, in[0].shape[0], in[1].shape[0], "the number of rows"), in[1].shape[1]})};
}

std::vector<Datum> PickClasses::evaluate(const Evaluation& call) const {
  const Tensor weights = call.dense(0);
  const Tensor draws = call.dense(1);
  const Tensor out = call.allocate();
  const int64_t classes = weights.shape()[1];
  const int64_t samples = out.shape()[1];
  const Tensor sums(DType::F64, {classes});
  auto* first = sums.data<double>();
  WorkMeter meter;
  for (int64_t row = 0; row * samples < out.count(); ++row) {
    meter.add(classes + samples);
    double total = 0;
    for_each_polled(0, classes, [&](int64_t i) { first[i] = total += real_at(weights, row * classes + i); });
    for_each_polled(row * samples, (row + 1) * samples, [&](int64_t i) {
      out.data<int64_t>()[i] =
          std::upper_bound(first, first + classes - 1, real_at(draws, i) * total) - first;
    });
  }
  return {out};
}

const Storable kStorable{PickClasses()};

}  // namespace unbent::ops
