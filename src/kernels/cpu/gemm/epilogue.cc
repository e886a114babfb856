#include "kernels/cpu/gemm/epilogue.h"

#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/epilogue.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/activation-inl.h"
#include "kernels/cpu/gemm/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

template <class Activate>
HWY_INLINE void activate_rows(Activate activate, Rows sums, int64_t rows, int64_t columns, OutputRows out) {
  // An activation is a long chain of steps, so it takes several at once to fill the pipes.
  constexpr int kRowsAtOnce = 3;
  constexpr int kVectors = kRowsAtOnce * kPanelVectors;
  int64_t row = 0;
  for (; kFloatLanes > 1 && columns % kPanelWidth == 0 && row + kRowsAtOnce <= rows; row += kRowsAtOnce) {
    for (int64_t column = 0; column < columns; column += kPanelWidth) {
      const auto at = [=](auto matrix, int v) {
        return matrix.row(row + v / kPanelVectors) + column + v % kPanelVectors * kFloatLanes;
      };
      Floats values[kVectors];
      UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) values[v] = activate(load_floats(at(sums, v)));
      UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) store_floats(values[v], at(out, v));
    }
  }
  for (; row < rows; ++row) transform_floats(sums.row(row), out.row(row), columns, activate);
}

template <class Activate>
HWY_INLINE void combine_rows(Activate activate, const Epilogue& epilogue, Rows sums, int64_t rows,
                             int64_t columns, OutputRows out) {
  const Rows gate = epilogue.gate;
  const Rows residual = epilogue.residual;
  const Floats low = splat(epilogue.low);
  const Floats high = splat(epilogue.high);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += kFloatLanes) {
      const int64_t count = columns - column;
      const auto load = [&](Rows from) HWY_ATTR {
        const float* first = from.row(row) + column;
        return count >= kFloatLanes ? load_floats(first) : load_first(first, count);
      };
      Floats value = activate(load(sums));
      if (gate.data != nullptr) value = hn::Mul(value, load(gate));
      if (residual.data != nullptr) value = hn::Add(value, load(residual));
      value = at_most(at_least(value, low), high);
      float* to = out.row(row) + column;
      count >= kFloatLanes ? store_floats(value, to) : store_first(value, to, count);
    }
  }
}

}  // namespace

void finish_rows(const Epilogue& epilogue, Rows sums, int64_t rows, int64_t columns, OutputRows out) {
  const bool combines =
      epilogue.gate.data != nullptr || epilogue.residual.data != nullptr || epilogue.clamps();
  with_activation(epilogue.activation, [&](auto activate) HWY_ATTR {
    combines ? combine_rows(activate, epilogue, sums, rows, columns, out)
             : activate_rows(activate, sums, rows, columns, out);
  });
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void finish_rows(const Epilogue& epilogue, Rows sums, int64_t rows, int64_t columns, OutputRows out) {
  UNBENT_DISPATCH(finish_rows)(epilogue, sums, rows, columns, out);
}

}  // namespace unbent::kernels
#endif
