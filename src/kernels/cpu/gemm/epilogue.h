#pragma once

#include <limits>

#include "kernels/cpu/activation.h"
#include "kernels/cpu/gemm/matrix.h"

namespace unbent::kernels {

/// What a product or convolution does to its sums on their way out:
///
///   out = clamp(activation(sum + bias) * gate + residual, low, high)
///
/// Every part is optional. `gate` or `residual` may be the output itself, with the same stride.
struct Epilogue {
  /// One for each column.
  const float* bias = nullptr;
  Activation activation;
  Rows gate;
  Rows residual;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  /// The epilogue of the part of the output that starts at this element.
  Epilogue from(int64_t row, int64_t column) const {
    return {bias == nullptr ? nullptr : bias + column,
            activation,
            gate.from(row, column),
            residual.from(row, column),
            low,
            high};
  }

  bool clamps() const {
    return low != -std::numeric_limits<float>::infinity() || high != std::numeric_limits<float>::infinity();
  }

  /// Whether a bias, a residual and a clamp are all there is, which kernels apply in registers.
  bool is_simple() const { return activation.kind == Activation::Kind::None && gate.data == nullptr; }

  /// The same function, with a lone clamping activation moved to the final clamp.
  Epilogue simplified() const {
    if (activation.kind != Activation::Kind::Clamp || gate.data != nullptr || residual.data != nullptr ||
        clamps()) {
      return *this;
    }
    return {.bias = bias, .low = activation.alpha, .high = activation.beta};
  }
};

/// Applies all of `epilogue` but its bias. `sums` may be `out` unless the gate or residual is.
using FinishRows = void(const Epilogue& epilogue, Rows sums, int64_t rows, int64_t columns, OutputRows out);

/// The active target's.
FinishRows finish_rows;

}  // namespace unbent::kernels
