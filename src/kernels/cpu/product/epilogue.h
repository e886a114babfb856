#pragma once

#include <cmath>
#include <initializer_list>
#include <limits>

#include "kernels/cpu/activation.h"
#include "kernels/cpu/product/matrix.h"

namespace unbent::kernels {

struct MapStep;

/// Where results go, and as what type.
struct Output {
  /// Float32.
  Output(OutputRows rows = {})
      : bytes{reinterpret_cast<std::byte*>(rows.data), rows.stride * int64_t{sizeof(float)}} {}
  /// Whatever `conversion`, the one step of a Map, makes of float32: float16, say, or quantised bytes.
  /// `stride` counts elements.
  Output(void* data, int64_t stride, const MapStep& conversion);

  Output from(int64_t row, int64_t column) const {
    Output part = *this;
    part.bytes.data += row * bytes.stride + column * element_size;
    return part;
  }

  /// If there is no conversion.
  OutputRows floats() const { return as_rows_of<float>(bytes); }

  RowsOf<std::byte> bytes;
  int64_t element_size = sizeof(float);
  const MapStep* conversion = nullptr;
};

/// What a product or convolution does to its sums on their way out:
///
///   out = convert(clamp(activation(sum + bias) * gate + residual, low, high) * factor + shift)
///
/// Every part is optional. `gate` or `residual` may be a float32 output itself, with the same stride.
struct Epilogue {
  /// One for each column.
  const float* bias = nullptr;
  Activation activation;
  Rows gate;
  Rows residual;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  Output out;
  float factor = 1;
  float shift = -0.0F;

  /// The epilogue of the part of the output that starts at this element.
  Epilogue from(int64_t row, int64_t column) const {
    return {bias == nullptr ? nullptr : bias + column,
            activation,
            gate.from(row, column),
            residual.from(row, column),
            low,
            high,
            out.from(row, column),
            factor,
            shift};
  }

  /// That of the first row and of each so many rows on.
  Epilogue every(int64_t rows) const {
    Epilogue part = *this;
    for (int64_t* stride : {&part.gate.stride, &part.residual.stride, &part.out.bytes.stride})
      *stride *= rows;
    return part;
  }

  bool clamps() const {
    return low != -std::numeric_limits<float>::infinity() || high != std::numeric_limits<float>::infinity();
  }

  bool rescales() const { return factor != 1 || shift != 0 || !std::signbit(shift); }

  /// Whether it has a part that only `finish_rows` applies.
  bool is_elaborate() const { return gate.data != nullptr || out.conversion != nullptr || rescales(); }

  /// Whether a bias, a residual and a clamp are all there is, which kernels apply in registers.
  bool is_simple() const { return activation.kind == Activation::Kind::None && !is_elaborate(); }

  /// The same function, with a lone clamping activation moved to the final clamp.
  Epilogue simplified() const {
    if (activation.kind != Activation::Kind::Clamp || gate.data != nullptr || residual.data != nullptr ||
        clamps()) {
      return *this;
    }
    return {.bias = bias,
            .low = activation.alpha,
            .high = activation.beta,
            .out = out,
            .factor = factor,
            .shift = shift};
  }
};

/// Applies all of `epilogue` but its bias. It may overwrite `sums`, which may be a float32 output unless the
/// gate or residual is.
void finish_rows(const Epilogue& epilogue, OutputRows sums, int64_t rows, int64_t columns);

}  // namespace unbent::kernels
