#pragma once

#include <array>
#include <vector>

#include "base/thread_pool.h"
#include "kernels/cpu/strided.h"

namespace unbent::kernels {

/// How rows of bytes hold their codes, in a form that vectors read. See ops::DecodeRows.
struct CodeLayout {
  static constexpr int kSpan = 16;

  /// Some bits of kSpan codes, all within kSpan bytes from `first`.
  struct Window {
    /// For a 32-bit lane each: the byte that it takes as its second, and how far it is then shifted down.
    std::array<uint32_t, kSpan> picks, shifts;
    uint32_t mask;
    int first;
  };

  /// Adds the next `width` bits of every code, for the first time or the second. See ops::CodeBits.
  void add_bits(std::span<const int> places, int width, int64_t row_bytes);

  std::vector<Window> low, high;
  /// The column of the scales for each window.
  std::vector<int64_t> groups;
  int bits = 0;
  bool has_levels = false;
  std::array<int8_t, kSpan> levels{};
  int zero = 0;
};

/// `bytes` is [rows, any], `scales` and any `minima` are [rows, groups], and `out` is [rows, codes] with
/// contiguous rows.
void decode_rows(const CodeLayout& layout, const Strided& bytes, const Strided& scales, const Strided* minima,
                 const Strided& out, ThreadPool& pool);

}  // namespace unbent::kernels
