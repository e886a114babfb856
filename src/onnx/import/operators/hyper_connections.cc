// Operators on several residual streams, as [..., branches, width], and the gates around them.

#include "onnx/import/operators/reading.h"
#include "ops/norms.h"

namespace unbent::onnx {
namespace {

Expr split_last(const Expr& x, const Dim& parts) {
  return x.reshape(joined(dims_between(x, 0, x->rank() - 1), {parts, floor_div(x->dim(-1), max(parts, 1))}));
}

/// With num_branches, the first input has them side by side.
Expr streams_of(const Context& c) {
  if (c.integer("num_branches", 0) == 0) return input_of_rank_from(c, 0, 2).to(DType::F32);
  return split_last(input_of_rank_from(c, 0, 1), positive(c, "num_branches")).to(DType::F32);
}

/// One for each branch or for each element.
Expr gates_of(const Context& c, size_t index, const Expr& streams) {
  const Expr given = input_of_rank_from(c, index, 1).to(DType::F32);
  return (given->rank() < streams->rank() ? split_last(given, streams->dim(-2)) : given)
      .expand(streams->shape());
}

void set_like_input(Context& c, size_t output, const Expr& y) {
  c.set_output(output, y.reshape(c.input(0)->shape()).to(c.input(0)->dtype()));
}

/// By the scales at an input, which may be those of one branch or of all, or absent.
Expr normalised(const Context& c, const Expr& x, size_t scales) {
  const Expr none = zero(c.b, DType::F32).with_rank(x->rank());
  const Values operands = {x.to(DType::F32), none + 1, none};
  const Expr y =
      x.with(c.b.add(ops::Norm(ops::NormKind::Rms, {x->rank() - 1}, c.real("epsilon", 1e-5F)), operands));
  if (!c.has_input(scales)) return y;
  const Dim rows = floor_div(product(c.input(scales)->shape()), max(x->dim(-1), 1));
  return y * input(c, scales).reshape({rows, x->dim(-1)}).to(DType::F32);
}

void branchwise_rms_norm(Context& c) { set_like_input(c, 0, normalised(c, streams_of(c), 1)); }

void pre_mix(Context& c) {
  const Expr x = streams_of(c);
  c.set_output(
      ((x * gates_of(c, 1, x)).sum({-2}).squeeze(-2) * c.real("reduction_scale", 1)).to(c.input(0)->dtype()));
}

/// The streams, each as a sum of them all.
Expr mixed_streams(const Context& c, const Expr& x) {
  constexpr int64_t kFewBranches = 4;
  const int64_t branches = x->dim(-2).value();
  const Expr given = input(c, 3, x->rank()).to(DType::F32);
  const Expr weights = given.reshape(joined(dims_between(given, 0, x->rank() - 2), {branches, branches}));
  if (branches == 0 || branches > kFewBranches) return weights.move_axis(-1, -2).matmul(x);
  // One element-wise pass, which reads half floats as they are stored.
  const Expr stored = c.input(0)->rank() == x->rank() ? input(c, 0) : x;
  const auto term = [&](int64_t branch) {
    return weights.at(-2, branch).unsqueeze(-1) * stored.slice(-2, branch, 1).to(DType::F32);
  };
  Expr sum = term(0);
  for (int64_t branch = 1; branch < branches; ++branch) sum = sum + term(branch);
  return sum;
}

void post_mix(Context& c) {
  const Expr streams = streams_of(c);
  Dims shape = streams->shape();
  shape.end()[-2] = c.concrete(streams->dim(-2));
  const Expr x = streams.reshape(shape);
  const Expr update = input(c, 1, x->rank() - 1).unsqueeze(-2).to(DType::F32);
  const Expr y = (c.has_input(3) ? mixed_streams(c, x) : x) + gates_of(c, 2, x) * update;
  c.set_output(
      y.reshape(c.input(0)->rank() == x->rank() ? shape : c.input(0)->shape()).to(c.input(0)->dtype()));
}

/// To the dtype of the first input and back. Unlike a plain Cast, this rounds even where halves are widened.
Expr rounded(const Context& c, const Expr& x) {
  const DType dtype = c.input(0)->dtype();
  return dtype == DType::F16 || dtype == DType::BF16 ? x.convert(Fn::CastUnsaturated, dtype).widened() : x;
}

void scaled_silu(Context& c) {
  const Expr x = input(c, 0).widened();
  const Expr z = rounded(c, c.has_input(1) ? x * scalar_input(c, 1).to(x->dtype()) : x * c.real("alpha", 1));
  set_like_input(c, 0, z * rounded(c, z.apply(Fn::Sigmoid)));
}

void engram_gate(Context& c) {
  const Expr keys = normalised(c, input(c, 0, 4), 3);
  const Expr root = ExprOrNumber(keys->dim(3)).beside(keys).apply(Fn::Sqrt);
  const Expr match = (keys * normalised(c, input(c, 1, 4), 4)).sum({3}) / root;
  const Expr gate =
      (match.apply(Fn::Sign) * maximum(match.apply(Fn::Abs), 1e-6).apply(Fn::Sqrt)).apply(Fn::Sigmoid);
  const Expr y = gate * input(c, 2, 3).to(DType::F32).unsqueeze(2);
  set_like_input(c, 0, y);
  if (!c.wants(1)) return;
  if (!c.has_input(5)) fail("the normalised output needs conv_norm_scale");
  set_like_input(c, 1, normalised(c, rounded(c, y), 5));
}

constexpr Operator kTable[] = {
    {"BranchwiseRMSNorm", branchwise_rms_norm, {2, "epsilon num_branches"}, 1, kMicrosoft},
    {"EngramGate", engram_gate, {6, "epsilon"}, 1, kMicrosoft},
    {"HyperConnectionPostMix", post_mix, {4, "num_branches"}, 1, kMicrosoft},
    {"HyperConnectionPreMix", pre_mix, {2, "num_branches reduction_scale"}, 1, kMicrosoft},
    {"ScaledSiLU", scaled_silu, {2, "alpha"}, 1, kMicrosoft},
};

}  // namespace

Operators hyper_connection_operators() { return kTable; }

}  // namespace unbent::onnx
