#include "kernels/cpu/generate/random.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>

namespace unbent::kernels {
namespace {

TEST(Random, EachNumberFollowsFromItsCounter) {
  ThreadPool pool(2);
  // The counter's low word wraps on the way.
  const RandomSeries series{.key = 0x0123456789ABCDEF, .start = 0xFFFFFFF0};
  for (const int64_t count : {0, 1, 127, 130, 20001}) {
    const Shape shape{count};
    std::vector<float> uniform(count);
    std::vector<float> normal(count);
    std::vector<double> wide(count);
    draw(series, false, {uniform.data(), DType::F32, shape}, pool);
    draw(series, true, {normal.data(), DType::F32, shape}, pool);
    draw(series, false, {wide.data(), DType::F64, shape}, pool);
    for (int64_t i = 0; i < count; ++i) {
      const double first = RandomBits::uniform(series.at(i / 2).first);
      const double second = RandomBits::uniform(series.at(i / 2).second);
      const double angle = 2 * std::numbers::pi * (second - 0.5);
      ASSERT_EQ(uniform[i], i % 2 == 0 ? first : second);
      ASSERT_EQ(wide[i], series.at(i).uniform());
      ASSERT_NEAR(normal[i],
                  std::sqrt(-2 * std::log(1 - first)) * (i % 2 == 0 ? std::cos(angle) : std::sin(angle)),
                  1e-5);
    }
  }
}

}  // namespace
}  // namespace unbent::kernels
