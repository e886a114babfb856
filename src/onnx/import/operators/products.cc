#include "onnx/import/operators/activations.h"
#include "onnx/import/operators/reading.h"
#include "ops/linear_attention.h"
#include "ops/movement.h"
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

/// Each group multiplies only the rows that chose it.
void grouped_matmul(Context& c) {
  constexpr int64_t kMostGroups = 4096;
  const Expr x = input(c, 0, 2);
  const Expr weights = transposed_if(c.flag("transB"), input(c, 1, 3));
  const Dim choices = input(c, 2, 2)->dim(1);
  const Expr chosen = index_input(c, 2).reshape({x->dim(0) * choices});
  const int64_t groups = c.concrete(weights->dim(0));
  if (groups > kMostGroups) fail("at most {} groups are supported, but there are {}", kMostGroups, groups);
  Expr y = zero(c.b, x->dtype()).expand({chosen->dim(0), weights->dim(2)});
  for (int64_t group = 0; group < groups; ++group) {
    const Expr places = true_positions(equals(chosen, group));
    Expr rows = x.gather(places / choices, 0).matmul(weights.at(0, group));
    if (c.has_input(3)) rows = rows + input(c, 3, 2).at(0, group);
    y = y.with(c.b.add(ops::ScatterND(ops::Reduction::None), {y, places.unsqueeze(1), rows}));
  }
  c.set_output(y.reshape({x->dim(0), choices, weights->dim(2)}));
}

/// From [batch, steps, heads * width] to [batch, steps, heads * repeats, width], in float32.
Expr by_heads(const Expr& x, int64_t heads, int64_t repeats) {
  const Dims steps = dims_between(x, 0, 2);
  const Dim width = floor_div(x->dim(2), heads);
  const Expr split = x.to(DType::F32).reshape(joined(steps, {heads, 1, width}));
  return split.expand(joined(steps, {heads, repeats, width}))
      .reshape(joined(steps, {heads * repeats, width}));
}

void linear_attention(Context& c) {
  const std::string_view rule = choice(c, "update_rule", {"gated_delta", "linear", "gated", "delta"});
  const int64_t key_heads = positive(c, "kv_num_heads");
  const int64_t heads = c.integer("v_num_heads", 0) == 0 ? key_heads : positive(c, "v_num_heads");
  const Expr keys = by_heads(input(c, 1, 3), key_heads, heads / key_heads);
  const Expr values = by_heads(input(c, 2, 3), heads, 1);
  const Dims rates = dims_between(values, 0, 3);
  const Dim rows = keys->dim(3);
  const Expr queries = by_heads(input(c, 0, 3), key_heads, heads / key_heads)
                           .reshape(joined(rates, {positive(c, "q_num_heads") / key_heads, rows}));
  const Expr one = ExprOrNumber(1).beside(keys);
  const Expr decays = rule.starts_with("gated") ? by_heads(input(c, 4, 3), heads, 1).apply(Fn::Exp) : one;
  const Expr rate = rule.ends_with("delta") ? input(c, 5, 3).to(DType::F32) : one;
  const Expr past = c.has_input(3) ? input(c, 3, 4) : zero(c.b, c.input(0)->dtype());
  const Expr state = past.to(DType::F32).expand({rates[0], heads, rows, values->dim(3)});

  const Values results =
      c.b.add_all(std::make_shared<ops::LinearAttention>(rule.ends_with("delta"), c.wants(2)),
                  {queries, keys, decays.expand(keys->shape()), values, rate.expand(rates), state});
  const Expr scale = c.real("scale", 0) != 0 ? one * c.real("scale") : 1 / (one * rows).apply(Fn::Sqrt);
  const Expr y = scale * one.with(results[0]);
  c.set_output(y.reshape({rates[0], rates[1], product(dims_between(y, 2, 5))}).to(c.input(0)->dtype()));
  for (size_t i = 1; i < results.size(); ++i) c.set_output(i, one.with(results[i]).to(past->dtype()));
}

void determinant(Context& c) { c.set_output(c.b.add(ops::Determinant(), {c.input(0)})); }

constexpr Operator kTable[] = {
    {"Det", determinant},
    {"Gemm", gemm, {3, "alpha beta transA transB"}},
    {"GroupedMatMul", grouped_matmul, {4, "transB"}},
    {"LinearAttention", linear_attention, {6, "kv_num_heads q_num_heads scale update_rule v_num_heads"}},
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
