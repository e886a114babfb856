// Hashes of the runs of tokens that end at each position, by which Engram layers look up embeddings.

#include "onnx/import/operators/packed_sequences.h"

namespace unbent::onnx {
namespace {

/// How many tokens a run has before its last.
int64_t history_of(const Context& c) {
  constexpr int64_t kLongest = 256;
  const int64_t size = c.integer("max_ngram_size");
  if (size < 2 || size > kLongest)
    fail("attribute max_ngram_size must be from 2 to {}, but is {}", kLongest, size);
  return size - 1;
}

/// Both operators have their past, head offsets, end token and segments in a row, from input `past` on.
class Hasher {
 public:
  Hasher(const Context& c, size_t past) : c_(c), past_(past), history_(history_of(c)) {}

  Expr padding() const { return {c_.b, ops::integer(c_.b, c_.input(0)->dtype(), c_.integer("pad_id"))}; }
  Expr past() const { return c_.has_input(past_) ? input(c_, past_, 2) : filler(); }

  /// Gives a new last axis, with a number for each length of run. `ids` and `segments` start with the
  /// history.
  Expr mixes(const Expr& ids, const std::optional<Expr>& segments) const {
    const auto back = [&](const Expr& x, int64_t steps) {
      return x.slice(-1, history_ - steps, x->dim(-1) - history_);
    };
    const Expr multipliers = input(c_, 1, 1);
    Expr mix = back(ids, 0) * multipliers.at(0, 0);
    Expr is_cut = zero(c_.b, DType::Bool);
    Values orders;
    for (int64_t steps = 1; steps <= history_; ++steps) {
      if (c_.flag("reset_on_eos") && c_.has_input(past_ + 2))
        is_cut = is_cut | equals(back(ids, steps), filler());
      if (segments) is_cut = is_cut | !equals(back(*segments, steps), back(*segments, 0));
      mix = combine(Fn::Xor, mix, where(is_cut, filler(), back(ids, steps)) * multipliers.at(0, steps));
      orders.push_back(mix);
    }
    return stack(c_.b, orders, mix->shape());
  }

  /// Each mix has several heads, with a vocabulary each.
  Expr hashes(const Expr& mixes) const {
    const Dim heads = positive(c_, "n_head_per_ngram");
    const Expr sizes = input(c_, 2, 1).reshape({history_, heads});
    c_.b.require(c_.size(sizes.reduce(ops::Reduction::Min, {0, 1}) > 0), "expected vocabulary sizes above 0");
    const Expr y = (mixes.unsqueeze(-1) % sizes)
                       .reshape(joined(dims_between(mixes, 0, mixes->rank() - 1), {heads * history_}));
    return c_.has_input(past_ + 1) ? y + input(c_, past_ + 1, 1).reshape({y->dim(-1)}) : y;
  }

 private:
  Expr filler() const { return c_.has_input(past_ + 2) ? scalar_input(c_, past_ + 2) : padding(); }

  const Context& c_;
  size_t past_;
  int64_t history_;
};

void gram_hash_mapping(Context& c) {
  const Hasher hasher(c, 3);
  const Expr fresh = input(c, 0, 2);
  const Dims before = {fresh->dim(0), history_of(c)};
  const auto after = [&](const Expr& past, const Expr& x) {
    return x.with(ops::concat(c.b, {past.expand(before), x}, 1));
  };
  const Expr ids = after(hasher.past(), fresh);
  std::optional<Expr> segments;
  if (c.has_input(6))
    segments = after(input(c, 6, 2).pad(1, 0, 1).slice(1, 0, 1), input(c, 6).reshape(fresh->shape()));
  c.set_outputs({hasher.hashes(hasher.mixes(ids, segments)), ids.slice(1, fresh->dim(1), before[1])});
}

void packed_gram_hash_mapping(Context& c) {
  const Hasher hasher(c, 4);
  const PackedSequences packed(c, 3, input(c, 0, 1)->dim(0), history_of(c));
  const Expr ids = packed.spaced(hasher.past(), input(c, 0));
  std::optional<Expr> segments;
  if (c.has_input(7)) {
    const Expr fresh = input(c, 7).reshape(c.input(0)->shape());
    segments = packed.spaced(c.has_input(8) ? input(c, 8, 2) : packed.firsts(fresh).unsqueeze(1), fresh);
    c.set_output(2, packed.last_states(*segments));
  } else if (c.has_input(8) || c.wants(2)) {
    fail("past and present segments need segment_ids");
  }
  c.set_outputs({hasher.hashes(packed.unspaced(hasher.mixes(ids, segments))), packed.last_states(ids)});
  if (c.wants(3)) c.set_output(3, packed.first_states(ids, 9, hasher.padding()));
}

constexpr Operator kTable[] = {
    {"NGramHashMapping",
     gram_hash_mapping,
     {7, "max_ngram_size n_head_per_ngram pad_id reset_on_eos"},
     1,
     kMicrosoft},
    {"VarlenNGramHashMapping",
     packed_gram_hash_mapping,
     {10, "max_ngram_size n_head_per_ngram pad_id reset_on_eos state_update_capacity"},
     1,
     kMicrosoft},
};

}  // namespace

Operators gram_hash_operators() { return kTable; }

}  // namespace unbent::onnx
