// Products of small integers with AVX2 and AVX-512. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_PRODUCT_X86_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_PRODUCT_X86_INL_H
#undef UNBENT_PRODUCT_X86_INL_H
#else
#define UNBENT_PRODUCT_X86_INL_H
#endif

#include "kernels/cpu/product/tiles/sums-inl.h"

// These are assembly. Left to order them itself, the compiler runs out of registers, and intrinsics for VNNI
// would need every kernel compiled for two more targets.

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

#if HWY_TARGET <= HWY_AVX2

#if HWY_TARGET == HWY_AVX2
#define UNBENT_VNNI(name) "%{vex%} " name " %2, %1, %0"
#else
#define UNBENT_VNNI(name) name " %2, %1, %0"
#endif

struct Vpdpwssd {
  static HWY_INLINE Words add(Words a, Words b, Words sum) {
    asm volatile(UNBENT_VNNI("vpdpwssd") : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};

/// Unsigned bytes times signed ones.
struct Vpdpbusd {
  static HWY_INLINE Words add(Words a, Words b, Words sum) {
    asm volatile(UNBENT_VNNI("vpdpbusd") : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};

#undef UNBENT_VNNI

struct Vpmaddwd {
  static HWY_INLINE Words add(Words a, Words b, Words sum) {
    asm("vpmaddwd %1, %0, %0" : "+v"(a.raw) : "v"(b.raw));
    return as_words(as_ints(sum) + as_ints(a));
  }

  static HWY_INLINE void add(Words a, const Words (&b)[1], Words (&sums)[1]) {
    sums[0] = add(a, b[0], sums[0]);
  }

  /// With a whole row of the panel, `a` can hold the last product.
  static HWY_INLINE void add(Words a, const Words (&b)[2], Words (&sums)[2]) {
    // An array whose elements are operands of assembly would stay in memory.
    Words first = sums[0];
    Words second = sums[1];
    Words product;
    asm volatile(
        "vpmaddwd %4, %2, %3\n\t"
        "vpmaddwd %5, %2, %2\n\t"
        "vpaddd %3, %0, %0\n\t"
        "vpaddd %2, %1, %1"
        : "+x"(first.raw), "+x"(second.raw), "+x"(a.raw), "=&x"(product.raw)
        : "x"(b[0].raw), "x"(b[1].raw));
    sums[0] = first;
    sums[1] = second;
  }
};

/// Unsigned bytes times signed ones, in two sums of 16 bits: that of bytes 0 and 1, and that of bytes 2
/// and 3. The caller must keep each in range.
struct Vpmaddubsw {
  static_assert(RoundedRun::kLength / 2 * 15 * INT8_MAX <= INT16_MAX);

  static HWY_INLINE Words first(Words a, Words b) {
    Words sum;
    asm volatile("vpmaddubsw %2, %1, %0" : "=v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }

  static HWY_INLINE Words add(Words a, Words b, Words sum) {
    asm volatile("vpaddw %1, %0, %0" : "+v"(sum.raw) : "v"(first(a, b).raw));
    return sum;
  }

  static HWY_INLINE Words total(Words sum) {
    asm volatile("vpmaddwd %1, %0, %0" : "+v"(sum.raw) : "v"(splat_int(0x00010001).raw));
    return sum;
  }
};

/// The loop of a ByteKernel for Right::BytesInSteps.
struct VpmaddubswSteps {
  /// Out of line, since it needs all the registers.
  template <int kPanel, int kRows, int kVectors>
  static HWY_NOINLINE HWY_FLATTEN void add(const Strip& /*strip*/, RowsOf<const std::byte> a,
                                           const std::byte* b, uintptr_t& /*ahead*/,
                                           Sums<kRows, kVectors>& sums) {
    constexpr int64_t kRowBytes = kPanel * kVectorBytes;
    const int64_t long_steps = reinterpret_cast<const int32_t*>(b)[0];
    const int64_t short_steps = reinterpret_cast<const int32_t*>(b)[1];
    const int64_t bytes = (2 * long_steps + short_steps) * kRowBytes;
    b += kRowBytes;
    const auto* starts = reinterpret_cast<const int32_t*>(b + bytes);
    Sums<kRows, kVectors> held;
    for_each_sum(held, [&](Words& sum, int r, int v) HWY_ATTR { sum = sums[r][v]; });
    add_steps<2>(a, b, starts, long_steps, bytes + 3 * kRowBytes, held);
    add_steps<1>(a, b + 2 * long_steps * kRowBytes, starts + long_steps, short_steps, bytes + 3 * kRowBytes,
                 held);
    for_each_sum(held, [&](Words& sum, int r, int v) HWY_ATTR { sums[r][v] = sum; });
  }

  /// Takes steps of kWords rows each, and fetches what lies `ahead` bytes on: about the next panel.
  template <int kWords, int kRows, int kVectors>
  static HWY_INLINE void add_steps(RowsOf<const std::byte> a, const std::byte* b, const int32_t* starts,
                                   int64_t steps, int64_t ahead, Sums<kRows, kVectors>& sums) {
    constexpr int64_t kRowBytes = kVectors * kVectorBytes;
    for (int64_t step = 0; step < steps; ++step, b += kWords * kRowBytes) {
      const std::byte* inputs = a.data + starts[step];
      Sums<kWords, kVectors> weights;
      for_each_sum(weights,
                   [&](Words& word, int w, int v) HWY_ATTR { word = load_words(b + w * kRowBytes, v); });
      UNBENT_UNROLLED for (int w = 0; w < kWords; ++w)
          prefetch(reinterpret_cast<uintptr_t>(b) + ahead + w * kRowBytes);
      for_each_sum(sums, [&](Words& sum, int r, int v) HWY_ATTR {
        const std::byte* row = inputs + r * a.stride;
        Words partial = Vpmaddubsw::first(splat_word(row), weights[0][v]);
        if constexpr (kWords == 2)
          partial = Vpmaddubsw::add(splat_word(row + kWordBytes), weights[1][v], partial);
        asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(Vpmaddubsw::total(partial).raw));
      });
    }
  }
};

#endif

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
