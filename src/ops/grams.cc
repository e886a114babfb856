#include "ops/grams.h"

#include <algorithm>
#include <unordered_map>

#include "base/allowance.h"
#include "ir/storable.h"
#include "ops/inference.h"
#include "ops/word_table.h"

namespace unbent::ops {
namespace {

int64_t edge(int64_t node, int64_t token) { return node << 32 | token; }

}  // namespace

/// A node stands for the start of some n-grams. The first are the tokens themselves, and one follows for
/// each edge.
struct CountGrams::Trie {
  struct Node {
    /// -1 if no n-gram ends here.
    int32_t column = -1;
    bool goes_on = false;
  };

  std::vector<Node> nodes;
  WordTable edges;
};

CountGrams::CountGrams(std::span<const int64_t> grams, int64_t tokens, int64_t width, int64_t most_skipped)
    : grams_(grams), tokens_(tokens), width_(width), most_skipped_(most_skipped) {
  index();
}

void CountGrams::index() {
  const auto expect_below = [](int64_t number, int64_t end, std::string_view what) {
    if (number < 0 || number >= end) fail("{} must be from 0 up to {}, but is {}", what, end, number);
  };
  expect_below(tokens_, INT32_MAX - grams_.size(), "the number of tokens");
  expect_below(width_, INT32_MAX, "the number of columns");
  expect_below(most_skipped_, INT64_MAX, "the number of tokens to skip");
  const MemoryCharge charge(tokens_ * sizeof(Trie::Node));
  std::vector<Trie::Node> nodes(tokens_);
  std::vector<int64_t> edges;
  std::unordered_map<int64_t, int64_t> children;
  WorkMeter meter;
  for (std::span<const int64_t> rest = grams_; !rest.empty(); rest = rest.subspan(2 + rest[0])) {
    if (rest[0] < 1 || rest[0] > std::ssize(rest) - 2) fail("an n-gram cannot have {} tokens", rest[0]);
    expect_below(rest[1], width_, "the column of an n-gram");
    const std::span gram = rest.subspan(2, rest[0]);
    for (const int64_t token : gram) expect_below(token, tokens_, "a token");
    meter.add(rest[0]);
    int64_t node = gram[0];
    for (const int64_t token : gram.subspan(1)) {
      nodes[node].goes_on = true;
      const auto [child, is_new] = children.try_emplace(edge(node, token), std::ssize(nodes));
      node = child->second;
      if (!is_new) continue;
      edges.push_back(child->first);
      nodes.emplace_back();
    }
    nodes[node].column = static_cast<int32_t>(rest[1]);
  }
  fingerprint_ = fingerprint_of(grams_);
  trie_ = std::make_shared<Trie>(Trie{std::move(nodes), WordTable(edges)});
}

void CountGrams::fields(Fields& f) {
  f("tokens", tokens_)("width", width_)("most_skipped", most_skipped_, 0)("grams", fingerprint_)
      .aside(grams_);
  if (!trie_) index();
}

Facts CountGrams::infer(Inference& in) const {
  expect_tensors(in, 1);
  expect_dtype(in[0], DType::I64, "the tokens");
  expect_rank(in[0], 2, "the tokens");
  return {tensor_fact(DType::F32, {in[0].shape[0], width_})};
}

inline void CountGrams::count_row(std::span<const int64_t> tokens, float* counts, WorkMeter& meter) const {
  const int64_t length = std::ssize(tokens);
  const auto is_known = [&](int64_t at) { return tokens[at] >= 0 && tokens[at] < tokens_; };
  const auto visit = [&](int64_t node) {
    if (trie_->nodes[node].column >= 0) ++counts[trie_->nodes[node].column];
    return trie_->nodes[node].goes_on;
  };
  for (int64_t first = 0; first < length; ++first, meter.add()) {
    if (!is_known(first) || !visit(tokens[first])) continue;
    for (int64_t step = 1; step - 1 <= most_skipped_ && first + step < length; ++step, meter.add()) {
      int64_t node = tokens[first];
      for (int64_t at = first + step; at < length && is_known(at); at += step, meter.add()) {
        const int64_t found = trie_->edges.find(edge(node, tokens[at]));
        node = tokens_ + found;
        if (found < 0 || !visit(node)) break;
      }
    }
  }
}

void CountGrams::count(const int64_t* tokens, int64_t rows, int64_t length, float* counts) const {
  // Narrow rows are cleared together, as many as stay in the nearest cache.
  const int64_t block = 1 + 4096 / (1 + width_);
  WorkMeter meter;
  for (int64_t first = 0; first < rows; first += block, meter.add(block * (1 + width_))) {
    const int64_t end = std::min(rows, first + block);
    std::fill(counts + first * width_, counts + end * width_, 0.0F);
    for (int64_t row = first; row < end; ++row)
      count_row(std::span(tokens + row * length, length), counts + row * width_, meter);
  }
}

std::vector<Datum> CountGrams::evaluate(const Evaluation& call) const {
  const Tensor x = call.dense(0);
  const Tensor out = call.allocate();
  count(x.data<int64_t>(), x.shape()[0], x.shape()[1], out.data<float>());
  return {out};
}

const Storable kStorable{CountGrams()};

}  // namespace unbent::ops
