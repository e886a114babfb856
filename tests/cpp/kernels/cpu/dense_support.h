#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "kernels/cpu/dice.h"
#include "kernels/cpu/product/epilogue.h"

namespace unbent::kernels::dense_test {

/// A random epilogue and an output with sentinels around each row, which checks itself against plain sums.
class CheckedOutput {
 public:
  CheckedOutput(Dice& dice, int64_t rows, int64_t columns, int64_t gap)
      : rows_(rows),
        columns_(columns),
        stride_(columns + gap),
        bias_(dice.floats(columns)),
        gate_(dice.floats(rows * columns)),
        before_(dice.floats(rows * stride_ + 2 * kGuard)),
        after_(before_) {
    constexpr Activation kActivations[] = {
        {}, {}, Activation::relu(), {Activation::Kind::Gelu}, Activation::hard_swish()};
    epilogue.activation = kActivations[dice.between(0, 4)];
    if (dice.one_in(2)) epilogue.bias = bias_.data();
    if (dice.one_in(4)) epilogue.gate = {gate_.data(), columns};
    if (dice.one_in(2)) epilogue.residual = {(dice.one_in(2) ? before_ : after_).data() + kGuard, stride_};
    if (dice.one_in(4)) epilogue.low = -0.25F;
    if (rows % 4 == 1) {
      epilogue.factor = -0.75F;
      epilogue.shift = 0.125F;
    }
    epilogue.out = this->rows();
  }

  OutputRows rows() { return {after_.data() + kGuard, stride_}; }

  testing::AssertionResult matches(const std::vector<double>& sums, double tolerance) const {
    std::vector<float> untouched = after_;
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t column = 0; column < columns_; ++column) {
        const int64_t at = kGuard + row * stride_ + column;
        const float expected = finish(sums[row * columns_ + column], row, column, before_[at]);
        const float found = after_[at];
        if (found != expected && !(std::abs(found - expected) <= tolerance) &&
            !(std::isnan(found) && std::isnan(expected))) {
          return testing::AssertionFailure() << "[" << row << ", " << column << "] of [" << rows_ << ", "
                                             << columns_ << "] is " << found << ", not " << expected;
        }
        untouched[at] = before_[at];
      }
    }
    return untouched == before_ ? testing::AssertionSuccess()
                                : testing::AssertionFailure() << "a sentinel changed";
  }

  Epilogue epilogue;

 private:
  static constexpr int64_t kGuard = 32;

  float finish(double sum, int64_t row, int64_t column, float residual) const {
    auto value = static_cast<float>(sum + (epilogue.bias != nullptr ? bias_[column] : 0));
    apply_activation(epilogue.activation, &value, &value, 1);
    if (epilogue.gate.data != nullptr) value *= gate_[row * columns_ + column];
    if (epilogue.residual.data != nullptr) value += residual;
    return (value < epilogue.low ? epilogue.low : value) * epilogue.factor + epilogue.shift;
  }

  int64_t rows_;
  int64_t columns_;
  int64_t stride_;
  std::vector<float> bias_;
  std::vector<float> gate_;
  std::vector<float> before_;
  std::vector<float> after_;
};

}  // namespace unbent::kernels::dense_test
