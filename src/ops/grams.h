#pragma once

#include "base/cancellation.h"
#include "ir/op.h"
#include "ops/flat_list.h"

namespace unbent::ops {

/// Counts n-grams in int64 tokens [rows, length], as float32 [rows, width]. The tokens of an n-gram may have
/// up to `most_skipped` others between them, as many in each gap.
class CountGrams final : public Op {
 public:
  /// For fields to be read into.
  CountGrams() = default;
  /// `grams` holds for each its length, its column, and its tokens, which are from 0 up to `tokens`.
  CountGrams(std::span<const int64_t> grams, int64_t tokens, int64_t width, int64_t most_skipped);

  std::string_view name() const override { return "CountGrams"; }
  void fields(Fields& f) override;
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  int input_axis(const Values& /*inputs*/, size_t /*input*/, int output_axis) const override {
    return output_axis == 0 ? 0 : kMixed;
  }

  /// Both are dense.
  void count(const int64_t* tokens, int64_t rows, int64_t length, float* counts) const;

 private:
  struct Trie;

  void index();
  void count_row(std::span<const int64_t> tokens, float* counts, WorkMeter& meter) const;

  FlatList<int64_t> grams_;
  int64_t tokens_ = 0;
  int64_t width_ = 0;
  int64_t most_skipped_ = 0;
  std::string fingerprint_;
  std::shared_ptr<const Trie> trie_;
};

}  // namespace unbent::ops
