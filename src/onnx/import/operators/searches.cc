#include "onnx/import/operators/searches.h"

#include <limits>

#include "onnx/import/operators/token_rules.h"
#include "ops/movement.h"

namespace unbent::onnx::search {
namespace {

using ops::Reduction;

constexpr double kNone = -std::numeric_limits<double>::infinity();

Expr operand(const Context& c, size_t index) { return input(c, kOperands + index); }
bool has_beams(const Context& c) { return c.op_type().ends_with("BeamSearch"); }
bool has_encoder(const Context& c) { return c.integer("model_type") != kDecoderOnly; }
Dim batch_of(const Context& c) { return input_of_rank_from(c, kSource, 2)->dim(0); }

Dim beams_of(const Context& c) {
  if (!has_beams(c)) return 1;
  const Dim beams = c.size(kBeams);
  c.b.require(less(0, beams), "expected 1 or more beams, found {}", {beams});
  return max(beams, 1);
}

Dim rows_each_of(const Context& c) { return c.has("before_loop") ? 1 : beams_of(c); }

Expr token_of(const Context& c, std::string_view name) {
  return {c.b, ops::integer(c.b, DType::I32, c.integer(name))};
}
Expr joined_columns(const Expr& left, const Expr& right) {
  return left.with(ops::concat(left.builder(), {left, right}, 1));
}

Expr repeated(const Expr& x, const Dim& times) {
  const Dims rest = dims_between(x, 1, x->rank());
  return x.unsqueeze(1).expand(joined({x->dim(0), times}, rest)).reshape(joined({x->dim(0) * times}, rest));
}

/// Fills the last axis up to a length.
Expr padded(const Context& c, const Expr& tokens, const Dim& length) {
  Dims after(tokens->rank());
  after.back() = length - tokens->dim(-1);
  return tokens.with(ops::pad(c.b, tokens, Dims(tokens->rank()), after, token_of(c, "pad_token_id")));
}

Expr prompt_of(const Context& c) {
  if (!has_encoder(c)) return input(c, kSource, 2).to(DType::I32);
  if (!c.has_input(kDecoderPrompt)) return token_of(c, "decoder_start_token_id").expand({batch_of(c), 1});
  const Expr given = input(c, kDecoderPrompt, 2).to(DType::I32);
  c.b.require(equal(given->dim(0), batch_of(c)), "expected {} rows of decoder_input_ids, found {}",
              {batch_of(c), given->dim(0)});
  return given;
}

Expr running_count(const Expr& flags) {
  return flags.with(flags.builder().add(ops::PrefixScan(Reduction::Sum, 1), {flags}));
}
Expr source_words(const Context& c) {
  return (!equals(input(c, kSource, 2), c.integer("pad_token_id"))).to(DType::I32);
}

/// An encoder's text may end in the token that pads, so there only padding on the left is masked.
Expr source_mask(const Context& c) {
  if (!c.has_input(kAttentionMask))
    return has_encoder(c) ? minimum(running_count(source_words(c)), 1) : source_words(c);
  const Expr mask = input(c, kAttentionMask, 2);
  const Expr source = input(c, kSource, 2);
  c.b.require(both(equal(mask->dim(0), source->dim(0)), equal(mask->dim(1), source->dim(1))),
              "expected an attention mask of shape [{}, {}], found [{}, {}]",
              joined(source->shape(), mask->shape()));
  return mask.reshape(source->shape()).to(DType::I32);
}

/// With no encoder, keys and values are stacked along a first axis.
int row_axis(const Context& c) { return has_encoder(c) ? 0 : 1; }

DType score_type(const Context& c) {
  return c.has_input(kLengthPenalty) ? c.input(kLengthPenalty)->dtype() : DType::F32;
}

/// Scores are sums of logarithms, divided by a power of the length.
Expr per_length(const Context& c, const Expr& sums, const Dim& length) {
  const Expr penalty = c.has_input(kLengthPenalty) ? scalar_input(c, kLengthPenalty).to(DType::F32)
                                                   : ExprOrNumber(1).beside(sums);
  return maximum(sums / combine(Fn::Pow, length, penalty), std::numeric_limits<float>::lowest());
}

/// Sequences [batch, count, length] and their scores.
struct Texts {
  Expr tokens;
  Expr scores;

  /// Of equals, its own come first.
  Texts best_with(const Texts& more, const Dim& count) const {
    const Ranked best = ranked(joined_columns(scores, more.scores), count);
    const Values operands = {joined_columns(tokens, more.tokens), best.indices.unsqueeze(2)};
    return {tokens.with(tokens.builder().add(ops::GatherND(1), operands)), best.values};
  }
};

/// Chooses the next tokens.
class Step {
 public:
  explicit Step(Context& c)
      : c_(c),
        batch_(batch_of(c)),
        tokens_(state(kTokens)),
        length_(tokens_->dim(1)),
        step_(length_ - prompt_of(c)->dim(1)) {}

  void import() { has_beams(c_) ? extend_beams() : extend_rows(); }

 private:
  Expr state(State which) const { return operand(c_, 1 + which); }

  /// A vocabulary may be padded.
  Expr logits() const {
    const Expr all = input(c_, kOperands, 3);
    c_.b.require(equal(all->dim(0), tokens_->dim(0)), "expected {} rows of logits, found {}",
                 {tokens_->dim(0), all->dim(0)});
    const Dim vocabulary = c_.integer("vocab_size", -1) > 0 ? c_.integer("vocab_size") : all->dim(2);
    return all.at(1, all->dim(1) - 1)
        .slice(1, 0, vocabulary)
        .to(DType::F32)
        .reshape({tokens_->dim(0), vocabulary});
  }

  Expr ruled(const Expr& scores) const { return ruled_scores(c_, scores, tokens_.to(DType::I64), step_); }

  void extend_rows() {
    const Expr scores = ruled(logits());
    const Expr chosen =
        c_.op_type() == "Sampling" ? sampled_tokens(c_, scores, step_) : ranked(scores, 1).indices;
    const Expr done = state(kDone) | equals(chosen, c_.integer("eos_token_id"));
    const Expr next = where(done, token_of(c_, "pad_token_id"), chosen.to(DType::I32));
    set_outputs({joined_columns(tokens_, next), done}, [](const Expr& cache) { return cache; });
  }

  void extend_beams() {
    const Dim beams = beams_of(c_);
    const Dim rows_each = rows_each_of(c_);
    const Expr logarithms = ruled(softmax(logits(), /*logarithm=*/true));
    const Dim vocabulary = logarithms->dim(1);
    const Expr scores = logarithms.reshape({batch_, rows_each, vocabulary}) + state(kBeamScores).unsqueeze(2);
    // Each beam can end in one way, so at least half of these go on.
    const Ranked best = ranked(scores.reshape({batch_, beams * vocabulary}), 2 * beams);
    const Expr token = best.indices % vocabulary;
    const Expr row = counting(c_.b, batch_, 0, 2) * rows_each + best.indices / vocabulary % rows_each;
    const Expr ends = equals(token, c_.integer("eos_token_id"));

    const Expr was_done = state(kDone);
    const Expr ending = where(ends & !was_done, per_length(c_, best.values, length_), kNone);
    const Texts ended = Texts{state(kEndedTokens), state(kEndedScores)}.best_with(
        {tokens_.gather(row.slice(1, 0, beams), 0), ending.slice(1, 0, beams)}, beams);

    const Expr open = ranked(ends.to(DType::F32), beams, /*largest=*/false).indices;
    const auto next = [&](const Expr& x, int64_t if_done) {
      return where(was_done, if_done, taken(x, open));
    };
    const Expr parents = next(row, 0).reshape({batch_ * beams});
    const Expr fresh = next(token, c_.integer("pad_token_id")).to(DType::I32).reshape({batch_ * beams, 1});
    set_outputs(
        {joined_columns(tokens_.gather(parents, 0), fresh), was_done | is_done(ended, best.values, beams),
         next(best.values, 0), padded(c_, ended.tokens, length_ + 1), ended.scores},
        [&](const Expr& cache) { return cache.gather(parents, row_axis(c_)); });
    c_.set_output(c_.output_count() - 1, scores);
  }

  Expr is_done(const Texts& ended, const Expr& candidates, const Dim& beams) const {
    const Expr worst = ended.scores.slice(1, beams - 1, 1);
    if (c_.flag("early_stopping")) return worst > kNone;
    // ONNX Runtime looks for the best candidate `beams` further on for each entry, though each has twice as
    // many. Doing the same gives its sequences.
    const Expr places = counting(c_.b, batch_, 0, 2) * beams + counting(c_.b, 2 * beams, 1, 2);
    const Expr hope = candidates.reshape({batch_ * 2 * beams}).gather(places, 0).reduce(Reduction::Max, {1});
    return worst >= per_length(c_, hope, length_);
  }

  void set_outputs(Values states, FunctionRef<Expr(const Expr&)> follow) {
    const Expr any_open = (!tokens_.with(states[kDone])).to(DType::I64).sum({0, 1}).reshape({}) > 0;
    while (kOperands + 1 + states.size() < c_.input_count())
      states.push_back(follow(operand(c_, 1 + states.size())));
    states.insert(states.begin(), any_open & truth_of(c_.b, less(length_ + 1, c_.size(kMaxLength))));
    c_.set_outputs(states);
  }

  Context& c_;
  Dim batch_;
  Expr tokens_;
  Dim length_;
  Dim step_;
};

}  // namespace

void import_prompt(Context& c) {
  const Expr prompt = prompt_of(c);
  const Dim most = c.size(kMaxLength);
  c.b.require(less(0, prompt->dim(1)), "expected a prompt of 1 or more tokens, found {}", {prompt->dim(1)});
  c.b.require(less(prompt->dim(1), most), "expected a max_length above the prompt's {} tokens, found {}",
              {prompt->dim(1), most});
  c.set_output(0, prompt);
  if (c.wants(1)) c.set_output(1, source_mask(c));
}

void import_repeat(Context& c) { c.set_output(repeated(input_of_rank_from(c, kOperands, 1), beams_of(c))); }

void import_begin(Context& c) {
  const Expr tokens = operand(c, 0);
  const Dims shape = {batch_of(c), beams_of(c)};
  const Expr score = zero(c.b, DType::F32);
  // The beams start out alike, so only the first may be chosen.
  constexpr double kUnlikely = -1e9;
  c.set_outputs({tokens, zero(c.b, DType::Bool).expand({shape[0], 1}),
                 where(counting(c.b, shape[1]) > 0, kUnlikely, score).expand(shape),
                 zero(c.b, DType::I32).expand(joined(shape, {tokens->dim(1)})),
                 (score + kNone).expand(shape)});
}

void import_empty_cache(Context& c) {
  const Shape& declared = c.integers("shape");
  const int rows = row_axis(c);
  if (std::ssize(declared) != rows + 4 || declared[rows + 1] < 1 || declared[rows + 3] < 1)
    fail("the decoder must declare caches of rank {}, with a fixed number of heads and width", rows + 4);
  const Dims shape = {operand(c, 0)->dim(0), declared[rows + 1], 0, declared[rows + 3]};
  c.set_output(zero(c.b, c.dtype("dtype")).expand(has_encoder(c) ? shape : joined({2}, shape)));
}

void import_feed(Context& c) {
  const Expr tokens = operand(c, 0);
  if (c.has("all_tokens")) return c.set_output(tokens);
  const Dim past = input(c, kOperands + 1, row_axis(c) + 4)->dim(-2);
  const Dim fresh = c.has("one_token") ? 1 : max(tokens->dim(1) - past, 1);
  c.set_output(0, tokens.slice(1, tokens->dim(1) - fresh, fresh));
  if (has_encoder(c)) return;
  const auto continued = [&](const Expr& flags) {
    const Expr ones = ExprOrNumber(1).beside(flags).expand({flags->dim(0), past + fresh - flags->dim(1)});
    return repeated(joined_columns(flags, ones), rows_each_of(c)).reshape({tokens->dim(0), past + fresh});
  };
  const Expr words = continued(source_words(c));
  c.set_output(1, ((running_count(words) - 1) * words).slice(1, past, fresh));
  c.set_output(2, continued(source_mask(c)));
}

void import_step(Context& c) { Step(c).import(); }

void import_finish(Context& c) {
  const Expr tokens = operand(c, kTokens);
  if (!has_beams(c)) return c.set_output(padded(c, tokens, c.size(kMaxLength)));
  const Dim returned = c.size(kReturned);
  c.b.require(both(less(0, returned), less_equal(returned, beams_of(c))),
              "expected from 1 to {} sequences to return, one for each beam, found {}",
              {beams_of(c), returned});
  const Texts ended{operand(c, kEndedTokens), operand(c, kEndedScores)};
  const Expr open = where(operand(c, kDone), kNone, per_length(c, operand(c, kBeamScores), tokens->dim(1)));
  const Texts best = ended.best_with({tokens.reshape(ended.tokens->shape()), open}, returned);
  c.set_outputs({padded(c, best.tokens, c.size(kMaxLength)), best.scores.to(score_type(c))});
}

void import_all_scores(Context& c) {
  Expr steps = operand(c, 1);
  if (c.has_input(kOperands + 2)) {
    const Expr first = operand(c, 2);
    steps = steps.with(
        ops::concat(c.b, {first.unsqueeze(0), steps.reshape(joined({steps->dim(0)}, first->shape()))}, 0));
  }
  c.set_output(steps.pad(0, 0, c.size(kMaxLength) - operand(c, 0)->dim(1) - steps->dim(0)).to(score_type(c)));
}

}  // namespace unbent::onnx::search
