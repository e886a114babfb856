#include "kernels/cpu/quantised/narrow_gemm.h"

#include "base/memory.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/gemm/block.h"
#include "kernels/cpu/gemm/packed_matrix.h"
#include "kernels/cpu/quantised/parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/quantised/narrow_gemm.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/quantised/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// Calls use(row within the word, v, code - zero) for a row of words.
template <int kBits, class Use>
HWY_INLINE void for_each_code(const int32_t* words, const Floats* zeros, Use use) {
  UNBENT_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
    const Ints word = load_ints(words + v * kFloatLanes);
    UNBENT_UNROLLED for (int row = 0; row < 32 / kBits; ++row) {
      // A code is masked where it lies and scaled down as a float, which spares most shifts.
      const int position = row % 4 * 8 + row / 4 * 4;
      const int within = position % 16;
      const Ints code =
          hn::And(position < 16 ? word : hn::ShiftRight<16>(word), splat_int(((1 << kBits) - 1) << within));
      use(row, v, hn::MulSub(to_floats(code), splat(1.0F / static_cast<float>(1 << within)), zeros[v]));
    }
  }
}

template <int kBits>
HWY_FLATTEN void multiply_row(const float* a, const NarrowMatrix& b, const Strip& strip, float* to) {
  constexpr int kChains = 2;
  PanelReader reader(b, strip.column);
  std::fill_n(to, kPanelWidth, 0.0F);
  for (int64_t k = 0; k < b.depth();) {
    const int64_t end = reader.enter_block(k);
    Floats zeros[kPanelVectors];
    Floats sums[kChains][kPanelVectors];
    for_each_vector<kChains, kPanelVectors>([&](int chain, int v) HWY_ATTR {
      zeros[v] = reader.zero(v);
      sums[chain][v] = splat(0);
    });
    for (; k < end; k += 32 / kBits) {
      for_each_code<kBits>(reader.next_row(), zeros, [&](int row, int v, Floats weight) HWY_ATTR {
        add_product(splat(a[k + row]), weight, sums[row % kChains][v]);
      });
    }
    UNBENT_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
      float* total = to + v * kFloatLanes;
      store_floats(hn::MulAdd(sums[0][v] + sums[1][v], reader.scale(v), load_floats(total)), total);
    }
  }
  add_bias(strip.bias, to);
}

template <int kBits>
HWY_FLATTEN void widen(const NarrowMatrix& b, int64_t column, float* panel) {
  PanelReader reader(b, column);
  for (int64_t k = 0; k < b.depth();) {
    const int64_t end = reader.enter_block(k);
    Floats zeros[kPanelVectors];
    Floats scales[kPanelVectors];
    UNBENT_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
      zeros[v] = reader.zero(v);
      scales[v] = reader.scale(v);
    }
    for (; k < end; k += 32 / kBits) {
      for_each_code<kBits>(reader.next_row(), zeros, [&](int row, int v, Floats weight) HWY_ATTR {
        store_floats(weight * scales[v], panel + (k + row) * kPanelWidth + v * kFloatLanes);
      });
    }
  }
}

}  // namespace

void multiply_narrow(Rows a, const NarrowMatrix& b, const Strip& strip) {
  const auto multiply = b.bits() == 4 ? multiply_row<4> : multiply_row<8>;
  for (int64_t row = 0; row < strip.rows; ++row)
    multiply(a.row(strip.row + row), b, strip, strip.sums + row * kPanelWidth);
}

void widen_panel(const NarrowMatrix& b, int64_t column, float* panel) {
  (b.bits() == 4 ? widen<4> : widen<8>)(b, column, panel);
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {
namespace {

/// Each panel is made float32 while it is in cache, for the ordinary tiles.
void multiply_widened(Rows a, const NarrowMatrix& b, const Part& part, const Epilogue& epilogue,
                      OutputRows out) {
  const int64_t width = panel_width();
  const Scratch panel(b.depth() * width * sizeof(float));
  for (int64_t column = part.column; column < part.column + part.columns; column += width) {
    UNBENT_DISPATCH(widen_panel)(b, column, panel.as<float>());
    multiply_block({.a = a.from(part.row, 0),
                    .panels = panel.as<float>(),
                    .rows = part.rows,
                    .depth = b.depth(),
                    .columns = std::min(width, b.columns() - column),
                    .epilogue = epilogue.from(part.row, column),
                    .out = out.from(part.row, column),
                    .next_panel = panel.as<float>()});
  }
}

}  // namespace

void narrow_gemm(Rows a, int64_t rows, const NarrowMatrix& b, const Epilogue& epilogue, OutputRows out,
                 ThreadPool& pool) {
  // Widening a panel costs as much as about three rows, so it is shared by many.
  constexpr int64_t kFewestWidened = 3;
  constexpr int64_t kFewestRows = 96;
  constexpr int64_t kMostRows = 192;
  for_each_part({.rows = rows, .columns = b.columns()}, b.depth(), kFewestRows, kMostRows, pool,
                [&](const Part& part) {
                  if (rows >= kFewestWidened) return multiply_widened(a, b, part, epilogue.simplified(), out);
                  for_each_strip(part, epilogue, out,
                                 [&](const Strip& strip) { UNBENT_DISPATCH(multiply_narrow)(a, b, strip); });
                });
}

}  // namespace unbent::kernels
#endif
