#include "onnx/import/operators/activations.h"
#include "onnx/import/operators/reading.h"
#include "ops/numerics.h"

namespace unbent::onnx {
namespace {

Expr scaled(const Expr& x, float factor) { return factor == 1 ? x : (x.floated() * factor).to(x->dtype()); }

Expr transposed_if(bool wanted, const Expr& x) { return wanted && x->rank() > 1 ? x.move_axis(-1, -2) : x; }

void matmul(Context& c) { c.set_output(input(c, 0).matmul(c.input(1))); }

Expr general_product(const Context& c) {
  const Expr left = transposed_if(c.flag("transA"), c.opset() < 29 ? input(c, 0, 2) : input(c, 0));
  const Expr y = scaled(left.matmul(transposed_if(c.flag("transB"), input(c, 1, 2))), c.real("alpha", 1));
  const float beta = c.real("beta", 1);
  return c.has_input(2) && beta != 0 ? y + scaled(input(c, 2).with_rank(y->rank()), beta) : y;
}

void gemm(Context& c) { c.set_output(general_product(c)); }

void fused_gemm(Context& c) {
  const Expr y = general_product(c);
  c.set_output(c.has("activation") ? named_activation(c.text("activation"), y, c, "activation_") : y);
}

void fused_matmul(Context& c) {
  const auto operand = [&](size_t index, std::string_view batch_flag, std::string_view matrix_flag) {
    const Expr x = input(c, index);
    return transposed_if(c.flag(matrix_flag), c.flag(batch_flag) ? x.move_axis(0, -2) : x);
  };
  const Expr left = operand(0, "transBatchA", "transA");
  c.set_output(scaled(left.matmul(operand(1, "transBatchB", "transB")), c.real("alpha", 1)));
}

void determinant(Context& c) { c.set_output(c.b.add(ops::Determinant(), {c.input(0)})); }

constexpr Operator kTable[] = {
    {"Det", determinant},
    {"Gemm", gemm, {3, "alpha beta transA transB"}},
    {"MatMul", matmul, {2}},
    {"FusedGemm",
     fused_gemm,
     {3, "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"},
     1,
     kMicrosoft},
    {"FusedMatMul", fused_matmul, {2, "alpha transA transB transBatchA transBatchB"}, 1, kMicrosoft},
};

}  // namespace

Operators product_operators() { return kTable; }

}  // namespace unbent::onnx
