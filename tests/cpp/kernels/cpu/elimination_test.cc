#include "kernels/cpu/matrix/elimination.h"

#include <gtest/gtest.h>

#include "kernels/cpu/dice.h"

namespace unbent::kernels::dense_test {
namespace {

TEST(Elimination, AnInverseUndoesItsMatrixAndItsDeterminant) {
  ThreadPool pool(2);
  Dice dice(1);
  for (const int64_t n : {1, 3, 8, 9, 33, 47, 140}) {
    const std::vector<float> drawn = dice.floats(n * n);
    std::vector<double> matrix(drawn.begin(), drawn.end());
    std::vector<double> inverse(n * n);
    const Shape shape{n, n};
    inverses({matrix.data(), DType::F64, shape}, inverse.data(), pool);
    for (int64_t i = 0; i < n * n; ++i) {
      double sum = 0;
      for (int64_t k = 0; k < n; ++k) sum += matrix[i / n * n + k] * inverse[k * n + i % n];
      ASSERT_NEAR(sum, i / n == i % n ? 1 : 0, 1e-10) << n << " " << i;
    }
    double forwards = 0;
    double backwards = 0;
    determinants({matrix.data(), DType::F64, shape}, &forwards, pool);
    determinants({inverse.data(), DType::F64, shape}, &backwards, pool);
    EXPECT_NEAR(forwards * backwards, 1, 1e-10) << n;
  }
}

}  // namespace
}  // namespace unbent::kernels::dense_test
