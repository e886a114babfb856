#include "kernels/cpu/product/formats/int8_vectors.h"

#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product/formats/int8_vectors.cc"
#include <hwy/foreach_target.h>

// It must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

constexpr int64_t kLanes = sizeof(ByteLine);

ByteRanges ranges_of(std::span<const ByteLine> lines, uint8_t flipped) {
  using Bytes = uint8_t __attribute__((vector_size(kLanes)));
  Bytes low = ~Bytes{};
  Bytes high{};
  for (const ByteLine& line : lines) {
    Bytes codes;
    std::memcpy(&codes, line.data(), kLanes);
    codes ^= flipped;
    low = codes < low ? codes : low;
    high = codes > high ? codes : high;
  }
  ByteRanges ranges;
  std::memcpy(ranges.low.data(), &low, kLanes);
  std::memcpy(ranges.high.data(), &high, kLanes);
  return ranges;
}

std::array<int32_t, kLanes> interleave(std::span<const ByteLine> lines, const ByteLine& centres,
                                       int64_t width, int32_t* to) {
  const ByteLine own = centres;
  std::array<int32_t, kLanes> sums{};
  for (size_t k = 0; k < lines.size(); k += 4, to += width) {
    uint32_t words[kLanes];
#pragma GCC ivdep
    for (int64_t j = 0; j < kLanes; ++j) {
      uint32_t word = 0;
      int32_t sum = 0;
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const uint32_t bits = static_cast<uint8_t>(lines[k + i][j] - own[j]);
        word |= bits << 8 * i;
        sum += static_cast<int32_t>(bits << 24) >> 24;
      }
      words[j] = word;
      sums[j] = static_cast<int32_t>(static_cast<uint32_t>(sums[j]) + sum);
    }
    width == kLanes ? std::memcpy(to, words, sizeof words) : std::memcpy(to, words, width * sizeof(uint32_t));
  }
  return sums;
}

void copy_and_sum(const RowsOfBytes& source, RowsOf<std::byte> to) {
  const auto [from, rows, depth, flipped, sum_at, sign, zero] = source;
  for (int64_t row = 0; row < rows; ++row) {
    const auto* in = reinterpret_cast<const uint8_t*>(from.row(row));
    auto* out = reinterpret_cast<uint8_t*>(to.row(row));
    auto sum = static_cast<uint32_t>(-depth * zero);
#pragma GCC ivdep
    for (int64_t k = 0; k < depth; ++k) {
      sum += static_cast<uint8_t>(in[k] ^ sign);
      out[k] = in[k] ^ flipped;
    }
    if (sum_at >= 0) std::memcpy(out + sum_at, &sum, sizeof sum);
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

ByteRanges ranges_of(std::span<const ByteLine> lines, uint8_t flipped) {
  return UNBENT_DISPATCH(ranges_of)(lines, flipped);
}

std::array<int32_t, 32> interleave(std::span<const ByteLine> lines, const ByteLine& centres, int64_t width,
                                   int32_t* to) {
  return UNBENT_DISPATCH(interleave)(lines, centres, width, to);
}

void copy_and_sum(const RowsOfBytes& source, RowsOf<std::byte> to) {
  UNBENT_DISPATCH(copy_and_sum)(source, to);
}

}  // namespace unbent::kernels
#endif
