#include "kernels/cpu/product/epilogue.h"

#include <algorithm>
#include <utility>

#include "base/memory.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/map/steps.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product/epilogue.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/activation-inl.h"
#include "kernels/cpu/product/tiles/sums-inl.h"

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
  for (; row < rows; ++row) {
    int64_t column = 0;
    for (; kFloatLanes > 1 && column + kVectors * kFloatLanes <= columns; column += kVectors * kFloatLanes) {
      Floats values[kVectors];
      UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) values[v] =
          activate(load_floats(sums.row(row) + column + v * kFloatLanes));
      UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v)
          store_floats(values[v], out.row(row) + column + v * kFloatLanes);
    }
    transform_floats(sums.row(row) + column, out.row(row) + column, columns - column, activate);
  }
}

template <class Activate>
HWY_INLINE void combine_rows(Activate activate, const Epilogue& epilogue, Rows sums, int64_t rows,
                             int64_t columns, OutputRows out) {
  const Rows gate = epilogue.gate;
  const Rows residual = epilogue.residual;
  const Floats low = splat(epilogue.low);
  const Floats high = splat(epilogue.high);
  const bool rescales = epilogue.rescales();
  const Floats factor = splat(epilogue.factor);
  const Floats shift = splat(epilogue.shift);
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
      if (rescales) value = rounded_product(value, factor) + shift;
      float* to = out.row(row) + column;
      count >= kFloatLanes ? store_floats(value, to) : store_first(value, to, count);
    }
  }
}

}  // namespace

void finish_floats(const Epilogue& epilogue, Rows sums, int64_t rows, int64_t columns, OutputRows out) {
  const bool combines = epilogue.gate.data != nullptr || epilogue.residual.data != nullptr ||
                        epilogue.clamps() || epilogue.rescales();
  with_activation(epilogue.activation, [&](auto activate) HWY_ATTR {
    combines ? combine_rows(activate, epilogue, sums, rows, columns, out)
             : activate_rows(activate, sums, rows, columns, out);
  });
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {
namespace {

void convert(const MapStep& step, const float* from, void* to, int64_t count) {
  const Column column{from, Column::kVarying};
  step.loop(step, &column, to, count);
}

void convert_rows(OutputRows floats, int64_t rows, int64_t columns, const Output& out) {
  constexpr int64_t kLongRow = 128;
  if (floats.stride != columns || columns >= kLongRow) {
    for (int64_t row = 0; row < rows; ++row)
      convert(*out.conversion, floats.row(row), out.bytes.row(row), columns);
    return;
  }
  // A call for each short row would cost more than its conversion.
  const int64_t row_bytes = columns * out.element_size;
  const Scratch converted(rows * row_bytes);
  convert(*out.conversion, floats.data, converted.as<void>(), rows * columns);
  copy_runs({converted.as<std::byte>(), row_bytes}, rows, row_bytes, out.bytes);
}

}  // namespace

Output::Output(void* data, int64_t stride, const MapStep& conversion)
    : element_size(static_cast<int64_t>(size_of(conversion.to))), conversion(&conversion) {
  bytes = {static_cast<std::byte*>(data), stride * element_size};
}

void finish_rows(const Epilogue& epilogue, OutputRows sums, int64_t rows, int64_t columns) {
  const auto is_dense = [=](auto matrix) { return matrix.data == nullptr || matrix.stride == columns; };
  if (is_dense(sums) && is_dense(epilogue.gate) && is_dense(epilogue.residual) &&
      epilogue.out.bytes.stride == columns * epilogue.out.element_size) {
    // As one row they fill vectors, however few the columns.
    columns *= std::exchange(rows, 1);
  }
  const bool converts = epilogue.out.conversion != nullptr;
  const bool only_converts = converts && epilogue.activation.kind == Activation::Kind::None &&
                             epilogue.gate.data == nullptr && epilogue.residual.data == nullptr &&
                             !epilogue.clamps();
  if (!only_converts) {
    UNBENT_DISPATCH(finish_floats)
    (epilogue, {sums.data, sums.stride}, rows, columns, converts ? sums : epilogue.out.floats());
  }
  if (converts) convert_rows(sums, rows, columns, epilogue.out);
}

}  // namespace unbent::kernels
#endif
