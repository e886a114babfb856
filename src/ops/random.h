#pragma once

#include "base/threefry.h"
#include "ir/op.h"

namespace unbent::ops {

/// Float32 or float64 numbers, uniform in [0, 1) or standard normal. No inputs. Each evaluation continues one
/// stream, which a seed makes repeatable from session to session.
///
/// A counter gives one float64 or two float32. Normal numbers are made in pairs of two uniform ones, by Box
/// and Muller's method.
class Random final : public Op {
 public:
  enum class Distribution : uint8_t { Uniform, Normal };
  friend constexpr auto names_of(Distribution /*any*/) { return name_list("uniform", "normal"); }

  Random(Distribution distribution, DType dtype, Dims shape, std::optional<uint32_t> seed);

  std::string_view name() const override { return "Random"; }
  void fields(Fields& f) override { f("distribution", distribution_)("dtype", dtype_)("shape", shape_); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool is_deterministic() const override { return false; }

  Distribution distribution() const { return distribution_; }
  /// Takes from the stream enough counters for `count` numbers.
  RandomSeries take(int64_t count) const;

 private:
  struct Stream;

  Distribution distribution_;
  DType dtype_;
  Dims shape_;
  std::shared_ptr<Stream> stream_;
};

/// As a uniform Random of float64, but the very numbers that NumPy's Mersenne Twister gives for the seed,
/// which ONNX's examples of Dropout expect. They cannot be drawn in parallel.
class RandomTwister final : public Op {
 public:
  RandomTwister(Dims shape, uint32_t seed);

  std::string_view name() const override { return "RandomTwister"; }
  void fields(Fields& f) override { f("shape", shape_); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool is_deterministic() const override { return false; }

 private:
  struct Stream;

  Dims shape_;
  std::shared_ptr<Stream> stream_;
};

/// Inputs: float32 weights [rows, classes], and float64 draws [rows, samples] in [0, 1). Gives for each draw
/// the int64 class at which the running sum of its row passes that fraction of the whole, or else the last.
struct PickClasses final : Op {
  std::string_view name() const override { return "PickClasses"; }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  Sensitivity sensitivity(const Values& /*inputs*/, size_t /*input*/) const override {
    return Sensitivity::Jumps;
  }
};

}  // namespace unbent::ops
