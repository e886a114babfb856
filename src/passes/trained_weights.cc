#include "passes/trained_weights.h"

#include <algorithm>
#include <bit>
#include <bitset>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/shape.h"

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
    float element = 0;
    std::memcpy(&element, weights_.data() + (column * weights_.strides()[axis_] + offset) * 4,
                sizeof(element));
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

/// One depth at which every column is looked at.
struct Probe {
  int64_t offset;
  /// Brings its weights to an ordinary size: training leaves some inputs almost unused by all the columns.
  double gain;
};

std::vector<Probe> choose_probes(const Columns& columns) {
  constexpr int64_t kMostColumns = 256;
  const int64_t depth = columns.depth();
  // A step with no factor in common with the depth meets each tap of a window equally often.
  int64_t step = ceil_div(depth, kSamples);
  while (std::gcd(step, depth) != 1) ++step;
  std::vector<Probe> probes;
  for (int64_t i = 0; i < std::min(depth, kSamples); ++i) {
    const int64_t offset = columns.offset_of(i * step % depth);
    double total = 0;
    for (int64_t column = 0; column < columns.count(); column += ceil_div(columns.count(), kMostColumns))
      total += columns.magnitude(column, offset);
    probes.push_back({offset, total != 0 ? 1 / total : 0});
  }
  return probes;
}

/// Whether more than three quarters of the elements count beside the others.
bool is_dense(std::span<const float> sample, std::span<const Probe> probes) {
  constexpr double kFaint = 1.0 / 256;
  double total = 0;
  for (size_t i = 0; i < sample.size(); ++i) total += sample[i] * probes[i].gain;
  const double least = kFaint * total / static_cast<double>(sample.size());
  size_t faint = 0;
  for (size_t i = 0; i < sample.size(); ++i) faint += sample[i] * probes[i].gain > least ? 0 : 1;
  return 4 * faint < sample.size();
}

/// Whole numbers, or fractions that fit one byte of fixed point: their sums are exact.
bool is_on_a_grid(std::span<const float> sample, float largest) {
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

bool looks_trained(const Tensor& weights, int column_axis) {
  if (weights.dtype() != DType::F32 || weights.count() == 0) return false;
  const Columns columns(weights, column_axis);
  const std::vector<Probe> probes = choose_probes(columns);
  std::vector<float> sample(probes.size());
  int64_t seen = 0;
  int64_t zeros = 0;
  for (int64_t column = 0; column < columns.count(); ++column) {
    for (size_t i = 0; i < probes.size(); ++i) sample[i] = columns.magnitude(column, probes[i].offset);
    const float largest = std::ranges::max(sample);
    if (largest == 0 && columns.is_zero(column)) continue;
    // An inf or NaN leaves no element that counts.
    if (!is_dense(sample, probes) || is_on_a_grid(sample, largest) || has_few_values(sample)) return false;
    seen += std::ssize(sample);
    zeros += std::ranges::count(sample, 0.0F);
  }
  // Training leaves no exact zero, and rounding to a narrow type few. A tap of a 3x3 window is a ninth.
  return 16 * zeros < seen;
}

}  // namespace unbent::passes
