#include "kernels/cpu/quantised/integer_matrix.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/shape.h"
#include "kernels/cpu/gemm/packed_matrix.h"
#include "kernels/cpu/target.h"

namespace unbent::kernels {
namespace {

constexpr int64_t kLong = IntegerMatrix::kLongStep;
constexpr int64_t kShort = IntegerMatrix::kShortStep;

/// Four rows of one column.
using Word = std::array<int8_t, kShort>;

/// Steps of one length.
struct Steps {
  std::vector<Word> words;
  std::vector<int32_t> starts;

  void add(std::span<const Word> step, int64_t start) {
    words.insert(words.end(), step.begin(), step.end());
    starts.push_back(static_cast<int32_t>(start));
  }
};

/// Whether inputs of 0 to 255 keep each 16-bit sum of a step in range.
bool is_safe(std::span<const Word> step, size_t width) {
  constexpr int kMostWeight = INT16_MAX / UINT8_MAX;
  int worst = 0;
  for (size_t column = 0; column < width; ++column) {
    for (size_t pair = 0; pair < kShort; pair += 2) {
      int sum = 0;
      int size = 0;
      for (size_t i = column; i < step.size(); i += width) {
        sum += step[i][pair] + step[i][pair + 1];
        size += std::abs(step[i][pair]) + std::abs(step[i][pair + 1]);
      }
      // Twice the sum of the positive weights, or of the negative ones.
      worst = std::max(worst, size + std::abs(sum));
    }
  }
  return worst <= 2 * kMostWeight;
}

/// One panel, before its size is known.
struct Draft {
  Steps long_steps;
  Steps short_steps;
  std::vector<int32_t> sums;
  std::vector<int32_t> zeros;

  Draft() = default;

  Draft(ByteMatrix source, const int64_t* zero_points, int64_t depth, int64_t first, int64_t count)
      : sums(panel_width()), zeros(sums.size()) {
    const auto width = std::ssize(sums);
    std::vector<Word> words(round_up(depth, kLong) / kShort * width);
    for (int64_t j = 0; j < count; ++j) {
      int low = INT16_MAX;
      int high = INT16_MIN;
      for (int64_t k = 0; k < depth; ++k) {
        low = std::min(low, source.at(k, first + j));
        high = std::max(high, source.at(k, first + j));
      }
      // As near the zero point as int8 allows: that keeps the weights small, and often leaves nothing over.
      const int centre =
          std::clamp(static_cast<int>(zero_points[first + j]), high - INT8_MAX, low - INT8_MIN);
      zeros[j] = static_cast<int32_t>(zero_points[first + j]) - centre;
      int64_t sum = 0;
      for (int64_t k = 0; k < depth; ++k) {
        sum += words[k / kShort * width + j][k % kShort] =
            static_cast<int8_t>(source.at(k, first + j) - centre);
      }
      sums[j] = static_cast<int32_t>(sum);
    }
    for (int64_t k = 0; k < depth; k += kLong)
      add_long(std::span(words).subspan(k / kShort * width, 2 * width), k);
  }

  void add_long(std::span<Word> step, int64_t start) {
    if (has_vnni(active_target()) || is_safe(step, sums.size())) return long_steps.add(step, start);
    add_short(step.first(sums.size()), start);
    add_short(step.last(sums.size()), start + kShort);
  }

  void add_short(std::span<Word> step, int64_t start) {
    short_steps.add(step, start);
    if (is_safe(step, sums.size())) return;
    const std::span<Word> added = std::span(short_steps.words).last(step.size());
    for (size_t j = 0; j < step.size(); ++j) {
      for (size_t k = 0; k < kShort; ++k) {
        added[j][k] = static_cast<int8_t>(added[j][k] / 2);
        step[j][k] = static_cast<int8_t>(step[j][k] - added[j][k]);
      }
    }
    short_steps.add(step, start);
  }

  /// In words, and whole rows of them, so that the next panel stays aligned.
  int64_t size() const {
    const size_t used = long_steps.words.size() + short_steps.words.size() + 2 * sums.size() +
                        long_steps.starts.size() + short_steps.starts.size();
    return round_up(static_cast<int64_t>(used), std::ssize(sums));
  }

  IntegerMatrix::Panel write(int32_t* to) const {
    const auto put = [&](const auto& words) {
      if (!words.empty()) std::memcpy(to, words.data(), words.size() * sizeof(int32_t));
      return std::exchange(to, to + words.size());
    };
    IntegerMatrix::Panel panel{.long_steps = std::ssize(long_steps.starts),
                               .short_steps = std::ssize(short_steps.starts)};
    panel.words = put(long_steps.words);
    put(short_steps.words);
    panel.sums = put(sums);
    panel.zeros = put(zeros);
    panel.starts = put(long_steps.starts);
    put(short_steps.starts);
    return panel;
  }
};

}  // namespace

IntegerMatrix::IntegerMatrix(ByteMatrix source, const int64_t* zeros, int64_t depth, int64_t columns,
                             ThreadPool& pool)
    : depth_(depth), columns_(columns) {
  const int64_t width = panel_width();
  std::vector<Draft> drafts(ceil_div(columns, width));
  pool.for_each(std::ssize(drafts), [&](int64_t index) {
    drafts[index] = Draft(source, zeros, depth, index * width, std::min(width, columns - index * width));
  });
  int64_t size = 0;
  for (const Draft& draft : drafts) size += draft.size();
  memory_ = allocate_weights(size * sizeof(int32_t), pool);
  auto* to = reinterpret_cast<int32_t*>(memory_.get());
  for (const Draft& draft : drafts) {
    panels_.push_back(draft.write(to));
    to += draft.size();
    has_zeros_ = has_zeros_ || std::ranges::count(draft.zeros, 0) != width;
  }
}

}  // namespace unbent::kernels
