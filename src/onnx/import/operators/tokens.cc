// Operators of com.microsoft that work on the tokens of texts.

#include <limits>

#include "onnx/import/operators/token_rules.h"

namespace unbent::onnx {
namespace {

using ops::Reduction;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

void gram_repeat_block(Context& c) {
  const Expr scores = input(c, 1, 2);
  const Expr tokens = input(c, 0, 2).to(DType::I64);
  c.b.require(equal(tokens->dim(0), scores->dim(0)), "expected tokens for {} rows of scores, found {}",
              {scores->dim(0), tokens->dim(0)});
  c.set_output(without_repeats(scores, tokens, positive(c, "ngram_size"), -kInfinity));
}

/// The position of the first true element of a vector, or else its length, as a vector of one.
Expr first_true(const Expr& truths) {
  const Dim& count = truths->dim(0);
  return minimum(where(truths, counting(truths.builder(), count), count).reduce(Reduction::Min, {0}), count);
}

/// Takes the predicted tokens up to the first that is not the source's, and finds where in the source the
/// text has got to: after the one place that has its last few tokens, or else at -1.
void bifurcation_detector(Context& c) {
  const Expr source = input(c, 0, 1);
  const Dim length = source->dim(0);
  Expr tokens = input(c, 1, 1);
  if (c.has_input(3)) {
    const Expr predicted = input(c, 3, 1);
    const Dim start = c.size(2);
    c.b.require(equal(predicted->dim(0), length - start + 1), "expected {} predicted tokens, found {}",
                {length - start + 1, predicted->dim(0)});
    const Dim agreed = c.size(
        first_true(!equals(source.slice(0, start, length - start), predicted.slice(0, 0, length - start))));
    tokens = tokens.with(ops::concat(c.b, {tokens, predicted.slice(0, 0, agreed + 1)}, 0));
  }
  constexpr int64_t kLongest = 64;
  const int64_t least = positive(c, "min_ngram_size", 1);
  const int64_t most = positive(c, "max_ngram_size", 3);
  if (most < least || most > kLongest)
    fail("attribute max_ngram_size must be from {} to {}, but is {}", least, kLongest, most);
  const Expr suffix = tokens.pad(0, most, 0).slice(0, tokens->dim(0), most);
  Expr matches = !zero(c.b, DType::Bool);
  Expr goes_on = matches;
  Expr found = zero(c.b, DType::I64) - 1;
  for (int64_t size = 1; size <= most; ++size) {
    matches = matches & equals(source.pad(0, size - 1, 0).slice(0, 0, length), suffix.at(0, most - size)) &
              (counting(c.b, length) >= size - 1);
    if (size < least) continue;
    const Expr end = first_true(matches) + 1;
    goes_on = goes_on & (end <= length) & truth_of(c.b, less_equal(size, tokens->dim(0)));
    found = where(goes_on, where(matches.to(DType::I64).sum({0}) > 1, -1, end), found);
    goes_on = goes_on & (end < length);
  }
  c.set_outputs({tokens, found.reshape(c.input(2)->shape())});
}

/// Words are rows of characters, padded with zeros. A word has at least one window, unless it is empty.
void word_conv_embedding(Context& c) {
  const Expr characters = input(c, 0, 2).to(DType::I64);
  const Expr filters = input(c, 1, 4);
  const Dim& size = filters->dim(2);
  const Dim windows = characters->dim(1) - size + 1;
  c.b.require(less(0, windows), "expected room for {} or more characters in a word, found {}",
              {size, characters->dim(1)});
  const Expr position = counting(c.b, windows, 1, 2);
  const Dim depth = size * filters->dim(3);
  const Expr embedded =
      input(c, 3, 2).gather(characters.gather(position.reshape({windows, 1}) + counting(c.b, size), 1), 0);
  const Expr sums = embedded.reshape({characters->dim(0), windows, depth})
                        .matmul(filters.reshape({filters->dim(0), depth}).transpose({1, 0}));
  const Expr last = maximum((characters > 0).to(DType::I64).sum({1}) - size, 0);
  const Expr best =
      where((position <= last).unsqueeze(2), sums, -kInfinity).reduce(Reduction::Max, {1}).squeeze(1);
  c.set_output(where(characters.slice(1, 0, 1) > 0, (best + input(c, 2, 1)).apply(Fn::Tanh), 0));
}

constexpr Operator kTable[] = {
    {"BifurcationDetector", bifurcation_detector, {4, "max_ngram_size min_ngram_size"}, 1, kMicrosoft},
    {"NGramRepeatBlock", gram_repeat_block, {2, "ngram_size"}, 1, kMicrosoft},
    {"WordConvEmbedding", word_conv_embedding, {4}, 1, kMicrosoft},
};

}  // namespace

Operators token_operators() { return kTable; }

}  // namespace unbent::onnx
