// Attention through a matrix of state, and the gates that feed it.

#include "ops/linear_attention.h"

#include "onnx/import/operators/activations.h"
#include "onnx/import/operators/packed_sequences.h"
#include "onnx/import/operators/state_window.h"

namespace unbent::onnx {
namespace {

/// From [batch, steps, heads * width] to [batch, steps, heads, width], in float32.
Expr by_heads(const Expr& x, const Dim& heads) {
  return x.to(DType::F32).reshape({x->dim(0), x->dim(1), heads, floor_div(x->dim(2), max(heads, 1))});
}

/// Each head serves a run of adjacent ones, to `heads` in all.
Expr shared_among(const Expr& x, const Dim& heads) {
  const Dim each = floor_div(heads, max(x->dim(2), 1));
  x.builder().require(equal(each * x->dim(2), heads), "{} heads of state cannot share {} of queries or keys",
                      {heads, x->dim(2)});
  return x.unsqueeze(3)
      .expand({x->dim(0), x->dim(1), x->dim(2), each, x->dim(3)})
      .reshape({x->dim(0), x->dim(1), heads, x->dim(3)});
}

Expr softplus(const Expr& x) { return named_activation("Softplus", x, std::span<const float>()); }

/// Collects the operands of an ops::LinearAttention, by the attributes "update_rule" and "scale".
class Recurrence {
 public:
  /// All are [batch, steps, heads, width]. Values have the heads of the state; keys may have fewer, and
  /// queries fewer or more.
  Recurrence(const Context& c, const Expr& queries, const Expr& keys, const Expr& values)
      : c_(c),
        rule_(choice(c, "update_rule", {"gated_delta", "linear", "gated", "delta"})),
        heads_(dims_between(values, 0, 3)),
        queries_(readers(queries)),
        keys_(shared_among(keys, heads_[2])),
        values_(values),
        decays_(ExprOrNumber(1).beside(values)),
        rates_(decays_) {}

  bool decays() const { return rule_.starts_with("gated"); }
  bool corrects() const { return rule_.ends_with("delta"); }
  const Dim& steps() const { return heads_[1]; }

  /// [batch, steps, heads, 1 or width]
  void set_log_decays(const Expr& logarithms) { decays_ = logarithms.apply(Fn::Exp); }
  /// [batch, steps, 1 or heads]
  void set_rates(const Expr& rates) { rates_ = rates; }

  /// The op's outputs for some of the steps, with the readings scaled and as [batch, steps, all heads,
  /// width]. With `offsets`, the steps are packed sequences.
  std::vector<Expr> run(const Expr& state, const Dim& first, const Dim& count, bool keeps_states,
                        const std::optional<Expr>& offsets = {}) const {
    Values inputs;
    for (const Expr& each : {queries_, keys_, decays_.expand(keys_->shape()), values_, rates_.expand(heads_)})
      inputs.push_back(each.slice(1, first, count));
    const Dim sequences = offsets ? (*offsets)->dim(0) - 1 : heads_[0];
    inputs.push_back(state.to(DType::F32).expand({sequences, heads_[2], keys_->dim(3), values_->dim(3)}));
    if (offsets) inputs.push_back(*offsets);
    std::vector<Expr> results;
    for (Value* result :
         c_.b.add_all(std::make_shared<ops::LinearAttention>(corrects(), keeps_states), inputs))
      results.push_back(state.with(result));
    const Expr one = ExprOrNumber(1).beside(values_);
    const Expr scale =
        c_.real("scale", 0) != 0 ? one * c_.real("scale") : 1 / (one * keys_->dim(3)).apply(Fn::Sqrt);
    results[0] =
        (results[0] * scale).reshape({heads_[0], count, heads_[2] * queries_->dim(3), values_->dim(3)});
    return results;
  }

  /// The decays, and what each step adds to the state for a key of 1.
  std::pair<Expr, Expr> changes(const Expr& state) const {
    const Expr decays = decays_.expand(joined(heads_, {decays_->rank() == 4 ? decays_->dim(3) : 1}));
    if (!corrects()) return {decays, values_};
    const Expr states =
        state.with(ops::concat(c_.b, {state.unsqueeze(1), run(state, 0, steps(), true)[2]}, 1));
    const Expr known = (keys_ * decays).unsqueeze(3).matmul(states.slice(1, 0, steps())).squeeze(3);
    return {decays, (values_ - known) * rates_.expand(heads_).unsqueeze(3)};
  }

 private:
  Expr readers(const Expr& queries) const {
    const Expr all = shared_among(queries, max(queries->dim(2), heads_[2]));
    return all.reshape(joined(heads_, {floor_div(all->dim(2), max(heads_[2], 1)), all->dim(3)}));
  }

  const Context& c_;
  std::string_view rule_;
  /// [batch, steps, heads]
  Dims heads_;
  Expr queries_, keys_, values_, decays_, rates_;
};

/// Both domains' LinearAttention have their values, decays and rates in the same inputs.
Recurrence packed_recurrence(const Context& c, const Expr& queries, const Expr& keys, int64_t heads) {
  Recurrence layer(c, queries, keys, by_heads(input(c, 2, 3), heads));
  if (layer.decays()) layer.set_log_decays(by_heads(input(c, 4, 3), heads));
  if (layer.corrects()) layer.set_rates(input(c, 5, 3).to(DType::F32));
  return layer;
}

void set_readings(Context& c, const Expr& y) {
  c.set_output(y.reshape({y->dim(0), y->dim(1), y->dim(2) * y->dim(3)}).to(c.input(0)->dtype()));
}

void linear_attention(Context& c) {
  const int64_t key_heads = positive(c, "kv_num_heads");
  const int64_t heads = c.integer("v_num_heads", 0) == 0 ? key_heads : positive(c, "v_num_heads");
  // All the queries of a key read each state that it writes.
  const Expr shared = shared_among(by_heads(input(c, 0, 3), key_heads), heads);
  const Expr keys = by_heads(input(c, 1, 3), key_heads);
  const Expr queries = shared.reshape(
      {shared->dim(0), shared->dim(1), heads * (positive(c, "q_num_heads") / key_heads), keys->dim(3)});
  const Recurrence layer = packed_recurrence(c, queries, keys, heads);
  const Expr past = c.has_input(3) ? input(c, 3, 4) : zero(c.b, c.input(0)->dtype());
  const std::vector<Expr> results = layer.run(past, 0, layer.steps(), c.wants(2));
  set_readings(c, results[0]);
  for (size_t i = 1; i < results.size(); ++i) c.set_output(i, results[i].to(past->dtype()));
}

void microsoft_linear_attention(Context& c) {
  const Expr queries = by_heads(input(c, 0, 3), positive(c, "q_num_heads"));
  const Expr keys = by_heads(input(c, 1, 3), floor_div(input(c, 1, 3)->dim(2), max(queries->dim(3), 1)));
  const Recurrence layer = packed_recurrence(c, queries, keys, positive(c, "kv_num_heads"));
  const StateWindow window(c);
  const Expr past = c.has_input(3) ? window.latest(3, 4) : zero(c.b, c.input(0)->dtype());
  // Only the steps in the window keep their states.
  const Dim kept = window.size() == 0 ? 0 : min(layer.steps(), window.size());
  const std::vector<Expr> early = layer.run(past, 0, layer.steps() - kept, false);
  if (window.size() == 0) {
    set_readings(c, early[0]);
    return c.set_output(1, early[1].to(past->dtype()));
  }
  const std::vector<Expr> late = layer.run(early[1], layer.steps() - kept, kept, true);
  set_readings(c, past.with(ops::concat(c.b, {early[0], late[0]}, 1)));
  c.set_output(1, late[2].move_axis(1, 0).pad(0, window.size() - kept, 0).to(past->dtype()));
}

void linear_attention_gate(Context& c) {
  const Expr a = input(c, 0).to(DType::F32);
  c.set_output(
      (input(c, 2, 1).to(DType::F32) * softplus(a + input(c, 1, 1).to(DType::F32))).to(c.input(0)->dtype()));
  if (c.wants(1)) c.set_output(1, input(c, 3).apply(Fn::Sigmoid));
}

/// Packed sequences may leave it out, where their keys and values tell its shape.
Expr initial_state(const Context& c) {
  if (c.has_input(6) || !c.has_input(3)) return input(c, 6, 4);
  const Expr values = input(c, 2, 3);
  return zero(c.b, DType::F32)
      .expand({input(c, 3, 1)->dim(0) - 1, values->dim(1), values->dim(2), input(c, 1, 3)->dim(2)});
}

/// Its tokens have one axis or two, and its state is transposed: [batch, heads, value width, key width].
class GatedDeltaNet {
 public:
  explicit GatedDeltaNet(Context& c)
      : c_(c),
        state_(initial_state(c)),
        token_axes_(input_of_rank_from(c, 0, 2)->rank() - (c.has_input(1) ? 2 : 1)) {
    if (token_axes_ != 1 && token_axes_ != 2)
      fail("expected queries with one or two axes of tokens, found {}", to_string(c.input(0)->fact));
    if (!c.has_input(3)) return;
    if (token_axes_ != 1)
      fail("cu_seqlens needs queries with one axis of tokens, found {}", to_string(c.input(0)->fact));
    packed_.emplace(c, 3, c.input(0)->dim(0));
  }

  void import() {
    const Recurrence layer = layer_of(std::identity());
    const std::vector<Expr> results = layer.run(state_.move_axis(2, 3), 0, layer.steps(), false,
                                                packed_ ? std::optional(index_input(c_, 3)) : std::nullopt);
    const Dims shape = joined(dims_between(c_.input(0), 0, token_axes_), dims_between(results[0], 2, 4));
    c_.set_output(results[0].reshape(shape).to(c_.input(0)->dtype()));
    c_.set_output(1, results[1].move_axis(2, 3));
    if (c_.wants(2)) c_.set_output(2, updates(layer.steps()));
  }

 private:
  /// `pick` chooses the steps of each operand.
  Recurrence layer_of(FunctionRef<Expr(const Expr&)> pick) const {
    Recurrence layer(c_, unit(pick(part(0))), unit(pick(part(1))), pick(part(2)));
    if (layer.decays()) layer.set_log_decays(pick(log_decays()));
    if (layer.corrects()) {
      const bool squashes = choice(c_, "beta_activation", {"none", "sigmoid"}) == "sigmoid";
      layer.set_rates(pick(squashes ? by_token(5).apply(Fn::Sigmoid) : by_token(5)));
    }
    return layer;
  }

  /// What it takes to replay the first steps: all their decays, then their keys, then their changes.
  Expr updates(const Dim& steps) const {
    Expr is_kept = captured_steps(c_, 9, state_->dim(0));
    if (c_.has_input(10)) is_kept = is_kept & !equals(scalar_input(c_, 10), 0);
    if (packed_) is_kept = is_kept & packed_->has_tokens(is_kept->dim(1));
    const Dim count = min(is_kept->dim(1), steps);
    const auto leading = [&](const Expr& x) {
      return packed_ ? packed_->leading(x.squeeze(0), count) : x.slice(1, 0, count);
    };
    const auto [decays, changes] = layer_of(leading).changes(state_.move_axis(2, 3));
    const Expr keys = unit(leading(part(1)));
    Values parts;
    for (const Expr& x : {decays, keys, changes}) {
      const Expr all = where(is_kept.placed(0, 4), x.pad(1, 0, is_kept->dim(1) - count), 0);
      parts.push_back(all.reshape({all->dim(0), product(dims_between(all, 1, 4))}));
    }
    return keys.with(ops::concat(c_.b, parts, 1));
  }

  /// As [batch, steps, all else].
  Expr by_token(size_t index) const {
    const Expr x = input_of_rank_from(c_, index, token_axes_).to(DType::F32);
    if (packed_) return x.reshape({1, c_.input(0)->dim(0), product(dims_between(x, 1, x->rank()))});
    const Dim steps = token_axes_ == 2 ? x->dim(1) : floor_div(x->dim(0), max(state_->dim(0), 1));
    return x.reshape({state_->dim(0), steps, product(dims_between(x, token_axes_, x->rank()))});
  }

  /// The queries, keys or values, which may all be in the first input.
  Expr part(size_t index) const {
    if (c_.has_input(1)) return by_heads(by_token(index), input(c_, index, token_axes_ + 2)->dim(-2));
    const Expr all = by_token(0);
    const Dim values = state_->dim(1) * state_->dim(2);
    const Dim keys = floor_div(all->dim(2) - values, 2);
    if (index == 2) return by_heads(all.slice(2, 2 * keys, all->dim(2) - 2 * keys), state_->dim(1));
    return by_heads(all.slice(2, index == 0 ? 0 : keys, keys), floor_div(keys, max(state_->dim(3), 1)));
  }

  Expr unit(const Expr& x) const {
    constexpr double kEpsilon = 1e-12;
    return c_.flag("qk_l2_norm") ? x / ((x * x).sum({3}) + kEpsilon).apply(Fn::Sqrt) : x;
  }

  Expr log_decays() const {
    const Dim& heads = state_->dim(1);
    const Expr raw = by_heads(by_token(4), heads);
    const std::string_view gate =
        choice(c_, "gate_activation", {"none", "softplus", "qwen", "sigmoid", "kda"});
    if (gate == "none") return raw;
    const auto per_head = [&](size_t index) {
      return input(c_, index)
          .to(DType::F32)
          .reshape({heads, floor_div(product(c_.input(index)->shape()), max(heads, 1))});
    };
    const Expr rate = per_head(7).apply(Fn::Exp);
    if (gate == "softplus" || gate == "qwen") return -rate * softplus(raw + per_head(8));
    return (rate * (raw + per_head(8))).apply(Fn::Sigmoid) * c_.real("gate_lower_bound", -5);
  }

  Context& c_;
  Expr state_;
  int token_axes_;
  std::optional<PackedSequences> packed_;
};

void gated_delta_net(Context& c) { GatedDeltaNet(c).import(); }

constexpr Operator kTable[] = {
    {"LinearAttention", linear_attention, {6, "kv_num_heads q_num_heads scale update_rule v_num_heads"}},
    {"GatedDeltaNet",
     gated_delta_net,
     {11,
      "beta_activation gate_activation gate_lower_bound qk_l2_norm scale state_update_capacity update_rule"},
     1,
     kMicrosoft},
    {"LinearAttention",
     microsoft_linear_attention,
     {6, "kv_num_heads q_num_heads scale state_window update_rule"},
     1,
     kMicrosoft},
    {"LinearAttentionGate", linear_attention_gate, {4}, 1, kMicrosoft},
};

}  // namespace

Operators linear_attention_operators() { return kTable; }

}  // namespace unbent::onnx
