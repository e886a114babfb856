#include "kernels/cpu/recurrent/linear_attention.h"

#include <gtest/gtest.h>

#include "kernels/cpu/dice.h"

namespace unbent::kernels::dense_test {
namespace {

struct Operand {
  Operand(Dice& dice, std::vector<int64_t> sizes)
      : shape(std::move(sizes)), strides(shape.size(), 1), data(dice.floats(count_of(shape))) {
    for (size_t axis = shape.size() - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  }

  Strided view() { return {data.data(), DType::F32, shape, strides}; }

  std::vector<int64_t> shape, strides;
  std::vector<float> data;
};

TEST(LinearAttention, MatchesPlainLoops) {
  constexpr int64_t kSteps = 3, kHeads = 2, kReaders = 2, kRows = 5;
  ThreadPool pool(2);
  Dice dice(1);
  for (const int64_t columns : {1, 7, 16, 37, 64, 70}) {
    for (const bool corrects : {false, true}) {
      Operand queries(dice, {1, kSteps, kHeads, kReaders, kRows}), keys(dice, {1, kSteps, kHeads, kRows});
      Operand decays(dice, keys.shape), values(dice, {1, kSteps, kHeads, columns}),
          rates(dice, {1, kSteps, kHeads});
      std::vector<float> state = dice.floats(kHeads * kRows * columns);
      std::vector<float> readings(kSteps * kHeads * kReaders * columns), last(state.size()),
          all(kSteps * state.size());
      attend_linearly({queries.view(), keys.view(), decays.view(), values.view(), rates.view(), state.data(),
                       corrects, readings.data(), last.data(), all.data()},
                      pool);
      for (int64_t n = 0; n < kSteps * kHeads * columns; ++n) {
        const int64_t at = n / columns, column = n % columns;
        const auto cell = [&](int64_t row) -> float& {
          return state[(at % kHeads * kRows + row) * columns + column];
        };
        float held = 0;
        for (int64_t i = 0; i < kRows; ++i)
          held += keys.data[at * kRows + i] * (cell(i) *= decays.data[at * kRows + i]);
        const float update = corrects ? rates.data[at] * (values.data[n] - held) : values.data[n];
        for (int64_t i = 0; i < kRows; ++i) {
          cell(i) += keys.data[at * kRows + i] * update;
          ASSERT_NEAR(all[(at * kRows + i) * columns + column], cell(i), 1e-5) << columns << " " << n;
        }
        for (int64_t reader = at * kReaders; reader < (at + 1) * kReaders; ++reader) {
          float sum = 0;
          for (int64_t i = 0; i < kRows; ++i) sum += queries.data[reader * kRows + i] * cell(i);
          ASSERT_NEAR(readings[reader * columns + column], sum, 1e-5) << columns << " " << n;
        }
      }
      for (size_t i = 0; i < state.size(); ++i) ASSERT_NEAR(last[i], state[i], 1e-5) << columns << " " << i;
    }
  }
}

}  // namespace
}  // namespace unbent::kernels::dense_test
