#include "base/memory.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/quantised/narrow_gemm.h"
#include "kernels/cpu/quantised/parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/quantised/rounded_gemm.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/quantised/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

// A run's 16-bit sums each take half of its products.
static_assert(kRoundedRun / 2 * 15 * INT8_MAX <= INT16_MAX);

/// Stands for codes * scale.
struct Run {
  int8_t codes[kRoundedRun];
  float scale;
  /// NaN if an element is not finite.
  float sum_of_codes;
};

void round_run(const float* x, Run& run) {
  Floats largest = splat(0);
  Floats nan_unless_finite = splat(0);
  for (int64_t i = 0; i < kRoundedRun; i += kFloatLanes) {
    largest = hn::Max(largest, hn::Abs(load_floats(x + i)));
    nan_unless_finite = hn::MulAdd(load_floats(x + i), splat(0), nan_unless_finite);
  }
  const Floats scale = hn::Max(hn::MaxOfLanes(FloatTag(), largest) / splat(INT8_MAX),
                               splat(std::numeric_limits<float>::min()));
  const hn::Rebind<int8_t, IntTag> bytes;
  Floats sum = nan_unless_finite;
  for (int64_t i = 0; i < kRoundedRun; i += kFloatLanes) {
    const Ints codes = hn::NearestInt(load_floats(x + i) / scale);
    hn::StoreU(hn::DemoteTo(bytes, codes), bytes, run.codes + i);
    sum += to_floats(codes);
  }
  run.scale = hn::GetLane(scale);
  run.sum_of_codes = sum_of_lanes(sum);
}

/// Adds to `sums` the product of one run of each row with the next rows of the panel.
template <bool kVnni, int kRows>
HWY_INLINE void add_run(RowsOf<const Run> a, PanelReader& reader, float* sums) {
  Ints partials[kRows][kPanelVectors];
  IntBits totals[kRows][kPanelVectors];
  UNBENT_UNROLLED for (int k = 0; k < kRoundedRun; k += 4) {
    const int32_t* words = k % 8 == 0 ? reader.next_row() : reader.last_row();
    Ints weights[kPanelVectors];
    UNBENT_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
      const Ints word = load_ints(words + v * kFloatLanes);
      weights[v] = hn::And(k % 8 == 0 ? word : hn::ShiftRight<4>(word), splat_int(0x0f0f0f0f));
    }
    for_each_vector<kRows, kPanelVectors>([&](int r, int v) HWY_ATTR {
      const Ints codes = splat_bytes(a.row(r)->codes + k);
      if constexpr (kVnni) {
        totals[r][v] = add_byte_dots(weights[v], codes, k == 0 ? splat(0) : totals[r][v]);
      } else if (k == 0) {
        partials[r][v] = partial_products(weights[v], codes);
      } else {
        add_partial(partial_products(weights[v], codes), partials[r][v]);
      }
    });
  }
  for_each_vector<kRows, kPanelVectors>([&](int r, int v) HWY_ATTR {
    const Run& run = *a.row(r);
    float* sum = sums + r * kPanelWidth + v * kFloatLanes;
    const Ints total = kVnni ? hn::BitCast(IntTag(), totals[r][v]) : total_of(partials[r][v]);
    const Floats exact = hn::NegMulAdd(reader.zero(v), splat(run.sum_of_codes), to_floats(total));
    store_floats(hn::MulAdd(exact * splat(run.scale), reader.scale(v), load_floats(sum)), sum);
  });
}

template <bool kVnni>
HWY_FLATTEN void multiply_strip(RowsOf<const Run> a, const NarrowMatrix& b, const Strip& strip) {
  std::fill_n(strip.sums, strip.rows * kPanelWidth, 0.0F);
  for_each_height<4>(strip.rows, [&](auto height, int64_t row) HWY_ATTR {
    PanelReader reader(b, strip.column);
    float* sums = strip.sums + row * kPanelWidth;
    const Run* run = a.row(row);
    for (int64_t k = 0; k < b.depth();) {
      for (const int64_t end = reader.enter_block(k); k < end; k += kRoundedRun) {
        add_run<kVnni, height>({run++, a.stride}, reader, sums);
      }
    }
  });
  for (int64_t row = 0; row < strip.rows; ++row) add_bias(strip.bias, strip.sums + row * kPanelWidth);
}

}  // namespace

void multiply_rounded(Rows a, const NarrowMatrix& b, const Part& part, const Epilogue& epilogue,
                      OutputRows out) {
  const int64_t stride = b.depth() / kRoundedRun;
  const Scratch room(part.rows * stride * sizeof(Run));
  Run* runs = room.as<Run>();
  for (int64_t row = 0; row < part.rows; ++row) {
    for (int64_t i = 0; i < stride; ++i)
      round_run(a.row(part.row + row) + i * kRoundedRun, runs[row * stride + i]);
  }
  auto multiply = multiply_strip<false>;
  if (has_vnni(active_target())) multiply = multiply_strip<kMayHaveVnni>;
  for_each_strip(part, epilogue, out, [&](const Strip& strip) {
    multiply({runs + (strip.row - part.row) * stride, stride}, b, strip);
  });
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void rounded_gemm(Rows a, int64_t rows, const NarrowMatrix& b, const Epilogue& epilogue, OutputRows out,
                  ThreadPool& pool) {
  constexpr int64_t kFewestRows = 24;
  constexpr int64_t kMostRows = 96;
  for_each_part({.rows = rows, .columns = b.columns()}, b.depth(), kFewestRows, kMostRows, pool,
                [&](const Part& part) { UNBENT_DISPATCH(multiply_rounded)(a, b, part, epilogue, out); });
}

}  // namespace unbent::kernels
#endif
