#include "onnx/import/operators/token_rules.h"

#include <limits>

#include "onnx/import/operators/searches.h"
#include "ops/random.h"

namespace unbent::onnx {
namespace {

using namespace search;
using ops::Reduction;

constexpr double kBanned = std::numeric_limits<float>::lowest();

Expr positive_input(const Context& c, Input index, std::string_view name) {
  const Expr x = scalar_input(c, index).to(DType::F32);
  c.b.require(c.size(x > 0), fmt::format("the {} must be positive", name));
  return x;
}

/// An input [batch, vocabulary], for each row of the scores.
Expr for_each_row(const Context& c, Input index, const Expr& scores) {
  const Expr x = input(c, index, 2);
  const Dim batch = c.input(kSource)->dim(0);
  c.b.require(both(equal(x->dim(0), batch), equal(x->dim(1), scores->dim(1))),
              "expected a mask of shape [{}, {}], found [{}, {}]",
              {batch, scores->dim(1), x->dim(0), x->dim(1)});
  return x.gather(counting(c.b, scores->dim(0)) * batch / scores->dim(0), 0);
}

/// Whisper's timestamps are its last tokens. They come in pairs, but for the first, and never go back.
Expr with_timestamps(const Context& c, Expr scores, const Expr& tokens) {
  constexpr int kLatestFirstTimestamp = 50;
  const int64_t first = positive(c, "beginning_timestamp_token_id");
  const Dim length = tokens->dim(1);
  const Expr token = counting(c.b, scores->dim(1), 1, 2);
  const auto is = [&](std::string_view name) { return equals(token, c.integer(name, -1)); };
  const Expr is_time = token >= first;
  const Expr times = (tokens >= first).to(DType::I64);
  const Expr last = times.slice(1, length - 1, 1);
  const Expr has_begun = times.sum({1}) > last;
  const Expr ends_text = (last > 0) & has_begun & equals(times.slice(1, max(length - 2, 0), 1), 0);
  const Expr latest = taken(tokens, (times * counting(c.b, length, 1, 2)).reduce(Reduction::Max, {1}));
  const Expr banned =
      is("no_timestamps_token_id") | is("start_of_lm_token_id") |
      where(has_begun, is("decoder_start_token_id") | is("translate_token_id") | is("transcribe_token_id"),
            token > first + kLatestFirstTimestamp) |
      where(ends_text, token < c.integer("eos_token_id"), (last > 0) & is_time) |
      (is_time & (token < where(ends_text, latest, latest + 1)));
  scores = where(banned, kBanned, scores);
  // A timestamp comes next if all of them together are likelier than any other token.
  const Expr of_times = scores.slice(1, first, scores->dim(1) - first);
  const Expr most = of_times.reduce(Reduction::Max, {1});
  const Expr together = (of_times - most).apply(Fn::Exp).sum({1}).apply(Fn::Log) + most;
  return where((!is_time) & (together > scores.slice(1, 0, first).reduce(Reduction::Max, {1})), kBanned,
               scores);
}

/// The tokens that top_p leaves out get the filter's value.
Expr nucleus(const Context& c, const Expr& scores) {
  const bool from_best = c.flag("custom");
  const float top_p = c.real("top_p", 0);
  const Ranked sorted = ranked(scores, scores->dim(1), from_best);
  const Expr sums = scores.with(
      c.b.add(ops::PrefixScan(Reduction::Sum, 1, /*exclusive=*/from_best), {softmax(sorted.values)}));
  const Dim droppable = max(scores->dim(1) - std::max<int64_t>(c.integer("min_tokens_to_keep", 0), 1), 1);
  const Expr dropped =
      from_best ? sums > top_p : (sums <= 1 - top_p) & (counting(c.b, scores->dim(1), 1, 2) < droppable);
  return scattered(scores, sorted.indices, where(dropped, c.real("filter_value", -1e20F), sorted.values));
}

/// The numbers at these places in the series that C++'s minstd_rand0 and uniform_real_distribution give, so
/// that a seed gives the text that it gives in ONNX Runtime. The nth state is seed * multiplier^n.
Expr minstd_draws(const Expr& seed, const Expr& places) {
  constexpr int64_t kModulus = INT32_MAX;
  constexpr int64_t kMultiplier = 16807;
  const Expr exponent = places * 2 + 1;
  Expr low = maximum(seed % kModulus, 1);
  for (int64_t bit = 1, power = kMultiplier; bit < kModulus; bit *= 2, power = power * power % kModulus)
    low = where((exponent & bit) > 0, low * power % kModulus, low);
  const Expr high = low * kMultiplier % kModulus;
  return ((low - 1).to(DType::F64) / (kModulus - 1) + (high - 1).to(DType::F64)) / (kModulus - 1);
}

}  // namespace

Expr without_repeats(const Expr& scores, const Expr& tokens, int64_t size, double banned) {
  Builder& b = scores.builder();
  const Dim prefix = min(Dim(size - 1), tokens->dim(1));
  const Dim runs = tokens->dim(1) - prefix;
  const Expr starts = tokens.gather(counting(b, prefix, 0, 2) + counting(b, runs, 1, 2), 1);
  const Expr same =
      equals(starts, tokens.slice(1, runs, prefix).unsqueeze(2)).to(DType::I64).sum({1}).squeeze(1);
  const Expr endings = tokens.slice(1, prefix, runs);
  return scattered(scores, endings, where(equals(same, prefix), banned, taken(scores, endings)),
                   Reduction::Min);
}

Expr ruled_scores(const Context& c, const Expr& scores, const Expr& tokens, const Dim& step) {
  Expr y = scores;
  if (c.has_input(kRepetitionPenalty)) {
    const Expr penalty = positive_input(c, kRepetitionPenalty, "repetition penalty");
    const Expr seen = taken(y, tokens);
    y = scattered(y, tokens, where(seen < 0, seen * penalty, seen / penalty));
  }
  if (c.integer("no_repeat_ngram_size", 0) > 0)
    y = without_repeats(y, tokens, positive(c, "no_repeat_ngram_size"), kBanned);
  if (c.has_input(kVocabularyMask)) {
    const Expr mask = input(c, kVocabularyMask, 1);
    c.b.require(equal(mask->dim(0), y->dim(1)), "expected a mask of {} tokens, found {}",
                {y->dim(1), mask->dim(0)});
    y = where(equals(mask, 0), kBanned, y);
  }
  if (c.has_input(kFirstTokenMask))
    y = where(truth_of(c.b, equal(step, 0)) & equals(for_each_row(c, kFirstTokenMask, y), 0), kBanned, y);
  if (c.has_input(kMinLength)) {
    const Expr is_end = equals(counting(c.b, y->dim(1)), c.integer("eos_token_id"));
    y = where(truth_of(c.b, less(tokens->dim(1), c.size(kMinLength))) & is_end, kBanned, y);
  }
  if (c.has_input(kTemperature)) y = y / positive_input(c, kTemperature, "temperature");
  if (c.real("temperature", 0) > 0) y = y / c.real("temperature");
  if (c.has_input(kPresenceMask))
    y = y - for_each_row(c, kPresenceMask, y).to(DType::F32) * c.real("presence_penalty", 0);
  if (!c.has_input(kTimestamps)) return y;
  const Dim rule = c.size(kTimestamps);
  c.b.require(both(less_equal(0, rule), less_equal(rule, 1)),
              "expected a logits_processor of 0 or 1, found {}", {rule});
  return c.decide(equal(rule, 1)) ? with_timestamps(c, y, tokens) : y;
}

Expr sampled_tokens(const Context& c, const Expr& scores, const Dim& step) {
  const Expr seed = c.has_input(kSeed) ? scalar_input(c, kSeed).to(DType::I64) : zero(c.b, DType::I64);
  const Expr draws = minstd_draws(seed, counting(c.b, scores->dim(0), 0, 2) + step * scores->dim(0));
  return scores.with(c.b.add(ops::PickClasses(), {softmax(nucleus(c, scores)), draws}));
}

}  // namespace unbent::onnx
