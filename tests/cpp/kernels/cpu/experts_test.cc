#include <gtest/gtest.h>

#include "kernels/cpu/dice.h"
#include "kernels/cpu/experts/grouped.h"
#include "kernels/cpu/product/formats/float32.h"

namespace unbent::kernels::dense_test {
namespace {

TEST(Grouped, EachRowTakesTheWeightsThatItChose) {
  constexpr int64_t kGroups = 5, kDepth = 13, kColumns = 21;
  ThreadPool pool(2);
  Dice dice(1);
  const std::vector<float> weights = dice.floats(kGroups * kDepth * kColumns);
  WeightGroups groups;
  for (int64_t group = 0; group < kGroups; ++group) {
    groups.push_back(std::make_unique<Float32Weights>(
        StridedMatrix{&weights[group * kDepth * kColumns], kColumns}, kDepth, kColumns, pool));
  }
  for (const int64_t rows : {0, 1, 7, 1100}) {
    const std::vector<float> x = dice.floats(rows * kDepth);
    std::vector<int64_t> choices(rows);
    for (int64_t& choice : choices) choice = dice.one_in(2) ? 3 : dice.between(-1, kGroups);
    std::vector<float> y(rows * kColumns, 9);
    multiply_grouped({x.data(), kDepth}, choices, groups, {y.data(), kColumns}, pool);
    for (int64_t i = 0; i < rows * kColumns; ++i) {
      const int64_t row = i / kColumns, group = choices[row];
      double sum = 0;
      for (int64_t k = 0; k < kDepth && group >= 0 && group < kGroups; ++k)
        sum += x[row * kDepth + k] * weights[(group * kDepth + k) * kColumns + i % kColumns];
      ASSERT_NEAR(y[i], sum, 1e-5) << rows << " " << i;
    }
  }
}

}  // namespace
}  // namespace unbent::kernels::dense_test
