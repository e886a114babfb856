#include <gtest/gtest.h>

#include <random>

#include "kernels/cpu/decode/rows.h"
#include "kernels/cpu/dice.h"

namespace unbent::kernels::dense_test {
namespace {

constexpr int64_t kRows = 301, kRowBytes = 19;

Strided matrix(void* data, DType dtype, const std::array<int64_t, 4>& shape_and_strides) {
  return {data, dtype, Extents(shape_and_strides).first(2), Extents(shape_and_strides).last(2)};
}

/// The last bytes of a row hold the codes, so that a read past its end would show under a sanitizer.
void check(int count, int low_bits, int high_bits, bool has_levels, bool has_minima) {
  std::mt19937 random(count + low_bits);
  const auto places = [&](int width) {
    std::vector<int> all(count);
    for (int& place : all)
      place = static_cast<int>((kRowBytes - 1 - random() % 9) * 8 + random() % (9 - std::max(width, 1)));
    return all;
  };
  const std::vector<int> low = places(low_bits), high = places(high_bits);
  CodeLayout layout{.groups = {0, 1, 2}, .has_levels = has_levels, .zero = 3};
  for (int8_t& level : layout.levels) level = static_cast<int8_t>(random());
  layout.add_bits(low, low_bits, kRowBytes);
  if (high_bits > 0) layout.add_bits(high, high_bits, kRowBytes);

  const int64_t groups = ceil_div(count, CodeLayout::kSpan);
  Dice dice(1);
  std::vector<uint8_t> bytes(kRows * kRowBytes);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random());
  std::vector<float> scales = dice.floats(kRows * groups), minima = dice.floats(kRows * groups),
                     out(kRows * count);
  const std::array<int64_t, 4> of_bytes{kRows, kRowBytes, kRowBytes, 1}, of_groups{kRows, groups, groups, 1},
      of_codes{kRows, count, count, 1};
  const Strided subtracted = matrix(minima.data(), DType::F32, of_groups);
  ThreadPool pool(2);
  decode_rows(layout, matrix(bytes.data(), DType::U8, of_bytes), matrix(scales.data(), DType::F32, of_groups),
              has_minima ? &subtracted : nullptr, matrix(out.data(), DType::F32, of_codes), pool);

  for (int64_t i = 0; i < kRows * count; ++i) {
    const auto bits = [&](const std::vector<int>& all, int width) {
      return bytes[i / count * kRowBytes + all[i % count] / 8] >> all[i % count] % 8 & ((1 << width) - 1);
    };
    int code = bits(low, low_bits) | bits(high, high_bits) << low_bits;
    if (low_bits == 8 && code > INT8_MAX) code -= 256;
    if (has_levels) code = int{layout.levels[code]};
    const int64_t group = i / count * groups + i % count / CodeLayout::kSpan;
    const volatile float product = static_cast<float>(code - layout.zero) * scales[group];
    ASSERT_EQ(out[i], product - (has_minima ? minima[group] : 0)) << count << " " << low_bits << " " << i;
  }
}

TEST(DecodeRows, MatchesPlainLoops) {
  for (const int count : {5, 8, 16, 48}) {
    for (const bool has_minima : {false, true}) {
      check(count, 8, 0, false, has_minima);
      check(count, 4, 0, true, has_minima);
      check(count, 4, 2, false, has_minima);
      check(count, 2, 1, false, has_minima);
    }
  }
}

}  // namespace
}  // namespace unbent::kernels::dense_test
