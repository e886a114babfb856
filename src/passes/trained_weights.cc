#include "passes/trained_weights.h"

#include <algorithm>
#include <bit>
#include <bitset>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/elements.h"
#include "base/shape.h"
#include "ops/weight_format.h"

namespace unbent::passes {
namespace {

constexpr int64_t kSamples = 32;

/// A matrix of any strides and alignment, in which every axis but that of the columns is depth.
class Columns {
 public:
  Columns(const Tensor& weights, int axis) : weights_(weights), axis_(axis) {}

  int64_t count() const { return weights_.shape()[axis_]; }
  int64_t depth() const { return weights_.count() / count(); }

  int64_t offset_of(int64_t depth) const {
    int64_t offset = 0;
    for (int axis = weights_.rank(); axis-- > 0;) {
      if (axis == axis_) continue;
      offset += depth % weights_.shape()[axis] * weights_.strides()[axis];
      depth /= weights_.shape()[axis];
    }
    return offset;
  }

  float magnitude(int64_t column, int64_t offset) const {
    offset += column * weights_.strides()[axis_];
    if (weights_.dtype() != DType::F32) return static_cast<float>(std::abs(real_at(weights_, offset)));
    float element = 0;
    std::memcpy(&element, weights_.data() + offset * 4, sizeof(element));
    return std::abs(element);
  }

  bool is_zero(int64_t column) const {
    for (int64_t k = 0; k < depth(); ++k) {
      if (magnitude(column, offset_of(k)) != 0) return false;
    }
    return true;
  }

 private:
  const Tensor& weights_;
  int axis_;
};

/// With no factor in common with the depth, it meets each tap of a window equally often.
int64_t sample_step(int64_t depth) {
  int64_t step = ceil_div(depth, kSamples);
  while (std::gcd(step, depth) != 1) ++step;
  return step;
}

/// The depths at which every column is looked at, and what is ordinary there.
struct Probes {
  explicit Probes(const Columns& columns) {
    constexpr int64_t kMostColumns = 256;
    const int64_t depth = columns.depth();
    const int64_t step = sample_step(depth);
    const int64_t column_step = ceil_div(columns.count(), kMostColumns);
    std::vector<double> column_totals(ceil_div(columns.count(), column_step));
    for (int64_t i = 0; i < std::min(depth, kSamples); ++i) {
      const int64_t offset = offsets.emplace_back(columns.offset_of(i * step % depth));
      double total = 0;
      for (int64_t j = 0; j < std::ssize(column_totals); ++j) {
        const float size = columns.magnitude(j * column_step, offset);
        total += size;
        column_totals[j] += std::isnan(size) ? 0 : size;
      }
      gains.push_back(total != 0 ? 1 / total : 0);
    }
    std::ranges::sort(column_totals);
    median_total = column_totals[column_totals.size() / 2];
  }

  std::vector<int64_t> offsets;
  /// Bring each depth to an ordinary size: training leaves some inputs almost unused by all the columns.
  std::vector<double> gains;
  double median_total = 0;
};

/// Whether more than three quarters of the elements count beside the others.
bool is_dense(std::span<const float> sample, const Probes& probes) {
  constexpr double kFaint = 0x1p-8;
  constexpr double kDead = 0x1p-12;
  // What weight decay leaves of a dead column is noise, as large at the unused inputs as at the others.
  const bool is_dead = std::reduce(sample.begin(), sample.end(), 0.0) < kDead * probes.median_total;
  const auto dense_with = [&](auto gain_at) {
    double total = 0;
    for (size_t i = 0; i < sample.size(); ++i) total += sample[i] * gain_at(i);
    const double least = kFaint * total / static_cast<double>(sample.size());
    size_t faint = 0;
    for (size_t i = 0; i < sample.size(); ++i) faint += sample[i] * gain_at(i) > least ? 0 : 1;
    return 4 * faint < sample.size();
  };
  return dense_with([&](size_t i) { return probes.gains[i]; }) ||
         (is_dead && dense_with([](size_t) { return 1.0; }));
}

/// Whole numbers, or fractions that fit one byte of fixed point: their sums are exact.
bool is_on_a_grid(std::span<const float> sample, float largest) {
  // Most columns show that they are not by one element's low bits, which is far quicker.
  if (sample[0] < 256 && std::isnormal(sample[0]) && (std::bit_cast<uint32_t>(sample[0]) & 0xFFFF) != 0)
    return false;
  const double per_step = std::max(1.0, std::ldexp(1.0, 7 - std::ilogb(largest)));
  return std::ranges::all_of(sample, [&](float x) { return x * per_step == std::floor(x * per_step); });
}

bool has_few_values(std::span<const float> sample) {
  constexpr int kHashBits = 10;
  std::bitset<1 << kHashBits> seen;
  size_t distinct = 0;
  for (const float x : sample) {
    auto place = seen[std::bit_cast<uint32_t>(x) * 0x9E3779B1U >> (32 - kHashBits)];
    distinct += place ? 0 : 1;
    place = true;
  }
  return 3 * distinct <= sample.size();
}

}  // namespace

std::optional<std::vector<int64_t>> untrained_columns(const Tensor& weights, int column_axis) {
  const DType dtype = weights.dtype();
  if ((dtype != DType::F32 && !ops::HalfWeights::holds(dtype)) || weights.count() == 0) return std::nullopt;
  const Columns columns(weights, column_axis);
  const Probes probes(columns);
  std::vector<float> sample(probes.offsets.size());
  std::vector<int64_t> untrained;
  int64_t seen = 0;
  int64_t zeros = 0;
  for (int64_t column = 0; column < columns.count(); ++column) {
    for (size_t i = 0; i < sample.size(); ++i) sample[i] = columns.magnitude(column, probes.offsets[i]);
    const float largest = std::ranges::max(sample);
    if (largest == 0 && columns.is_zero(column)) continue;
    // An inf or NaN leaves no element that counts.
    if (!is_dense(sample, probes) || is_on_a_grid(sample, largest) || has_few_values(sample)) {
      untrained.push_back(column);
      if (4 * std::ssize(untrained) > columns.count()) return std::nullopt;
      continue;
    }
    seen += std::ssize(sample);
    zeros += std::ranges::count(sample, 0.0F);
  }
  // Training leaves no exact zero, and rounding to a narrow type few. A tap of a 3x3 window is a ninth.
  return 16 * zeros < seen ? std::optional(std::move(untrained)) : std::nullopt;
}

std::optional<std::vector<int64_t>> untrained_columns(const Tensor& scales, int64_t depth, int64_t columns,
                                                      FunctionRef<bool(int64_t, int64_t)> is_zero) {
  const Tensor one_column = Tensor::view(scales.dtype(), {1, scales.shape()[0], scales.shape()[1]},
                                         scales.data(), {0, scales.strides()[0], scales.strides()[1]});
  if (!untrained_columns(one_column, 0)) return std::nullopt;
  const int64_t step = sample_step(depth);
  std::vector<int64_t> untrained;
  for (int64_t column = 0; column < columns; ++column) {
    int64_t zeros = 0;
    for (int64_t i = 0; i < kSamples; ++i) zeros += is_zero(i * step % depth, column) ? 1 : 0;
    if (2 * zeros >= kSamples) untrained.push_back(column);
  }
  return untrained;
}

}  // namespace unbent::passes
