#include "generate/sampler.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/check.h"
#include "base/threefry.h"

namespace unbent::generation {
namespace {

uint64_t any_seed() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

/// The first of the largest.
int64_t best_of(std::span<const float> logits) {
  int64_t best = 0;
  float largest = logits[0];
  for (int64_t token = 0; token < std::ssize(logits); ++token) {
    // Most runs hold nothing better, and are passed over in vectors.
    constexpr int64_t kRun = 64;
    for (; token % kRun == 0 && token + kRun < std::ssize(logits); token += kRun) {
      int no_better = 0;
      for (int64_t i = 0; i < kRun; ++i) no_better += logits[token + i] <= largest ? 1 : 0;
      if (no_better < kRun) break;
    }
    if (logits[token] <= largest) continue;
    if (std::isnan(logits[token])) fail("the model gave NaN as the logit of token {}", token);
    best = token;
    largest = logits[token];
  }
  return best;
}

}  // namespace

Sampler::Sampler(const Sampling& settings)
    : settings_(settings),
      draws_(settings.temperature ? *settings.temperature > 0 : settings.top_k > 0 || settings.top_p),
      seed_(settings.seed ? *settings.seed : any_seed()) {
  if (const double value = settings.temperature.value_or(0); !std::isfinite(value) || value < 0)
    fail("temperature: expected a number of 0 or more, found {}", value);
  if (settings.top_k < 0) fail("top_k: expected 0 or more, found {}", settings.top_k);
  if (const double value = settings.top_p.value_or(1); std::isnan(value) || value < 0 || value > 1)
    fail("top_p: expected a number from 0 to 1, found {}", value);
  if (const auto value = static_cast<float>(settings.repetition_penalty); !std::isfinite(value) || value <= 0)
    fail("repetition_penalty: expected a number above 0, found {}", settings.repetition_penalty);
}

void Sampler::penalise(std::span<float> logits, std::span<const int64_t> history) const {
  const auto penalty = static_cast<float>(settings_.repetition_penalty);
  std::vector<bool> done(logits.size());
  for (const int64_t token : history) {
    if (token >= std::ssize(logits) || done[token]) continue;
    done[token] = true;
    logits[token] = logits[token] < 0 ? logits[token] * penalty : logits[token] / penalty;
  }
}

double Sampler::weigh(std::span<const float> logits, float best) {
  float least = -INFINITY;
  if (settings_.top_k > 0 && settings_.top_k < std::ssize(logits)) {
    ranked_.resize(settings_.top_k);
    std::ranges::partial_sort_copy(logits, ranked_, std::greater());
    least = ranked_.back();
  }
  const double temperature = settings_.temperature.value_or(1);
  double total = 0;
  candidates_.clear();
  for (int64_t token = 0; token < std::ssize(logits); ++token) {
    const float logit = logits[token];
    if (logit < least) continue;
    // The best may be infinite.
    const float weight = logit == best ? 1 : std::exp(static_cast<float>((logit - best) / temperature));
    if (weight > 0) candidates_.push_back({weight, token});
    total += weight;
  }
  return total;
}

double Sampler::keep_nucleus(double total) {
  const double wanted = settings_.top_p.value_or(1) * total;
  // Lighter ones cannot be needed even all together, and are most of what there would be to sort.
  const double light = std::min(1.0, (total - wanted) / static_cast<double>(candidates_.size()));
  std::erase_if(candidates_, [&](const Candidate& each) { return each.weight < light; });
  std::ranges::stable_sort(candidates_, std::greater(), &Candidate::weight);
  double kept = candidates_.front().weight;
  size_t count = 1;
  while (count < candidates_.size() && kept < wanted) kept += candidates_[count++].weight;
  candidates_.resize(count);
  return kept;
}

int64_t Sampler::choose(std::span<float> logits, std::span<const int64_t> history, int64_t sequence) {
  if (settings_.repetition_penalty != 1) penalise(logits, history);
  const int64_t best = best_of(logits);
  if (!draws_) return best;
  double total = weigh(logits, logits[best]);
  if (settings_.top_p.value_or(1) < 1) total = keep_nucleus(total);
  const RandomSeries series{seed_, static_cast<uint64_t>(sequence) << 32};
  double left = total * series.at(std::ssize(history)).uniform();
  for (const auto& [weight, token] : candidates_) {
    left -= weight;
    if (left < 0) return token;
  }
  return candidates_.back().token;
}

}  // namespace unbent::generation
