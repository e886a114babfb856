#include <limits>

#include "onnx/import/operators/heads.h"

namespace unbent::onnx {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

Expr heads_input(const Context& c, size_t index, std::string_view count) {
  return c.input(0)->rank() == 3 ? split_heads(input(c, index, 3), positive(c, count)) : input(c, index, 4);
}

/// A mask may be shorter than the keys, and then hides the rest.
Expr mask_bias(Context& c, DType dtype, const Dim& keys) {
  const Expr mask = input_of_rank_from(c, 3, 1);
  const Expr bias = mask->dtype() == DType::Bool ? bias_from(mask, dtype, kHidden) : mask.to(dtype);
  if (c.opset() < 24 || !c.decide(less(mask->dim(-1), keys))) return bias;
  Dims after(bias->rank());
  after.back() = keys - mask->dim(-1);
  return bias.with(ops::pad(c.b, bias, Dims(bias->rank()), after, ops::scalar(c.b, dtype, kHidden)));
}

/// Of a static cache, no sequence sees the rest.
Dim keys_in_use(Context& c, const Dim& capacity) {
  if (!c.has_input(6) || c.wants(3)) return capacity;
  return c.size(
      maximum(minimum(input(c, 6, 1).to(DType::I64), capacity).reduce(ops::Reduction::Max, {0}), 0));
}

Expr first_columns(const Expr& bias, const Dim& capacity, const Dim& keys) {
  if (keys == capacity) return bias;
  bias.builder().require(equal(bias->dim(-1), capacity), "there are {} keys but the mask has {} columns",
                         {capacity, bias->dim(-1)});
  return bias.slice(bias->rank() - 1, 0, keys);
}

/// Adds the masks that follow from positions: causal, sliding window, and the end of a static cache.
void hide_by_position(Context& c, MultiHead& layer, const Dim& queries, const Dim& keys) {
  const Dim past = c.has_input(4) ? c.input(4)->dim(2) : 0;
  const Expr key = counting(c.b, keys, 3, 4);
  Expr own = counting(c.b, queries, 2, 4) + past;
  std::optional<Expr> seen;
  const auto only = [&](const Expr& condition) { seen = seen ? *seen & condition : condition; };
  if (c.has_input(6)) {
    const Expr ends = input(c, 6, 1).to(DType::I64).placed(0, 4);
    own = counting(c.b, queries, 2, 4) + (ends - queries);
    only(key < ends);
    if (c.flag("is_causal")) only(key <= own);
  } else if (c.flag("is_causal")) {
    layer.op.causal_offset = past;
  }
  if (const int64_t left = c.integer("left_window_size", -1); left >= 0) only(own - key <= left);
  if (const int64_t right = c.integer("right_window_size", -1); right >= 0) only(key - own <= right);
  if (seen) layer.add_bias(bias_from(*seen, layer.dtype(), kHidden));
}

/// For a wider softmax or the fourth output. The cap comes before the mask.
Expr attend_in_stages(Context& c, const MultiHead& layer) {
  const float cap = c.real("softcap", 0);
  const Expr products = layer.products();
  const Expr capped = cap > 0 ? soft_cap(products, cap) : products;
  const Expr scores = layer.masked(capped);
  const bool wider = c.dtype("softmax_precision", DType::F32) == DType::F64;
  const Expr weights = layer.weights(wider ? scores.to(DType::F64) : scores);
  const Expr stages[] = {products, capped, scores, weights};
  const int64_t mode = c.integer("qk_matmul_output_mode", 0);
  if (mode < 0 || mode >= std::ssize(stages))
    fail("expected qk_matmul_output_mode from 0 to 3, found {}", mode);
  c.set_output(3, stages[mode].to(c.input(0)->dtype()));
  return layer.mix(weights);
}

void attention(Context& c) {
  const Expr q = heads_input(c, 0, "q_num_heads");
  const Expr k = after_past(c, 4, heads_input(c, 1, "kv_num_heads"));
  const Expr v = after_past(c, 5, heads_input(c, 2, "kv_num_heads"));
  const float scale = c.real("scale", 0);
  const Dim keys = keys_in_use(c, k->dim(2));
  if (keys != k->dim(2))
    c.b.require(equal(k->dim(2), v->dim(2)), "there are {} keys but {} values", {k->dim(2), v->dim(2)});
  // Groups of heads share their keys without a copy only if their size is known.
  const auto counted = [&](const Expr& x) {
    if (k->dim(1) == 1 || k->dim(1) == q->dim(1)) return x;
    return x.reshape({x->dim(0), c.concrete(x->dim(1)), x->dim(2), x->dim(3)});
  };
  const auto used = [&](const Expr& x) { return counted(keys == k->dim(2) ? x : x.slice(2, 0, keys)); };
  MultiHead layer(counted(c.has("scale") && scale == 0 ? q * 0 : q), used(k), used(v), scale);
  if (c.has_input(3)) layer.add_bias(first_columns(mask_bias(c, layer.dtype(), k->dim(2)), k->dim(2), keys));
  hide_by_position(c, layer, q->dim(2), keys);
  if (!layer.op.replaces.empty()) layer.op.zero_rows = ops::ZeroRows::Empty;

  const bool staged = c.wants(3) || c.dtype("softmax_precision", DType::F32) == DType::F64;
  if (!staged) layer.cap_products(c.real("softcap", 0));
  const Expr y = staged ? attend_in_stages(c, layer) : layer.attend();
  c.set_output(0, c.input(0)->rank() == 3 ? merge_heads(y) : y);
  c.set_output(1, k);
  c.set_output(2, v);
}

void rotary_embedding(Context& c) {
  const Expr x = heads_input(c, 0, "num_heads");
  const int64_t stated = c.integer("rotary_embedding_dim", 0);
  const Dim pairs = floor_div(stated == 0 ? x->dim(3) : stated, 2);
  const auto angles = [&](size_t table) {
    const Expr rows = c.has_input(3) ? input(c, table, 2).gather(input(c, 3, 2), 0) : input(c, table, 3);
    c.b.require(equal(rows->dim(2), pairs), "expected {} angles for each position, found {}",
                {pairs, rows->dim(2)});
    return rows;
  };
  const Expr y = rotate(x, angles(1), angles(2), c.flag("interleaved"));
  c.set_output(c.input(0)->rank() == 3 ? merge_heads(y) : y);
}

constexpr Operator kTable[] = {
    {"Attention",
     attention,
     {7,
      "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale "
      "softcap softmax_precision"},
     23},
    {"RotaryEmbedding", rotary_embedding, {4, "interleaved num_heads rotary_embedding_dim"}, 23},
};

}  // namespace

Operators attention_operators() { return kTable; }

}  // namespace unbent::onnx
