// Mixtures of experts: products whose weights each row chooses.

#include <algorithm>
#include <limits>

#include "onnx/import/operators/quantising.h"
#include "onnx/import/operators/scores.h"
#include "ops/grouped_linear.h"

namespace unbent::onnx {
namespace {

/// The op, if its kernel could pack the weights, and otherwise a product for each group.
Expr grouped_product(const Context& c, const ops::GroupedLinear& op, const Expr& x, const Expr& chosen,
                     const Values& weights) {
  constexpr int64_t kMostGroups = 4096;
  const int64_t groups = c.concrete(weights[0]->dim(0));
  if (groups > kMostGroups) fail("at most {} groups are supported, but there are {}", kMostGroups, groups);
  Values inputs = {x, chosen};
  for (Value* each : weights) inputs.push_back(x.with(each).expand({groups, each->dim(1), each->dim(2)}));
  const bool packs = x->dtype() == DType::F32 && std::ranges::all_of(weights, &Value::constant) &&
                     (!op.is_quantised || mod(x->dim(1), 8) == 0);
  return x.with(packs ? c.b.add(op, inputs) : op.decompose(c.b, inputs)[0]);
}

/// Each row of `x` so many times.
Expr repeated_rows(const Expr& x, const Dim& times) {
  return x.unsqueeze(1).expand({x->dim(0), times, x->dim(1)}).reshape({x->dim(0) * times, x->dim(1)});
}

/// A row that chooses no group gives zeros.
void grouped_matmul(Context& c) {
  const Expr x = input(c, 0, 2);
  const Expr weights = c.flag("transB") ? input(c, 1, 3).move_axis(1, 2) : input(c, 1, 3);
  const Dim choices = input(c, 2, 2)->dim(1);
  const Expr chosen = index_input(c, 2).reshape({x->dim(0) * choices});
  Expr y = grouped_product(c, {}, repeated_rows(x, choices), chosen, {weights});
  if (c.has_input(3)) {
    const Dim& groups = weights->dim(0);
    y = y + input(c, 3, 2).pad(0, 0, 1).gather(where((chosen >= 0) & (chosen < groups), chosen, groups), 0);
  }
  c.set_output(y.reshape({x->dim(0), choices, weights->dim(2)}));
}

/// Of each token, as [tokens, k].
struct Routes {
  Expr experts;
  Expr shares;
};

/// The experts of the largest scores, with the shares at their places. As in ONNX Runtime, the last of equals
/// wins.
Routes best_experts(const Context& c, const Expr& scores, const Expr& shares) {
  const Dim& count = scores->dim(1);
  const Expr experts =
      (count - 1) - ranked(scores.slice(1, count - 1, count, -1), positive(c, "k", 1)).indices;
  return {experts, taken(shares, experts)};
}

/// Each token's experts, for both operators. Their layers are numbered from 0, where ONNX Runtime has fc1.
class Mixture {
 public:
  /// The sums of a layer, for rows that each chose an expert.
  using Product = FunctionRef<Expr(int layer, const Expr& rows, const Expr& chosen)>;

  /// The inputs that hold the biases are `first_bias` and each `inputs_per_layer` on.
  Mixture(Context& c, const Routes& routes, Product sums, size_t first_bias, size_t inputs_per_layer)
      : c_(c),
        routes_(routes),
        chosen_(routes.experts.reshape({product(routes.experts->shape())})),
        sums_(sums),
        first_bias_(first_bias),
        inputs_per_layer_(inputs_per_layer) {}

  void import() {
    const Expr given = input_of_rank_from(c_, 0, 2);
    const Dim tokens = product(dims_between(given, 0, given->rank() - 1));
    const Dims& choices = routes_.experts->shape();
    c_.b.require(equal(choices[0], tokens), "expected router scores for {} tokens, found {}",
                 {tokens, choices[0]});
    const Expr x = repeated_rows(given.to(DType::F32).reshape({choices[0], given->dim(-1)}), choices[1]);
    const Expr y = layer(1, hidden(x)).reshape(joined(choices, {given->dim(-1)}));
    c_.set_output((y * routes_.shares.unsqueeze(2)).sum({1}).reshape(given->shape()).to(given->dtype()));
  }

 private:
  Expr layer(int index, const Expr& x) const {
    const Dim experts = input(c_, 2 + index * inputs_per_layer_, 3)->dim(0);
    c_.b.require(equal(experts, c_.input(1)->dim(1)),
                 "expected weights for the router's {} experts, found {}", {c_.input(1)->dim(1), experts});
    const size_t bias = first_bias_ + index * inputs_per_layer_;
    const Expr y = sums_(index, x, chosen_);
    return c_.has_input(bias) ? y + input(c_, bias, 2).to(DType::F32).gather(chosen_, 0) : y;
  }

  Expr hidden(const Expr& x) const {
    const std::string_view activation =
        choice(c_, "activation_type", {"relu", "gelu", "silu", "identity", "swiglu", "geglu"});
    const auto activated = [&](const Expr& y) {
      if (activation == "identity") return y;
      return activation == "relu" ? maximum(y, 0) : y.apply(activation == "silu" ? Fn::Silu : Fn::GeluTanh);
    };
    const auto gated = [&](const Expr& gate, const Expr& linear) {
      return activation == "swiglu" ? swiglu(gate, linear) : activated(gate) * linear;
    };
    const Expr first = layer(0, x);
    const int64_t fusion = c_.integer("swiglu_fusion", 0);
    if (c_.has_input(2 + 2 * inputs_per_layer_)) {
      if (fusion != 0) fail("expected swiglu_fusion 0 with fc3 weights, found {}", fusion);
      return gated(first, layer(2, x));
    }
    if (!activation.ends_with("glu")) return activated(first);
    if (fusion != 1 && fusion != 2)
      fail("expected swiglu_fusion 1 or 2 without fc3 weights, found {}", fusion);
    const Dim width = floor_div(first->dim(1), 2);
    const Expr pairs =
        first.reshape(fusion == 1 ? Dims{first->dim(0), width, 2} : Dims{first->dim(0), 2, width});
    const int axis = fusion == 1 ? 2 : 1;
    return gated(pairs.at(axis, 0), pairs.at(axis, 1));
  }

  Expr swiglu(Expr gate, Expr linear) const {
    if (c_.has("swiglu_limit")) {
      const double limit = c_.real("swiglu_limit");
      gate = minimum(gate, limit);
      linear = clamp(linear, -limit, limit);
    }
    return gate * (gate * c_.real("activation_alpha", 1)).apply(Fn::Sigmoid) *
           (linear + c_.real("activation_beta", 0));
  }

  Context& c_;
  Routes routes_;
  /// [tokens * k]
  Expr chosen_;
  Product sums_;
  size_t first_bias_, inputs_per_layer_;
};

void mixture_of_experts(Context& c) {
  const Expr scores = input(c, 1, 2).to(DType::F32);
  const bool normalises = c.flag("normalize_routing_weights");
  Routes routes = best_experts(c, scores, normalises ? scores : softmax(scores));
  if (normalises) routes.shares = softmax(routes.shares);
  const auto sums = [&](int layer, const Expr& x, const Expr& chosen) {
    Expr weights = input(c, 2 + 2 * layer, 3);
    if (!ops::HalfWeights::holds(weights->dtype())) weights = weights.to(DType::F32);
    return grouped_product(c, {}, x, chosen, {weights.move_axis(1, 2)});
  };
  Mixture(c, routes, sums, 3, 2).import();
}

Expr quantised_sums(const Context& c, int layer, const Expr& x, const Expr& chosen) {
  const int64_t stated =
      c.integer(fmt::format("fc{}_expert_weight_bits", layer + 1), c.integer("expert_weight_bits", 4));
  if (stated != 2 && stated != 4 && stated != 8) fail("expected weights of 2, 4 or 8 bits, found {}", stated);
  const int bits = static_cast<int>(stated);
  const Expr codes = input(c, 2 + 3 * layer, 3);
  if (codes->dtype() != DType::U8) fail("expected uint8 weights, found {}", codes->dtype());
  const Expr given = input_of_rank_from(c, 3 + 3 * layer, 2).to(DType::F32);
  if (given->rank() > 3) fail("expected scales of rank 2 or 3, found {}", to_string(given->fact));
  const bool has_blocks = given->rank() == 3;
  const int64_t depth = c.concrete(codes->dim(2)) * (8 / bits);
  const int64_t block = has_blocks && c.integer("block_size", 0) > 0 ? positive(c, "block_size")
                        : has_blocks ? depth / std::max<int64_t>(c.concrete(given->dim(2)), 1)
                                     : 0;
  if (block % 8 != 0) fail("expected blocks of a multiple of 8 weights, found {}", block);
  const auto by_block = [&](const Expr& some) {
    return has_blocks ? some.move_axis(1, 2) : some.unsqueeze(1);
  };
  const Expr zeros =
      c.has_input(11 + layer)
          ? by_block(unpacked_zeros(c, input(c, 11 + layer, given->rank()), bits, given->dim(-1)))
          : middle_code(c, bits, 3);

  ops::GroupedLinear op;
  op.is_quantised = true;
  op.format.blocks = ops::Dequantise(0, block, bits % 8);
  // Level 4 is the model's consent to int8 inputs.
  op.format.rounds_input = c.integer("accuracy_level", 0) == 4 && bits == 4 && block > 0 &&
                           block % ops::WeightOnly::kRun == 0 && depth % block == 0;
  return grouped_product(c, op, x.reshape({x->dim(0), depth}), chosen,
                         {codes.move_axis(1, 2), by_block(given), zeros});
}

/// As in ONNX Runtime, shares that come from the scores sum to 1 whatever the attribute says.
void quantised_mixture_of_experts(Context& c) {
  choice(c, "quant_type", {"int"});
  if (c.integer("weights_prepacked", 0) > 0) fail("weights that are prepacked for a GPU are not supported");
  const Expr scores = input(c, 1, 2).to(DType::F32);
  Routes routes = best_experts(c, scores, c.has_input(14) ? input(c, 14, 2).to(DType::F32) : scores);
  if (!c.has_input(14)) {
    routes.shares = softmax(routes.shares);
  } else if (c.flag("normalize_routing_weights")) {
    const Expr total = routes.shares.sum({1});
    routes.shares = where(equals(total, 0), 0, routes.shares / total);
  }
  const auto sums = [&](int layer, const Expr& x, const Expr& chosen) {
    return quantised_sums(c, layer, x, chosen);
  };
  Mixture(c, routes, sums, 4, 3).import();
}

/// The scores [tokens, experts] of the groups whose best experts are best. The others' are minus infinity.
Expr of_best_groups(const Context& c, const Expr& scores) {
  const int64_t count = positive(c, "n_group", 1);
  if (positive(c, "topk_group", 1) >= count) return scores;
  const Dim size = floor_div(scores->dim(1), count);
  const Expr groups = scores.reshape({scores->dim(0) * count, size});
  const Expr merits = ranked(groups, min(size, positive(c, "group_topk", 2)))
                          .values.sum({1})
                          .reshape({scores->dim(0), count});
  const Expr best = ranked(merits, positive(c, "topk_group", 1)).indices;
  const Expr none = zero(c.b, DType::Bool);
  const Expr is_best = scattered(none.expand(merits->shape()), best, (!none).expand(best->shape()));
  return where(is_best.reshape({groups->dim(0), 1}), groups, -std::numeric_limits<double>::infinity())
      .reshape(scores->shape());
}

/// Gives scores from which MoE picks the chosen experts, or else what a choice would be made from.
void group_router(Context& c) {
  const Expr given = input_of_rank_from(c, 0, 1).to(DType::F32);
  Expr logits = given.reshape({product(dims_between(given, 0, given->rank() - 1)), given->dim(-1)});
  if (c.has_input(2)) logits = logits.matmul(input(c, 2, 2).to(DType::F32).transpose({1, 0}));
  const Expr shares = logits.apply(Fn::Sigmoid);
  const Expr scores = shares + input(c, 1, 1).reshape({logits->dim(1)});
  c.set_output(1, scores);
  c.set_output(2, shares);
  if (!c.wants(0)) return;
  const Expr experts = ranked(of_best_groups(c, scores), positive(c, "top_k")).indices;
  const Expr others = ExprOrNumber(c.real("router_sentinel", -10000)).beside(scores).expand(scores->shape());
  c.set_output(scattered(others, experts, maximum(taken(shares, experts), 1e-20).apply(Fn::Log))
                   .to(c.input(0)->dtype()));
}

/// How a shared expert joins the others.
void gated_add(Context& c) { c.set_output(input(c, 0) + input(c, 1) * input(c, 2)); }

constexpr Operator kTable[] = {
    {"GroupedMatMul", grouped_matmul, {4, "transB"}},
    {"GatedAdd", gated_add, {3}, 1, kMicrosoft},
    {"MoE",
     mixture_of_experts,
     {8,
      "activation_alpha activation_beta activation_type k normalize_routing_weights swiglu_fusion "
      "swiglu_limit"},
     1,
     kMicrosoft},
    {"MoEGroupRouter",
     group_router,
     {3, "group_topk n_group router_sentinel top_k topk_group"},
     1,
     kMicrosoft},
    {"QMoE",
     quantised_mixture_of_experts,
     {15,
      "accuracy_level activation_alpha activation_beta activation_type block_size expert_weight_bits "
      "fc1_expert_weight_bits fc2_expert_weight_bits fc3_expert_weight_bits k normalize_routing_weights "
      "quant_type swiglu_fusion swiglu_limit weights_prepacked"},
     1,
     kMicrosoft},
};

}  // namespace

Operators expert_operators() { return kTable; }

}  // namespace unbent::onnx
