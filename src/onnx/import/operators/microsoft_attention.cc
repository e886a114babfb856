#include <limits>

#include "onnx/import/operators/heads.h"
#include "ops/movement.h"

namespace unbent::onnx {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// A padding mask holds flags, or each sequence's end, or the ends and then the starts.
Expr kept_keys(Context& c, const Expr& mask, const Dim& batch, const Dim& keys) {
  if (mask->rank() == 2) return mask.unsqueeze(1).unsqueeze(1) > 0;
  if (mask->rank() == 3) return mask.unsqueeze(1) > 0;
  if (mask->rank() != 1) fail("expected a padding mask of rank 1 to 3, found {}", to_string(mask->fact));
  const Expr key = counting(c.b, keys, 3, 4);
  const Expr before_end = key < mask.slice(0, 0, batch).placed(0, 4);
  if (!c.decide(negate(equal(mask->dim(0), batch)))) return before_end;
  c.b.require(equal(mask->dim(0), 2 * batch), "expected {} or {} padding positions, found {}",
              {batch, 2 * batch, mask->dim(0)});
  return before_end & (key >= mask.slice(0, batch, batch).placed(0, 4));
}

/// What Attention and MultiHeadAttention share. Both have their bias at input 5.
Expr attend_with_padding(Context& c, const Expr& q, const Expr& k, const Expr& v, size_t mask,
                         const Dim& past) {
  MultiHead layer(q, k, v, c.real("scale", 0));
  if (c.has_input(5)) layer.add_bias(input(c, 5, 4));
  if (c.has_input(mask)) {
    const Expr kept = kept_keys(c, index_input(c, mask), q->dim(0), k->dim(2));
    layer.add_bias(bias_from(kept, layer.dtype(), c.real("mask_filter_value", -10000)));
  }
  if (c.flag("unidirectional")) layer.op.causal_offset = past;
  return merge_heads(layer.attend());
}

void attention(Context& c) {
  Expr merged = input(c, 0, 3).matmul(input(c, 1, 2));
  if (c.has_input(2)) merged = merged + input(c, 2, 1);
  Dims widths(c.integers("qkv_hidden_sizes").begin(), c.integers("qkv_hidden_sizes").end());
  if (widths.empty()) widths.assign(3, floor_div(merged->dim(2), 3));
  expect_count("qkv_hidden_sizes", widths.size(), 3);
  const auto part = [&](size_t index, const Dim& start) {
    const Expr fresh = split_heads(merged.slice(2, start, widths[index]), positive(c, "num_heads"));
    if (index == 0 || !c.has_input(4)) return fresh;
    return fresh.with(ops::concat(c.b, {input(c, 4, 5).at(0, index == 1 ? 0 : 1), fresh}, 2));
  };
  const Expr q = part(0, 0);
  const Expr k = part(1, widths[0]);
  const Expr v = part(2, widths[0] + widths[1]);
  c.set_output(0, attend_with_padding(c, q, k, v, 3, k->dim(2) - q->dim(2)));
  if (c.wants(1)) c.set_output(1, ops::concat(c.b, {k.unsqueeze(0), v.unsqueeze(0)}, 0));
}

/// Part 0, 1 or 2 of MultiHeadAttention's queries, keys and values, in any of their forms.
Expr heads_of_part(const Context& c, int part) {
  const int packed = c.input(0)->rank() == 5 ? 0 : part > 0 && c.input(1)->rank() == 5 ? 1 : -1;
  if (packed < 0 && part > 0 && c.input(part)->rank() == 4) return input(c, part);
  Expr x = packed < 0 ? input(c, part, 3)
                      : merge_heads(input(c, packed).at(3, part - packed).transpose({0, 2, 1, 3}));
  if (c.has_input(3)) {
    const Expr bias = input(c, 3, 1);
    const Dim start = part == 2 ? bias->dim(0) - x->dim(2) : part * x->dim(2);
    x = x + bias.slice(0, start, x->dim(2));
  }
  return split_heads(x, positive(c, "num_heads"));
}

void multi_head_attention(Context& c) {
  if (c.wants(3)) fail("the output of the scores is not supported");
  const Expr k = after_past(c, 6, heads_of_part(c, 1));
  const Expr v = after_past(c, 7, heads_of_part(c, 2));
  const Expr q = heads_of_part(c, 0);
  // One query alone sees every key.
  const Dim past = select(equal(q->dim(2), 1), k->dim(2), c.has_input(6) ? c.input(6)->dim(2) : 0);
  c.set_output(0, attend_with_padding(c, q, k, v, 4, past));
  c.set_output(1, k);
  c.set_output(2, v);
}

/// By the rows at `positions` of the tables at inputs `cosines` and the next.
Expr rotate_by_tables(const Context& c, const Expr& heads, size_t cosines, const Expr& positions,
                      const Dim& pairs, bool interleaved) {
  const auto angles = [&](size_t table) {
    return input(c, table, 2).slice(1, 0, pairs).gather(positions, 0);
  };
  return rotate(heads, angles(cosines), angles(cosines + 1), interleaved);
}

void rotary_embedding(Context& c) {
  const int64_t stated = c.integer("rotary_embedding_dim", 0);
  const Dim pairs = stated > 0 ? stated / 2 : input(c, 2, 2)->dim(1);
  const bool merged = c.input(0)->rank() == 3;
  int64_t heads = c.integer("num_heads", 0);
  if (merged && heads <= 0) heads = c.concrete(max(floor_div(c.input(0)->dim(2), 2 * pairs), 1));
  const Expr x = merged ? split_heads(input(c, 0), heads) : input(c, 0, 4);
  // One position alone is that of the first token.
  const Expr positions = c.input(1)->rank() < 2
                             ? counting(c.b, x->dim(2), 1, 2) + scalar_input(c, 1).to(DType::I64)
                             : input(c, 1, 2);
  const Expr y = rotate_by_tables(c, x, 2, positions, pairs, c.flag("interleaved"));
  c.set_output(merged ? merge_heads(y) : y);
}

/// Each sequence has a length of its own, so fresh keys are written into the cache, not appended.
class GroupQuery {
 public:
  explicit GroupQuery(Context& c)
      : c_(c),
        heads_(positive(c, "num_heads")),
        shared_heads_(positive(c, "kv_num_heads")),
        queries_(input(c, 0, 3)->dim(1)),
        keys_(c.size(6)),
        ends_(index_input(c, 5).reshape({c.input(0)->dim(0), 1}) + 1),
        // A first prompt is padded on the right.
        positions_(maximum(ends_ - queries_, 0) + counting(c.b, queries_, 1, 2)) {}

  void import() {
    const Expr k = cached(3, rotated(part(1)));
    const Expr v = cached(4, part(2));
    c_.set_output(1, k);
    c_.set_output(2, v);
    // A sink is one more key, with a score of its own and no value.
    const int sinks = c_.has_input(11) || c_.integer("smooth_softmax", 0) == 1 ? 1 : 0;
    const auto used = [&](const Expr& cache) { return cache.slice(2, 0, keys_).pad(2, 0, sinks); };
    MultiHead layer(rotated(part(0)), used(k), used(v), c_.real("scale", 0));
    Expr bias = bias_from(visible(), layer.dtype(), kHidden);
    if (c_.has_input(10)) bias = bias + input(c_, 10, 4).slice(3, 0, keys_).to(layer.dtype());
    if (sinks > 0) bias = bias.pad(3, 0, 1);
    if (c_.has_input(11)) {
      bias = where(counting(c_.b, keys_ + 1, 3, 4) < keys_, bias,
                   input(c_, 11, 1).to(layer.dtype()).placed(1, 4));
    }
    layer.op.zero_rows = ops::ZeroRows::Empty;
    layer.cap_products(c_.real("softcap", 0));
    layer.add_bias(bias);
    c_.set_output(0, merge_heads(layer.attend()));
  }

 private:
  Expr part(size_t index) const {
    const int64_t count = index == 0 ? heads_ : shared_heads_;
    if (c_.has_input(1)) return split_heads(input(c_, index, 3), count);
    const int64_t first = index == 0 ? 0 : index == 1 ? heads_ : heads_ + shared_heads_;
    return split_heads(input(c_, 0), heads_ + 2 * shared_heads_).slice(1, first, count);
  }

  Expr rotated(const Expr& x) const {
    if (!c_.flag("do_rotary")) return x;
    Expr positions = positions_;
    if (c_.has_input(9)) {
      const Expr given = input(c_, 9, 2).to(DType::I64);
      const Expr first_prompt = given.with(c_.b.size_tensor({equal(queries_, keys_)}, {}, DType::Bool));
      positions = where(first_prompt, given.slice(0, 0, 1).slice(1, 0, 1) + positions_, given);
    }
    return rotate_by_tables(c_, x, 7, positions, input(c_, 7, 2)->dim(1), c_.flag("rotary_interleaved"));
  }

  Expr cached(size_t past, const Expr& fresh) const {
    const Dim& batch = fresh->dim(0);
    const Expr old = c_.has_input(past) ? input(c_, past, 4) : fresh.slice(2, 0, 0);
    const Expr rows = stack(
        c_.b, {counting(c_.b, batch, 0, 3), counting(c_.b, shared_heads_, 1, 3), positions_.unsqueeze(1)},
        {batch, shared_heads_, queries_});
    const Expr room = old.pad(2, 0, max(keys_, old->dim(2)) - old->dim(2));
    return old.with(c_.b.add(ops::ScatterND(ops::Reduction::None), {room, rows, fresh}));
  }

  Expr visible() const {
    const Expr key = counting(c_.b, keys_, 3, 4);
    const Expr own = positions_.unsqueeze(1).unsqueeze(3);
    Expr seen = key < ends_.placed(0, 4);
    if (c_.flag("causal", true)) seen = seen & (key <= own);
    const int64_t window = c_.integer("local_window_size", -1);
    return window < 0 ? seen : seen & (key > own - window);
  }

  Context& c_;
  int64_t heads_, shared_heads_;
  Dim queries_, keys_;
  /// [batch, 1]
  Expr ends_;
  /// [batch, queries]
  Expr positions_;
};

void group_query_attention(Context& c) {
  if (c.wants(3)) fail("the output of the scores is not supported");
  GroupQuery(c).import();
}

constexpr Operator kTable[] = {
    {"Attention",
     attention,
     {6, "mask_filter_value num_heads qkv_hidden_sizes scale unidirectional"},
     1,
     kMicrosoft},
    {"GroupQueryAttention",
     group_query_attention,
     {12,
      "causal do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale smooth_softmax "
      "softcap"},
     1,
     kMicrosoft},
    {"MultiHeadAttention",
     multi_head_attention,
     {8, "mask_filter_value num_heads scale unidirectional"},
     1,
     kMicrosoft},
    {"RotaryEmbedding", rotary_embedding, {4, "interleaved num_heads rotary_embedding_dim"}, 1, kMicrosoft},
};

}  // namespace

Operators microsoft_attention_operators() { return kTable; }

}  // namespace unbent::onnx
