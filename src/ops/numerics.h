#pragma once

#include "ir/op.h"

// Algorithms on floats that primitives could only express slowly. Their plain definitions compute in float64.

namespace unbent::ops {

/// The discrete Fourier transform of [..., n, parts], whose last axis holds a real part and perhaps an
/// imaginary one. Gives [..., n, 2], or the first n / 2 + 1 bins if `onesided`. The inverse divides by n.
struct Fourier final : Op {
  Fourier(bool inverse, bool onesided) : inverse(inverse), onesided(onesided) {}

  std::string_view name() const override { return "Fourier"; }
  void fields(Fields& f) override { f("inverse", inverse)("onesided", onesided); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;

  bool inverse;
  bool onesided;
};

/// From [..., n, n] to [...].
struct Determinant final : Op {
  std::string_view name() const override { return "Determinant"; }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
};

/// Of each matrix in [..., n, n]. That of a singular one has infinities or NaNs.
struct MatrixInverse final : Op {
  std::string_view name() const override { return "MatrixInverse"; }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
};

/// The logarithm of the running sum of exponentials along the last axis.
struct RunningLogSumExp final : Op {
  std::string_view name() const override { return "RunningLogSumExp"; }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
};

/// The cheapest way through float32 costs [rows, columns] from the first cell to the last, by steps down,
/// right or both, as int64 rows and columns [2, cells]. It sums in float32 and breaks ties as Whisper does.
struct CheapestPath final : Op {
  std::string_view name() const override { return "CheapestPath"; }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  Sensitivity sensitivity(const Values& /*inputs*/, size_t /*input*/) const override {
    return Sensitivity::Jumps;
  }
};

}  // namespace unbent::ops
