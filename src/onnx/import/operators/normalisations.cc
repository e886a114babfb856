#include <algorithm>
#include <cfloat>
#include <cmath>

#include "onnx/import/operators/quantising.h"
#include "ops/norms.h"
#include "ops/window.h"

namespace unbent::onnx {
namespace {

using ops::NormKind;

constexpr float kDefaultEpsilon = 1e-5F;
constexpr float kMicrosoftEpsilon = 1e-12F;

/// A null scale is 1 and a null bias 0.
Expr normalised(const Expr& x, NormKind kind, std::vector<int> axes, float epsilon, Value* scale,
                Value* bias) {
  Builder& b = x.builder();
  const auto fitted = [&](Value* given, double absent) {
    return x.with(given != nullptr ? given : ops::scalar(b, x->dtype(), absent))
        .to(x->dtype())
        .with_rank(x->rank());
  };
  return x.with(b.add(ops::Norm(kind, std::move(axes), epsilon), {x, fitted(scale, 1), fitted(bias, 0)}));
}

Expr variance(const Expr& x, const std::vector<int>& axes) {
  const Expr centred = x - x.mean(axes);
  return (centred * centred).mean(axes);
}

Expr inverse_deviation(const Expr& x, NormKind kind, const std::vector<int>& axes, float epsilon) {
  return 1.0 / ((kind == NormKind::Layer ? variance(x, axes) : (x * x).mean(axes)) + epsilon).apply(Fn::Sqrt);
}

/// The output has the dtype of the scale, which only for RMS may differ from that of the input.
template <NormKind kKind>
void layer_norm(Context& c) {
  const DType dtype = c.input(1)->dtype();
  const Expr x = input(c, 0);
  const std::vector<int> axes = axes_between(axis_of(c, x->rank(), -1), x->rank());
  const float epsilon = c.real("epsilon", kDefaultEpsilon);
  c.set_output(
      normalised(x->dtype() == dtype ? x : x.widened(), kKind, axes, epsilon, c.input(1), c.optional_input(2))
          .to(dtype));
  const DType stash = c.dtype("stash_type", DType::F32);
  const size_t deviation = kKind == NormKind::Layer ? 2 : 1;
  if (kKind == NormKind::Layer && c.wants(1)) c.set_output(1, x.widened().mean(axes).to(stash));
  if (c.wants(deviation))
    c.set_output(deviation, inverse_deviation(x.widened(), kKind, axes, epsilon).to(stash));
}

template <NormKind kKind>
void skip_layer_norm(Context& c) {
  const size_t bias = kKind == NormKind::Layer ? 4 : 3;
  Expr x = input_of_rank_from(c, 0, 1);
  if (c.has_input(bias)) x = x + input(c, bias);
  x = x + input(c, 1);
  const std::vector<int> axes = {x->rank() - 1};
  const float epsilon = c.real("epsilon", kMicrosoftEpsilon);
  c.set_output(normalised(x, kKind, axes, epsilon, c.input(2),
                          kKind == NormKind::Layer ? c.optional_input(3) : nullptr));
  if (c.wants(1)) c.set_output(1, x.to(DType::F32).mean(axes));
  if (c.wants(2)) c.set_output(2, inverse_deviation(x.to(DType::F32), kKind, axes, epsilon));
  c.set_output(3, x);
}

/// `table` reads one of the inputs from 2 to 6, at a rank.
void embed_and_normalise(Context& c, const Expr& positions, FunctionRef<Expr(size_t, int)> table) {
  const Expr ids = input(c, 0, 2);
  Expr x = table(2, 2).gather(ids, 0) + table(3, 2).gather(positions, 0);
  if (c.has_input(1) && c.has_input(4)) x = x + table(4, 2).gather(input(c, 1, 2), 0);
  c.set_output(
      normalised(x, NormKind::Layer, {2}, c.real("epsilon", kMicrosoftEpsilon), table(5, 1), table(6, 1)));
  c.set_output(1, c.has_input(7) ? equals(input(c, 7, 2), 1).to(DType::I32).sum({1}).squeeze(1)
                                 : zero(c.b, DType::I32).expand({ids->dim(0)}));
  c.set_output(2, x);
}

Expr token_numbers(Context& c) { return counting(c.b, input(c, 0, 2)->dim(1), 1, 2); }

void embed_layer_norm(Context& c) {
  embed_and_normalise(c, c.has_input(8) ? input(c, 8, 2) : token_numbers(c),
                      [&](size_t index, int rank) { return input(c, index, rank); });
}

void quantised_embed_layer_norm(Context& c) {
  embed_and_normalise(c, token_numbers(c), [&](size_t index, int rank) {
    return dequantised(input(c, index, rank), scalar_input(c, index + 6).to(DType::F32).with_rank(rank),
                       scalar_input(c, index + 11).with_rank(rank));
  });
}

/// Each run of as many elements as the scale has is normalised by itself.
void gated_rms_norm(Context& c) {
  const Expr x = input_of_rank_from(c, 0, 1).widened();
  const Dim width = input(c, 1, 1)->dim(0);
  c.b.require(equal(mod(x->dim(-1), max(width, 1)), 0),
              "expected a width that is a multiple of the scale's {}, found {}", {width, x->dim(-1)});
  const Dims runs = joined(dims_between(x, 0, x->rank() - 1), {floor_div(x->dim(-1), max(width, 1)), width});
  const Expr y = normalised(x.reshape(runs), NormKind::Rms, {x->rank()}, c.real("epsilon", kDefaultEpsilon),
                            c.input(1), nullptr);
  const Fn gate = choice(c, "activation", {"silu", "swish", "sigmoid"}) == "sigmoid" ? Fn::Sigmoid : Fn::Silu;
  c.set_output((y.reshape(x->shape()) * input(c, 2).to(x->dtype()).apply(gate)).to(c.input(0)->dtype()));
}

void instance_norm(Context& c) {
  const Expr x = input_of_rank_from(c, 0, 3);
  const auto per_channel = [&](size_t index) { return input(c, index, 1).placed(1, x->rank()); };
  c.set_output(normalised(x, NormKind::Layer, axes_between(2, x->rank()), c.real("epsilon", kDefaultEpsilon),
                          per_channel(1), per_channel(2)));
}

/// Before opset 21 the scale and bias have one element for each group.
void group_norm(Context& c) {
  const Expr x = input_of_rank_from(c, 0, 2);
  const Dim groups = positive(c, "num_groups");
  const Dim members = floor_div(x->dim(1), groups);
  const Expr grouped = x.reshape({x->dim(0), groups, members, product(dims_between(x, 2, x->rank()))});
  const auto per_group = [&](size_t index) {
    return input(c, index).reshape({1, groups, c.opset() < 21 ? 1 : members, 1});
  };
  const float epsilon = c.real("epsilon", kDefaultEpsilon);
  c.set_output(
      normalised(grouped, NormKind::Layer, {2, 3}, epsilon, per_group(1), per_group(2)).reshape(x->shape()));
}

void batch_norm(Context& c) {
  const DType dtype = c.input(0)->dtype();
  const Expr x = (c.input(0)->rank() == 1 ? input(c, 0).unsqueeze(1) : input_of_rank_from(c, 0, 2)).widened();
  const auto per_channel = [&](size_t index) { return input(c, index).to(x->dtype()).placed(1, x->rank()); };
  Expr mean = per_channel(3);
  Expr spread = per_channel(4);
  // Before opset 14 a node is in training mode if it lists the statistics, whether or not anything reads
  // them.
  const bool lists_statistics = c.opset() < 14 && c.output_count() > 1;
  if (c.flag("training_mode") || lists_statistics || c.wants(1) || c.wants(2)) {
    std::vector<int> axes = axes_between(1, c.flag("spatial", true) ? x->rank() : 2);
    axes[0] = 0;
    mean = x.mean(axes);
    spread = variance(x, axes);
    const double momentum = c.real("momentum", 0.9F);
    const auto running = [&](size_t index, const Expr& now) {
      return (per_channel(index) * momentum + now * (1 - momentum))
          .reshape(c.input(index)->shape())
          .to(c.input(index)->dtype());
    };
    c.set_output(1, running(3, mean));
    c.set_output(2, running(4, spread));
  }
  if (c.wants(3) || c.wants(4))
    fail("the saved mean and variance, which only training uses, are not supported");
  const Expr scale = per_channel(1) / (spread + c.real("epsilon", kDefaultEpsilon)).apply(Fn::Sqrt);
  c.set_output((x * scale + (per_channel(2) - mean * scale)).to(dtype).reshape(c.input(0)->shape()));
}

/// Scaled so that the largest magnitude is 1, lest the squares underflow or overflow.
Expr rescaled(const Expr& x, int axis) {
  const Expr largest = x.apply(Fn::Abs).reduce(ops::Reduction::Max, {axis});
  return x / where((largest > 0) & (largest < HUGE_VAL), largest, 1);
}

void lp_norm(Context& c) {
  const DType dtype = c.input(0)->dtype();
  const int axis = axis_of(c, c.input(0)->rank(), -1);
  const int64_t p = c.integer("p", 2);
  if (p != 1 && p != 2) fail("attribute p must be 1 or 2, but is {}", p);
  if (p == 1) {
    const Expr x = input(c, 0).widened();
    const Expr norm = x.apply(Fn::Abs).sum({axis});
    return c.set_output((x / where(equals(norm, 0), 1, norm)).to(dtype));
  }
  // Float32 holds the square of any float16. Either way, only a vector of zeros has a norm below FLT_MIN.
  const Expr x = dtype == DType::F16 ? input(c, 0) : rescaled(input(c, 0).widened(), axis);
  c.set_output(normalised(x, NormKind::L2, {axis}, FLT_MIN, nullptr, nullptr).to(dtype));
}

void mean_variance_norm(Context& c) {
  const Expr x = input(c, 0).widened();
  std::vector<int> axes = normal_axes(c.has("axes") ? c.integers("axes") : Shape{0, 2, 3}, x->rank());
  if (axes.empty()) axes = axes_between(0, x->rank());
  const Expr deviation = variance(x, axes).apply(Fn::Sqrt) + c.real("epsilon", 1e-9F);
  c.set_output(((x - x.mean(axes)) / deviation).to(c.input(0)->dtype()));
}

/// The mean over neighbouring channels is a pool whose one spatial axis is the channels.
void local_response_norm(Context& c) {
  const Expr x = input_of_rank_from(c, 0, 2).widened();
  const int64_t size = positive(c, "size");
  const Expr squares = (x * x).reshape({x->dim(0), x->dim(1), product(dims_between(x, 2, x->rank()))});
  const ops::Pool pool(ops::PoolKind::AverageWithPads, {{size}, {1}, {1}, {(size - 1) / 2}, {size / 2}},
                       {x->dim(1)});
  const Expr base =
      x.with(c.b.add(pool, {squares})).reshape(x->shape()) * c.real("alpha", 1e-4F) + c.real("bias", 1);
  c.set_output((x / combine(Fn::Pow, base, c.real("beta", 0.75F))).to(c.input(0)->dtype()));
}

constexpr Operator kTable[] = {
    {"BatchNormalization", batch_norm, {5, "epsilon momentum spatial training_mode"}},
    {"GroupNormalization", group_norm, {3, "epsilon num_groups"}},
    {"InstanceNormalization", instance_norm, {3, "epsilon"}},
    {"LRN", local_response_norm, {1, "alpha beta bias size"}},
    {"LayerNormalization", layer_norm<NormKind::Layer>, {3, "axis epsilon stash_type"}},
    {"LpNormalization", lp_norm, {1, "axis p"}},
    {"MeanVarianceNormalization", mean_variance_norm, {1, "axes epsilon"}, 9},
    {"RMSNormalization", layer_norm<NormKind::Rms>, {2, "axis epsilon stash_type"}},
    {"SimplifiedLayerNormalization", layer_norm<NormKind::Rms>, {2, "axis epsilon stash_type"}},
    {"EmbedLayerNormalization", embed_layer_norm, {9, "epsilon"}, 1, kMicrosoft},
    {"GatedRMSNorm", gated_rms_norm, {3, "activation epsilon"}, 1, kMicrosoft},
    {"QEmbedLayerNormalization", quantised_embed_layer_norm, {18, "epsilon"}, 1, kMicrosoft},
    {"SkipLayerNormalization", skip_layer_norm<NormKind::Layer>, {5, "epsilon"}, 1, kMicrosoft},
    {"SkipSimplifiedLayerNormalization", skip_layer_norm<NormKind::Rms>, {4, "epsilon"}, 1, kMicrosoft},
};

}  // namespace

Operators normalisation_operators() { return kTable; }

}  // namespace unbent::onnx
