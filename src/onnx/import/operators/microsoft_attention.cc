#include <limits>

#include "onnx/import/operators/heads.h"
#include "onnx/import/operators/key_value_cache.h"
#include "onnx/import/operators/quantising.h"
#include "onnx/model.h"
#include "ops/movement.h"
#include "ops/norms.h"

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

/// What Attention, QAttention and MultiHeadAttention share. A bias is at input 5, unless the mask is.
MultiHead padded_layer(Context& c, const Expr& q, const Expr& k, const Expr& v, size_t mask,
                       const Dim& past) {
  MultiHead layer(q, k, v, c.real("scale", 0));
  if (mask != 5 && c.has_input(5)) layer.add_bias(input(c, 5, 4));
  if (c.has_input(mask)) {
    const Expr kept = kept_keys(c, index_input(c, mask), q->dim(0), k->dim(2));
    layer.add_bias(bias_from(kept, layer.dtype(), c.real("mask_filter_value", -10000)));
  }
  if (c.flag("unidirectional")) layer.op.causal_offset = past;
  return layer;
}

/// For queries, keys and values side by side, before the bias at input 2.
void attend_projected(Context& c, Expr merged, size_t mask, size_t past) {
  if (c.has_input(2)) merged = merged + input(c, 2, 1);
  Dims widths(c.integers("qkv_hidden_sizes").begin(), c.integers("qkv_hidden_sizes").end());
  if (widths.empty()) widths.assign(3, floor_div(merged->dim(2), 3));
  expect_count("qkv_hidden_sizes", widths.size(), 3);
  const auto part = [&](size_t index, const Dim& start) {
    const Expr fresh = split_heads(merged.slice(2, start, widths[index]), positive(c, "num_heads"));
    if (index == 0 || !c.has_input(past)) return fresh;
    return fresh.with(ops::concat(c.b, {input(c, past, 5).at(0, index == 1 ? 0 : 1), fresh}, 2));
  };
  const Expr q = part(0, 0);
  const Expr k = part(1, widths[0]);
  const Expr v = part(2, widths[0] + widths[1]);
  c.set_output(0, merge_heads(padded_layer(c, q, k, v, mask, k->dim(2) - q->dim(2)).attend()));
  if (c.wants(1)) c.set_output(1, ops::concat(c.b, {k.unsqueeze(0), v.unsqueeze(0)}, 0));
}

void attention(Context& c) { attend_projected(c, input(c, 0, 3).matmul(input(c, 1, 2)), 3, 4); }

void quantised_attention(Context& c) {
  const Expr merged = dequantised_input(c, 0, 3, 6, -1).matmul(dequantised_input(c, 1, 4, 7, -1));
  if (merged->rank() != 3)
    fail("expected an input of rank 3 and weights of rank 2, found a product {}", to_string(merged->fact));
  attend_projected(c, merged.to(c.input(3)->dtype()), 5, 8);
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

/// The first `length` positions of a buffer, where each of the `past` ones is that of the beam which the
/// input cache_indirection [batch, beams, positions] names.
Expr of_named_beams(const Context& c, const Expr& buffer, const Dim& past, const Dim& length) {
  const Expr table = input(c, 9, 3).to(DType::I64);
  const Dim& beams = table->dim(1);
  if (c.decide(equal(beams, 1))) return buffer.slice(2, 0, length);
  const Expr own = counting(c.b, buffer->dim(0), 0, 3);
  const Expr named = table.slice(2, 0, past).reshape({buffer->dim(0), 1, past}).pad(2, 0, length - past);
  const Expr position = counting(c.b, length, 2, 3);
  // The gather refuses a beam that the entry does not have.
  const Expr row = where(position < past, own - own % beams + counting(c.b, beams).gather(named, 0), own);
  const Expr places =
      (row * buffer->dim(1) + counting(c.b, buffer->dim(1), 1, 3)) * buffer->dim(2) + position;
  return buffer.reshape({product(dims_between(buffer, 0, 3)), buffer->dim(3)}).gather(places, 0);
}

void multi_head_attention(Context& c) {
  // With a length for the past, the caches are buffers of a fixed size.
  const Dim past = !c.has_input(6) ? 0 : c.has_input(8) ? c.size(8) : input(c, 6, 4)->dim(2);
  if (c.has_input(6) && c.has_input(9) && !c.has_input(8))
    fail("cache_indirection needs past_sequence_length");
  const auto cached = [&](int part) {
    const Expr fresh = heads_of_part(c, part);
    if (!c.has_input(6) || !c.has_input(8)) {
      const Expr all = after_past(c, 5 + part, fresh);
      c.set_output(part, all);
      return all;
    }
    const Expr buffer = input(c, 5 + part, 4);
    c.b.require(less_equal(0, past), "expected a past length of 0 or more, found {}", {past});
    c.b.require(less_equal(past + fresh->dim(2), buffer->dim(2)),
                "expected a buffer for {} positions, found {}", {past + fresh->dim(2), buffer->dim(2)});
    const Expr all = written_at(buffer, counting(c.b, fresh->dim(2), 1, 2) + past, fresh);
    c.set_output(part, all);
    const Dim length = past + fresh->dim(2);
    return c.has_input(9) ? of_named_beams(c, all, past, length) : all.slice(2, 0, length);
  };
  const Expr k = cached(1);
  const Expr v = cached(2);
  const Expr q = heads_of_part(c, 0);
  // One query alone sees every key.
  const MultiHead layer = padded_layer(c, q, k, v, 4, select(equal(q->dim(2), 1), k->dim(2), past));
  c.set_output(0, merge_heads(layer.attend()));
  if (c.wants(3)) c.set_output(3, layer.masked(layer.products()).to(q->dtype()));
}

/// The same for one token, with its inputs in another order. The shape of cache_indirection tells the beams.
void decoder_masked_attention(Context& c) {
  SourceNode node = c.node();
  node.inputs.clear();
  for (const size_t index : {0U, 1U, 2U, 10U, 3U, 4U, 5U, 6U, 7U, 9U})
    node.inputs.push_back(index < c.input_count() ? c.node().inputs[index] : kAbsent);
  c.b.require(equal(input(c, 0, 3)->dim(1), 1), "expected one token, found {}", {c.input(0)->dim(1)});
  if (c.has_input(8)) {
    const Dim beams = c.has_input(9) ? input(c, 9, 3)->dim(1) : 1;
    c.b.require(equal(c.size(8), beams), "expected a cache_indirection for {} beams, found {}",
                {c.size(8), beams});
  }
  Context reordered(c.importer(), c.b, node);
  multi_head_attention(reordered);
}

/// By the rows at `positions` of the tables at inputs `cosines` and the next.
Expr rotate_by_tables(const Context& c, const Expr& heads, size_t cosines, const Expr& positions,
                      const Dim& pairs, bool interleaved) {
  const auto angles = [&](size_t table) {
    return input(c, table, 2).slice(1, 0, pairs).gather(positions, 0);
  };
  return rotate(heads, angles(cosines), angles(cosines + 1), interleaved);
}

/// What the rotary operators share. `turn` takes heads, and the number of pairs to turn.
void embed_positions(Context& c, FunctionRef<Expr(const Expr&, const Dim&)> turn) {
  const int64_t stated = c.integer("rotary_embedding_dim", 0);
  const Dim pairs = stated > 0 ? stated / 2 : input(c, 2, 2)->dim(1);
  const bool merged = c.input(0)->rank() == 3;
  int64_t heads = c.integer("num_heads", 0);
  if (merged && heads <= 0) heads = c.concrete(max(floor_div(c.input(0)->dim(2), 2 * pairs), 1));
  const Expr y = turn(merged ? split_heads(input(c, 0), heads) : input(c, 0, 4), pairs);
  c.set_output(merged ? merge_heads(y) : y);
}

void rotary_embedding(Context& c) {
  embed_positions(c, [&](const Expr& x, const Dim& pairs) {
    // One position alone is that of the first token.
    const Expr positions = c.input(1)->rank() < 2
                               ? counting(c.b, x->dim(2), 1, 2) + scalar_input(c, 1).to(DType::I64)
                               : input(c, 1, 2);
    return rotate_by_tables(c, x, 2, positions, pairs, c.flag("interleaved"));
  });
}

/// Each pair turns by one of a token's three positions: in time, in height or in width.
void multimodal_rotary_embedding(Context& c) {
  const std::vector<int64_t>& sections = c.integers("mrope_section");
  expect_count("attribute mrope_section", sections.size(), 3);
  for (const int64_t size : sections) {
    if (size < 0 || size > kMaxExtent) fail("expected sections from 0 to {}, found {}", kMaxExtent, size);
  }
  const int64_t layout = c.integer("mrope_layout", 0);
  if (layout != 0 && layout != 1) fail("attribute mrope_layout must be 0 or 1, but is {}", layout);
  embed_positions(c, [&](const Expr& x, const Dim& pairs) {
    const int64_t total = sections[0] + sections[1] + sections[2];
    c.b.require(equal(pairs, total), "expected sections that sum to {}, found {}", {pairs, total});
    const Expr pair = counting(c.b, pairs);
    const auto turns_by = [&](int axis) {
      if (layout == 1) return equals(pair % 3, axis) & (pair < 3 * sections[axis]);
      return pair >= sections[0] + (axis == 2 ? sections[1] : 0);
    };
    const auto angles = [&](size_t table) {
      const auto by = [&](int axis) {
        return input(c, table, 2).slice(1, 0, pairs).gather(input(c, 1, 3).at(0, axis), 0);
      };
      return where(turns_by(2), by(2), where(turns_by(1), by(1), by(0)));
    };
    const float scale = c.real("scale", 1);
    return rotate(x, angles(2) * scale, angles(3) * scale, c.flag("interleaved"));
  });
}

/// The queries (0), keys or values of grouped heads, which may be packed in the first input.
Expr grouped_part(const Context& c, size_t index) {
  const int64_t heads = positive(c, "num_heads");
  const int64_t shared_heads = positive(c, "kv_num_heads");
  const int64_t count = index == 0 ? heads : shared_heads;
  if (c.has_input(1)) return split_heads(input(c, index, 3), count);
  const int64_t first = index == 0 ? 0 : index == 1 ? heads : heads + shared_heads;
  return split_heads(input(c, 0), heads + 2 * shared_heads).slice(1, first, count);
}

class GroupQuery {
 public:
  explicit GroupQuery(Context& c) : c_(c), cache_(c, index_input(c, 5) + 1, 6), keys_(cache_.length()) {}

  void import() {
    const Expr k = cache_.update(0, [&] { return rotated(normalised(1)); });
    const Expr v = cache_.update(1, [&] { return grouped_part(c_, 2); });
    // A sink is one more key, with a score of its own and no value.
    const int sinks = c_.has_input(11) || c_.integer("smooth_softmax", 0) == 1 ? 1 : 0;
    MultiHead layer(rotated(normalised(0)), k.pad(2, 0, sinks), v.pad(2, 0, sinks), c_.real("scale", 0));
    Expr bias = bias_from(cache_.visible(), layer.dtype(), kHidden);
    if (c_.has_input(10)) bias = bias + cache_.columns_of(input(c_, 10, 4)).to(layer.dtype());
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
  /// The queries or the keys.
  Expr normalised(size_t index) const {
    if (c_.has_input(14) != c_.has_input(15))
      fail("expected norm weights for both queries and keys, found one");
    if (!c_.has_input(14)) return grouped_part(c_, index);
    const float epsilon =
        c_.real(index == 0 ? "q_norm_epsilon" : "k_norm_epsilon", c_.real("qk_norm_epsilon", 1e-6F));
    // With the length before the heads, which is how a projection leaves them.
    const Expr x = grouped_part(c_, index).move_axis(1, 2);
    const Values operands = {x, input(c_, 14 + index, 1).with_rank(4), zero(c_.b, x->dtype()).with_rank(4)};
    return x.with(c_.b.add(ops::Norm(ops::NormKind::Rms, {3}, epsilon), operands)).move_axis(2, 1);
  }

  Expr rotated(const Expr& x) const {
    if (!c_.flag("do_rotary")) return x;
    Expr positions = cache_.positions();
    if (c_.has_input(9) && c_.has_input(16)) {
      positions = input(c_, 9, 2);
    } else if (c_.has_input(9)) {
      const Expr given = input(c_, 9, 2).to(DType::I64);
      const Expr first_prompt = given.with(c_.b.size_tensor({equal(x->dim(2), c_.size(6))}, {}, DType::Bool));
      positions = where(first_prompt, given.slice(0, 0, 1).slice(1, 0, 1) + positions, given);
    } else if (c_.has_input(16)) {
      // Padding may run past the tables.
      positions = minimum(positions, input(c_, 7, 2)->dim(0) - 1);
      c_.b.require(less_equal(c_.size(cache_.ends().reduce(ops::Reduction::Max, {0})), c_.input(7)->dim(0)),
                   "expected sequences within the {} rows of the rotary tables", {c_.input(7)->dim(0)});
    }
    return rotate_by_tables(c_, x, 7, positions, input(c_, 7, 2)->dim(1), c_.flag("rotary_interleaved"));
  }

  Context& c_;
  KeyValueCache cache_;
  Dim keys_;
};

void group_query_attention(Context& c) {
  if (c.wants(3)) fail("the output of the scores is not supported");
  GroupQuery(c).import();
}

/// [layouts, blocks, blocks], from compressed rows: where each starts in a list of columns.
Expr block_layouts(Context& c, const Expr& starts, const Expr& columns) {
  const Dim blocks = starts->dim(1) - 1;
  // Entries past the last row are padding, and go to a spare one.
  const Expr rows = (starts.slice(1, 1, blocks).unsqueeze(1) <= counting(c.b, columns->dim(1), 1, 3))
                        .to(DType::I64)
                        .sum({2})
                        .squeeze(2);
  const Expr places = stack(
      c.b, {counting(c.b, starts->dim(0), 0, 2), rows, where(rows < blocks, columns, 0)}, columns->shape());
  const Expr none = zero(c.b, DType::Bool);
  const Values operands{none.expand({starts->dim(0), blocks + 1, blocks}), places,
                        (!none).expand(columns->shape())};
  return none.with(c.b.add(ops::ScatterND(ops::Reduction::None), operands)).slice(1, 0, blocks);
}

/// Heads take the layouts in turn.
void sparse_attention(Context& c) {
  const KeyValueCache cache(c, index_input(c, 8), 7);
  const auto rotated = [&](size_t index) {
    const Expr x = grouped_part(c, index);
    if (!c.flag("do_rotary")) return x;
    return rotate_by_tables(c, x, 9, cache.positions(), input(c, 9, 2)->dim(1), c.flag("rotary_interleaved"));
  };
  const Expr k = cache.update(0, [&] { return rotated(1); });
  const Expr v = cache.update(1, [&] { return grouped_part(c, 2); });
  MultiHead layer(rotated(0), k, v, c.real("scale", 0));
  const int64_t block = positive(c, "sparse_block_size");
  const Expr layouts = block_layouts(c, input(c, 5, 2).to(DType::I64), input(c, 6, 2).to(DType::I64));
  const Expr seen = layouts.gather(counting(c.b, positive(c, "num_heads")) % layouts->dim(0), 0)
                        .gather(cache.positions() / block, 1)
                        .move_axis(1, 0)
                        .gather(counting(c.b, cache.length()) / block, 3);
  layer.op.zero_rows = ops::ZeroRows::Empty;
  layer.add_bias(bias_from(seen & cache.visible(), layer.dtype(), kHidden));
  c.set_output(0, merge_heads(layer.attend()));
}

constexpr Operator kTable[] = {
    {"Attention",
     attention,
     {6, "mask_filter_value num_heads qkv_hidden_sizes scale unidirectional"},
     1,
     kMicrosoft},
    {"DecoderMaskedMultiHeadAttention",
     decoder_masked_attention,
     {11, "mask_filter_value num_heads scale"},
     1,
     kMicrosoft},
    {"GroupQueryAttention",
     group_query_attention,
     {17,
      "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads local_window_size "
      "num_heads q_norm_epsilon qk_norm_epsilon rotary_interleaved scale sliding_window_cache smooth_softmax "
      "softcap v_quant_type"},
     1,
     kMicrosoft},
    {"MRotaryEmbedding",
     multimodal_rotary_embedding,
     {4, "interleaved mrope_layout mrope_section num_heads rotary_embedding_dim scale"},
     1,
     kMicrosoft},
    {"MultiHeadAttention",
     multi_head_attention,
     {10, "mask_filter_value num_heads scale unidirectional"},
     1,
     kMicrosoft},
    {"QAttention",
     quantised_attention,
     {9, "mask_filter_value num_heads scale unidirectional"},
     1,
     kMicrosoft},
    {"RotaryEmbedding", rotary_embedding, {4, "interleaved num_heads rotary_embedding_dim"}, 1, kMicrosoft},
    {"SparseAttention",
     sparse_attention,
     {11, "do_rotary kv_num_heads num_heads rotary_interleaved scale sparse_block_size"},
     1,
     kMicrosoft},
};

}  // namespace

Operators microsoft_attention_operators() { return kTable; }

}  // namespace unbent::onnx
