#pragma once

#include "onnx/import/operators/reading.h"
#include "ops/dequantise.h"

// What the operators on quantised tensors share.

namespace unbent::onnx {

/// A scale or zero point with the rank of `x`. A vector runs along `axis`.
Expr parameter_for(const Expr& x, const Expr& parameter, int axis);

/// An input that is the zero point of `x`, with its rank; 0 if it is absent.
Expr zero_point(const Context& c, size_t index, const Expr& x, int axis);

/// The three have one rank. The result is float32, unless the scales are int32.
Expr dequantised(const Expr& codes, const Expr& scales, const Expr& zeros,
                 const ops::Dequantise& format = ops::Dequantise());

/// To float32, for the inputs that hold the codes, their scale and, optionally, their zero point.
Expr dequantised_input(const Context& c, size_t codes, size_t scale, size_t zero, int axis = 0);

/// The first `count` zero points along the last axis, as float32. Those of uint8 are packed.
Expr unpacked_zeros(const Context& c, const Expr& zeros, int bits, const Dim& count);

/// The zero point of unsigned codes that come with none, as float32.
Expr middle_code(const Context& c, int bits, int rank);

/// To the dtype of `zeros`.
Expr quantised(const Expr& x, const Expr& scales, const Expr& zeros, bool saturate = true);

/// For the inputs that hold one scale and, next, a zero point; without that, to `dtype`.
Expr quantised_output(const Context& c, const Expr& y, size_t scale, DType dtype);

/// What the codes of a dynamic quantiser stand for, so that a product with it is one of integers.
Expr rounded_dynamically(const Expr& x);

}  // namespace unbent::onnx
