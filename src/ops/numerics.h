#pragma once

#include "ir/op.h"

// Algorithms on floats that primitives could only express slowly. Each computes in float64.

namespace unbent::ops {

/// The discrete Fourier transform of [..., n, 2], whose last axis holds real and imaginary parts. The
/// inverse divides by n.
struct Fourier final : Op {
  explicit Fourier(bool inverse) : inverse(inverse) {}

  std::string_view name() const override { return "Fourier"; }
  void fields(Fields& f) override { f("inverse", inverse); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;

  bool inverse;
};

/// From [..., n, n] to [...].
struct Determinant final : Op {
  std::string_view name() const override { return "Determinant"; }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
};

/// The logarithm of the running sum of exponentials along the last axis.
struct RunningLogSumExp final : Op {
  std::string_view name() const override { return "RunningLogSumExp"; }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
};

}  // namespace unbent::ops
