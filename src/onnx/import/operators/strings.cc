#include <algorithm>

#include "onnx/import/operators/reading.h"
#include "ops/movement.h"
#include "ops/strided.h"
#include "ops/text.h"

namespace unbent::onnx {
namespace {

void string_concat(Context& c) {
  const int rank = std::max(c.input(0)->rank(), c.input(1)->rank());
  c.set_output(c.b.add(ops::JoinText(), {input(c, 0).with_rank(rank), input(c, 1).with_rank(rank)}));
}

void string_split(Context& c) {
  const auto split =
      std::make_shared<ops::SplitText>(std::string(c.text("delimiter", "")), c.integer("maxsplit", -1));
  c.set_outputs(c.b.add_all(split, {c.input(0)}));
}

void regex_full_match(Context& c) { c.set_output(c.b.add(ops::MatchText(c.text("pattern")), {c.input(0)})); }

Expr without_stop_words(const Context& c, const Expr& words) {
  const bool exact = c.flag("is_case_sensitive");
  std::vector<std::string> stops;
  for (const std::string_view word : c.texts("stopwords"))
    stops.push_back(exact ? std::string(word) : ops::with_case(word, false));
  if (stops.empty()) return words;
  const Expr compared = exact ? words : words.with(c.b.add(ops::ChangeCase(false), {words}));
  const Expr found = find_rows(Tensor::of_strings({std::ssize(stops)}, stops), compared);
  return words.gather(true_positions(found < 0), 0);
}

void string_normalizer(Context& c) {
  const Expr x = input_of_rank_from(c, 0, 1);
  Expr words = without_stop_words(c, x.reshape({x->dim(-1)}));
  const std::string_view action = choice(c, "case_change_action", {"NONE", "LOWER", "UPPER"});
  if (action != "NONE") words = words.with(c.b.add(ops::ChangeCase(action == "UPPER"), {words}));
  c.set_output(words.pad(0, 0, max(1 - words->dim(0), 0)).with_rank(x->rank()));
}

/// For each run of evenly spaced tokens in [rows, length], the number of its row in `grams` or -1.
Expr find_grams(const Context& c, const Expr& tokens, const Tensor& grams) {
  const int64_t size = grams.shape()[1];
  const Dim& length = tokens->dim(1);
  const Dim spacings = size == 1 ? 1 : min(Dim(c.integer("max_skip_count")), length) + 1;
  const Expr places = counting(c.b, length, 1, 3) + (counting(c.b, spacings, 0, 3) + 1) * counting(c.b, size);
  const Expr found = find_rows(grams, tokens.gather(minimum(places, length - 1), 1));
  return where(places.at(2, size - 1) < length, found, -1).reshape({tokens->dim(0), spacings * length});
}

void tf_idf_vectorizer(Context& c) {
  const Expr x = input_of_rank_from(c, 0, 1);
  const Tensor pool = c.has("pool_strings") ? text_list(c, "pool_strings") : integer_list(c, "pool_int64s");
  const Expr tokens = (is_integer(x->dtype()) ? x.to(DType::I64) : x).with_rank(2);
  const Expr columns(c.b, c.b.constant(integer_list(c, "ngram_indexes")));
  const Shape& indexes = c.integers("ngram_indexes");
  const Dim width = indexes.empty() ? 0 : Dim(std::ranges::max(indexes)) + 1;
  Shape starts = c.integers("ngram_counts");
  starts.push_back(pool.count());
  if (starts[0] < 0 || !std::ranges::is_sorted(starts))
    fail("ngram_counts must rise from 0 to the pool's size, {}", pool.count());

  // A spare last column counts what is not in the pool.
  Expr counts = zero(c.b, DType::F32).expand({tokens->dim(0), width + 1});
  int64_t first = 0;
  for (int64_t size = 1; size < std::ssize(starts); ++size) {
    const int64_t count = (starts[size] - starts[size - 1]) / size;
    if (count > 0 && size >= c.integer("min_gram_length") && size <= c.integer("max_gram_length")) {
      const Expr found =
          find_grams(c, tokens, ops::sliced(pool, 0, starts[size - 1], count * size).reshaped({count, size}));
      const Expr column = where(found < 0, width, columns.slice(0, first, count).gather(found, 0));
      const Expr ones = ExprOrNumber(1).beside(counts).expand(column->shape());
      counts = counts.with(c.b.add(ops::ScatterElements(1, ops::Reduction::Sum), {counts, column, ones}));
    }
    first += count;
  }

  const std::string_view mode = choice(c, "mode", {"TF", "IDF", "TFIDF"});
  Expr y = counts.slice(1, 0, width);
  if (mode == "IDF") y = minimum(y, 1);
  if (mode != "TF" && !c.reals("weights").empty()) y = y * y.with(c.b.constant(real_list(c, "weights")));
  c.set_output(x->rank() == 1 ? y.squeeze(0) : y);
}

constexpr Operator kTable[] = {
    {"RegexFullMatch", regex_full_match, {1, "pattern"}},
    {"StringConcat", string_concat, {2}},
    {"StringNormalizer", string_normalizer, {1, "case_change_action is_case_sensitive stopwords"}},
    {"StringSplit", string_split, {1, "delimiter maxsplit"}},
    {"TfIdfVectorizer",
     tf_idf_vectorizer,
     {1,
      "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s "
      "pool_strings weights"}},
};

}  // namespace

Operators string_operators() { return kTable; }

}  // namespace unbent::onnx
