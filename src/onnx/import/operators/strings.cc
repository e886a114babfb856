#include <algorithm>

#include "onnx/import/operators/reading.h"
#include "ops/grams.h"
#include "ops/hash.h"
#include "ops/keys.h"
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
  const Expr found = find_keys(Tensor::of_strings({std::ssize(stops)}, stops), compared);
  return words.gather(true_positions(found < 0), 0);
}

void string_normalizer(Context& c) {
  const Expr x = input_of_rank_from(c, 0, 1);
  Expr words = without_stop_words(c, x.reshape({x->dim(-1)}));
  const std::string_view action = choice(c, "case_change_action", {"NONE", "LOWER", "UPPER"});
  if (action != "NONE") words = words.with(c.b.add(ops::ChangeCase(action == "UPPER"), {words}));
  c.set_output(words.pad(0, 0, max(1 - words->dim(0), 0)).with_rank(x->rank()));
}

void tokenizer(Context& c) {
  const std::vector<std::string_view>& separators = c.texts("separators");
  if (separators.empty() != c.has("tokenexp")) fail("expected either attribute separators or tokenexp");
  ops::Tokenise::Rules rules{{separators.begin(), separators.end()},
                             !separators.empty(),
                             positive(c, "mincharnum"),
                             c.flag("mark"),
                             std::string(c.text("pad_value"))};
  if (separators.empty()) rules.patterns.emplace_back(c.text("tokenexp"));
  // Both ask for each letter, line ends included.
  if (rules.patterns == std::vector<std::string>{rules.separates ? "" : "."}) rules.patterns.clear();
  c.set_output(c.b.add(ops::Tokenise(std::move(rules)), {c.input(0)}));
}

void murmur_hash(Context& c) {
  const DType dtype = c.flag("positive", true) ? DType::U32 : DType::I32;
  c.set_output(c.b.add(ops::MurmurHash(c.integer("seed", 0), dtype), {c.input(0)}));
}

/// The n-grams of the lengths that count, as CountGrams takes them. A token is a position in the pool.
std::vector<int64_t> list_grams(const Context& c, const Tensor& pool) {
  Shape starts = c.integers("ngram_counts");
  starts.push_back(pool.count());
  if (starts[0] < 0 || !std::ranges::is_sorted(starts))
    fail("ngram_counts must rise from 0 to the pool's size, {}", pool.count());
  std::vector<int64_t> tokens(pool.count());
  ops::FindKeys(pool).find(pool.data(), tokens);
  const Shape& columns = c.integers("ngram_indexes");
  const int64_t shortest = c.integer("min_gram_length");
  const int64_t longest = c.integer("max_gram_length");
  std::vector<int64_t> grams;
  size_t number = 0;
  for (int64_t size = 1; size < std::ssize(starts) && size <= longest; ++size) {
    for (int64_t first = starts[size - 1]; first + size <= starts[size]; first += size, ++number) {
      if (size < shortest) continue;
      if (number >= columns.size())
        fail("ngram_indexes has {} values, but the pool has more", columns.size());
      grams.insert(grams.end(), {size, columns[number]});
      grams.insert(grams.end(), tokens.begin() + first, tokens.begin() + first + size);
    }
  }
  return grams;
}

/// The attribute lists them in the order of the pool.
Tensor column_weights(const Context& c, int64_t width) {
  const Shape& columns = c.integers("ngram_indexes");
  const std::vector<float>& weights = c.reals("weights");
  expect_count("weights", weights.size(), columns.size());
  const Tensor placed = Tensor::zeros(DType::F32, {width});
  for (size_t i = 0; i < columns.size(); ++i) placed.data<float>()[columns[i]] = weights[i];
  return placed;
}

void tf_idf_vectorizer(Context& c) {
  const Expr x = input_of_rank_from(c, 0, 1);
  const Tensor pool = c.has("pool_strings") ? text_list(c, "pool_strings") : integer_list(c, "pool_int64s");
  const Expr tokens = find_keys(pool, (is_integer(x->dtype()) ? x.to(DType::I64) : x).with_rank(2));
  const Shape& columns = c.integers("ngram_indexes");
  for (const int64_t column : columns) {
    if (column < 0 || column >= kMaxExtent)
      fail("ngram_indexes must be from 0 up to {}, but has {}", kMaxExtent, column);
  }
  const int64_t width = columns.empty() ? 0 : std::ranges::max(columns) + 1;
  Expr y = x.with(c.b.add(
      ops::CountGrams(list_grams(c, pool), pool.count(), width, c.integer("max_skip_count")), {tokens}));

  const std::string_view mode = choice(c, "mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") y = minimum(y, 1);
  if (mode != "TF" && !c.reals("weights").empty()) y = y * y.with(c.b.constant(column_weights(c, width)));
  c.set_output(x->rank() == 1 ? y.squeeze(0) : y);
}

constexpr Operator kTable[] = {
    {"MurmurHash3", murmur_hash, {1, "positive seed"}, 1, kMicrosoft},
    {"RegexFullMatch", regex_full_match, {1, "pattern"}},
    {"StringConcat", string_concat, {2}},
    {"StringNormalizer", string_normalizer, {1, "case_change_action is_case_sensitive stopwords"}},
    {"StringSplit", string_split, {1, "delimiter maxsplit"}},
    {"TfIdfVectorizer",
     tf_idf_vectorizer,
     {1,
      "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s "
      "pool_strings weights"}},
    {"Tokenizer", tokenizer, {1, "mark mincharnum pad_value separators tokenexp"}, 1, kMicrosoft},
};

}  // namespace

Operators string_operators() { return kTable; }

}  // namespace unbent::onnx
