#include "onnx/import/operators/quantising.h"

#include "ops/byte_scale.h"

namespace unbent::onnx {

Expr parameter_for(const Expr& x, const Expr& parameter, int axis) {
  if (product(parameter->shape()) == 1) return parameter.reshape(Dims(x->rank(), 1));
  if (parameter->rank() != 1) return parameter.with_rank(x->rank());
  return parameter.placed(ops::normal_axis(axis, x->rank()), x->rank());
}

Expr zero_point(const Context& c, size_t index, const Expr& x, int axis) {
  return parameter_for(x, c.has_input(index) ? input(c, index) : zero(c.b, x->dtype()), axis);
}

Expr dequantised(const Expr& codes, const Expr& scales, const Expr& zeros, const ops::Dequantise& format) {
  Builder& b = codes.builder();
  const Values operands{codes, scales->dtype() == DType::I32 ? scales : scales.to(DType::F32), zeros};
  // A bias or the scale of a norm is small, and more use as a constant.
  const bool folds = codes->rank() <= 1 && codes->constant() != nullptr;
  Value* result = b.add(format, operands);
  return codes.with(folds ? format.decompose(b, operands)[0] : result);
}

Expr dequantised_input(const Context& c, size_t codes, size_t scale, size_t zero, int axis) {
  const Expr x = input(c, codes);
  // A vector of open length may turn out to hold one element.
  const auto fitted = [&](const Expr& parameter) {
    Dims shape = parameter->shape();
    for (size_t i = 0; i < shape.size(); ++i) {
      if (!shape[i].is_constant()) shape[i] = x->dim(static_cast<int>(i));
    }
    return parameter.expand(std::move(shape));
  };
  return dequantised(x, fitted(parameter_for(x, input(c, scale).to(DType::F32), axis)),
                     fitted(zero_point(c, zero, x, axis)));
}

Expr unpacked_zeros(const Context& c, const Expr& zeros, int bits, const Dim& count) {
  if (zeros->dtype() != DType::U8 || bits == 8) return zeros.to(DType::F32);
  // They grow only as far as the scales reach, and the kernels need them as constants.
  Builder b = c.b;
  b.fold_everything = zeros->constant() != nullptr && zeros->constant()->is_dense();
  const int rank = zeros->rank();
  const Values operands{zeros, ops::with_rank(b, ops::scalar(b, DType::F32, 1), rank),
                        zero(b, DType::U8).with_rank(rank)};
  return zeros.with(ops::Dequantise(rank - 1, 0, bits).decompose(b, operands)[0]).slice(-1, 0, count);
}

Expr middle_code(const Context& c, int bits, int rank) {
  return Expr(c.b, ops::scalar(c.b, DType::F32, 1 << (bits - 1))).with_rank(rank);
}

Expr quantised(const Expr& x, const Expr& scales, const Expr& zeros, bool saturate) {
  const DType dtype = zeros->dtype();
  const Expr ratio = (x / scales).widened();
  const Expr moved = (is_float(dtype) ? ratio : ratio.apply(Fn::Round)) + zeros.to(ratio->dtype());
  return moved.convert(saturate || !is_float(dtype) ? Fn::Cast : Fn::CastUnsaturated, dtype);
}

Expr quantised_output(const Context& c, const Expr& y, size_t scale, DType dtype) {
  return quantised(y, scalar_input(c, scale).to(y->dtype()),
                   c.has_input(scale + 1) ? scalar_input(c, scale + 1) : zero(c.b, dtype));
}

Expr rounded_dynamically(const Expr& x) {
  const ops::DynamicallyQuantised y = quantised_dynamically(x);
  return dequantised(y.codes, y.scale.with_rank(x->rank()), y.zero.with_rank(x->rank()));
}

}  // namespace unbent::onnx
