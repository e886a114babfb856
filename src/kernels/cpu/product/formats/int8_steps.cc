#include "kernels/cpu/product/formats/int8_steps.h"

#include <algorithm>
#include <span>

#include "base/shape.h"

namespace unbent::kernels {
namespace {

/// The depths in a word.
constexpr size_t kShort = 4;

/// Steps of one length.
struct Steps {
  std::vector<int32_t> words;
  std::vector<int32_t> starts;

  void add(std::span<const int32_t> step, int64_t start) {
    words.insert(words.end(), step.begin(), step.end());
    starts.push_back(static_cast<int32_t>(start));
  }
};

/// Whether inputs of 0 to 255 keep each 16-bit sum of a step in range.
bool is_safe(std::span<const int32_t> step, size_t width) {
  constexpr int kMostWeight = INT16_MAX / UINT8_MAX;
  int worst = 0;
  for (size_t column = 0; column < width; ++column) {
    for (size_t pair = 0; pair < kShort; pair += 2) {
      int sum = 0;
      int size = 0;
      for (size_t i = column; i < step.size(); i += width) {
        const auto* bytes = reinterpret_cast<const int8_t*>(&step[i]) + pair;
        sum += bytes[0] + bytes[1];
        size += std::abs(bytes[0]) + std::abs(bytes[1]);
      }
      // Twice the sum of the positive weights, or of the negative ones.
      worst = std::max(worst, size + std::abs(sum));
    }
  }
  return worst <= 2 * kMostWeight;
}

void add_short(std::span<int32_t> step, int64_t start, Steps& steps) {
  steps.add(step, start);
  if (is_safe(step, step.size())) return;
  auto* added = reinterpret_cast<int8_t*>(std::span(steps.words).last(step.size()).data());
  auto* rest = reinterpret_cast<int8_t*>(step.data());
  for (size_t i = 0; i < step.size_bytes(); ++i) {
    added[i] = static_cast<int8_t>(added[i] / 2);
    rest[i] = static_cast<int8_t>(rest[i] - added[i]);
  }
  steps.add(step, start);
}

}  // namespace

void cut_into_steps(std::vector<int32_t>& panel, int64_t first, int64_t width) {
  Steps long_steps;
  Steps short_steps;
  for (int64_t at = first, k = 0; at < std::ssize(panel); at += 2 * width, k += 2 * kShort) {
    const std::span<int32_t> step = std::span(panel).subspan(at, 2 * width);
    if (is_safe(step, width)) {
      long_steps.add(step, k);
    } else {
      add_short(step.first(width), k, short_steps);
      add_short(step.last(width), k + kShort, short_steps);
    }
  }
  std::vector<int32_t> cut(panel.begin(), panel.begin() + first);
  cut.reserve(first + 2 * width + long_steps.words.size() + short_steps.words.size() +
              long_steps.starts.size() + short_steps.starts.size());
  cut.resize(first + width);
  cut[first] = static_cast<int32_t>(long_steps.starts.size());
  cut[first + 1] = static_cast<int32_t>(short_steps.starts.size());
  for (const auto* part : {&long_steps.words, &short_steps.words, &long_steps.starts, &short_steps.starts})
    cut.insert(cut.end(), part->begin(), part->end());
  // Whole rows keep the next panel aligned.
  cut.resize(round_up(std::ssize(cut), width));
  panel = std::move(cut);
}

}  // namespace unbent::kernels
