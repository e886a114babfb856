#include "ops/random.h"

#include <mutex>
#include <random>

#include "base/cancellation.h"
#include "base/platform/fork.h"
#include "ops/inference.h"

namespace unbent::ops {

namespace {

struct Generator {
  /// 53 bits from two draws: the Mersenne Twister's published rule, so that ONNX's seeded examples repeat.
  double uniform() {
    const uint64_t high = engine() >> 5;
    return static_cast<double>(high << 26 | engine() >> 6) * 0x1p-53;
  }

  std::mt19937 engine;
  std::normal_distribution<double> normal;
  /// The process that chose the seed, unless the model did.
  std::optional<uint32_t> seeded_in;
};

Generator unseeded() {
  std::random_device entropy;
  std::seed_seq seed{entropy(), entropy(), entropy(), entropy()};
  return {.engine = std::mt19937(seed), .seeded_in = process_generation()};
}

}  // namespace

struct Random::Stream {
  explicit Stream(const Generator& generator) : generator(generator) {}

  WorkMutex drawing;
  Generator generator;
};

Random::Random(Distribution distribution, Dims shape, std::optional<uint32_t> seed)
    : distribution_(distribution),
      shape_(std::move(shape)),
      stream_(std::make_shared<Stream>(seed ? Generator{std::mt19937(*seed)} : unseeded())) {}

Facts Random::infer(Inference& in) const {
  expect_tensors(in, 0);
  for (const Dim& size : shape_) require_not_negative(in, size, "a size");
  return {tensor_fact(DType::F64, shape_)};
}

std::vector<Datum> Random::evaluate(const Evaluation& call) const {
  const Tensor out = call.allocate();
  const std::scoped_lock drawing(stream_->drawing);
  const bool inherited = stream_->generator.seeded_in.value_or(process_generation()) != process_generation();
  // A copy, so that a fork or a cancellation finds the stream as it was.
  Generator generator = inherited ? unseeded() : stream_->generator;
  for_each_polled(0, out.count(), [&](int64_t i) {
    out.data<double>()[i] =
        distribution_ == Distribution::Normal ? generator.normal(generator.engine) : generator.uniform();
  });
  const BriefLock lock;
  stream_->generator = generator;
  return {out};
}

}  // namespace unbent::ops
