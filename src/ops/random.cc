#include "ops/random.h"

#include <algorithm>
#include <mutex>
#include <random>

#include "ops/inference.h"

namespace unbent::ops {

struct Random::Stream {
  explicit Stream(uint32_t seed) : engine(seed) {}

  /// 53 bits from two draws: the Mersenne Twister's published rule, so that ONNX's seeded examples repeat.
  double uniform() {
    const uint64_t high = engine() >> 5;
    return static_cast<double>(high << 26 | engine() >> 6) * 0x1p-53;
  }

  std::mutex mutex;
  std::mt19937 engine;
  std::normal_distribution<double> normal;
};

Random::Random(Distribution distribution, Dims shape, std::optional<uint32_t> seed)
    : distribution_(distribution),
      shape_(std::move(shape)),
      stream_(std::make_shared<Stream>(seed ? *seed : std::random_device()())) {}

std::string Random::attributes() const {
  return fmt::format("{} {}", distribution_ == Distribution::Normal ? "normal" : "uniform",
                     to_string(shape_));
}

Facts Random::infer(Inference& in) const {
  expect_tensors(in, 0);
  for (const Dim& size : shape_) require_not_negative(in, size, "a size");
  return {tensor_fact(DType::F64, shape_)};
}

std::vector<Datum> Random::evaluate(const Evaluation& call) const {
  const Tensor out = call.allocate();
  const std::scoped_lock lock(stream_->mutex);
  std::generate_n(out.data<double>(), out.count(), [&] {
    return distribution_ == Distribution::Normal ? stream_->normal(stream_->engine) : stream_->uniform();
  });
  return {out};
}

}  // namespace unbent::ops
