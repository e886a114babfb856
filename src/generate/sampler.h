#pragma once

#include <unbent/generate.h>

namespace unbent::generation {

/// Chooses tokens by the rules of Hugging Face's transformers, in their order: the penalty, the temperature,
/// top_k, and top_p.
class Sampler {
 public:
  /// Throws Error for a setting that is out of range.
  explicit Sampler(const Sampling& settings);

  /// The token that follows `history`. Its draw depends only on the seed, the number of the sequence and
  /// its length. It changes the logits, and throws Error if any is NaN.
  int64_t choose(std::span<float> logits, std::span<const int64_t> history, int64_t sequence);

 private:
  struct Candidate {
    float weight;
    int64_t token;
  };

  void penalise(std::span<float> logits, std::span<const int64_t> history) const;
  /// Fills `candidates_`, and gives the sum of their weights.
  double weigh(std::span<const float> logits, float best);
  double keep_nucleus(double total);

  Sampling settings_;
  bool draws_;
  uint64_t seed_;
  std::vector<float> ranked_;
  std::vector<Candidate> candidates_;
};

}  // namespace unbent::generation
