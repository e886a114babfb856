#include <gtest/gtest.h>

#include <cmath>
#include <numbers>

#include "kernels/cpu/dice.h"
#include "kernels/cpu/move/grid_sample.h"
#include "kernels/cpu/signal/fourier.h"

namespace unbent::kernels::dense_test {
namespace {

TEST(Fourier, MatchesThePlainSum) {
  ThreadPool pool(2);
  Dice dice(1);
  for (const int64_t length : {1, 2, 7, 12, 32, 37, 50, 74}) {
    for (const int64_t count : {1, 5, 18}) {
      const int64_t parts = dice.between(1, 2);
      const int64_t bins = dice.between(1, length);
      const bool inverse = dice.one_in(2);
      const std::vector<float> signals = dice.floats(count * length * parts);
      std::vector<float> spectra(count * bins * 2);
      FourierPlan(length).run({signals.data(), parts, count, inverse, spectra.data(), bins}, pool);
      const double turn = (inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(length);
      for (int64_t i = 0; i < count * bins; ++i) {
        std::complex<double> sum;
        for (int64_t k = 0; k < length; ++k) {
          const float* x = &signals[(i / bins * length + k) * parts];
          sum += std::complex<double>(x[0], parts == 2 ? x[1] : 0) *
                 std::polar(1.0, turn * static_cast<double>(i % bins * k));
        }
        if (inverse) sum /= static_cast<double>(length);
        ASSERT_LT(std::abs(sum - std::complex<double>(spectra[2 * i], spectra[2 * i + 1])), 1e-5)
            << length << " " << i;
      }
    }
  }
}

TEST(GridSample, ReproducesAPlaneAndStaysInTheImage) {
  constexpr int64_t kSide = 9;
  constexpr int64_t kSamples = 21;
  Dice dice(2);
  for (const int64_t channels : {1, 2, 3, 20}) {
    std::vector<float> image(kSide * kSide * channels);
    for (int64_t i = 0; i < std::ssize(image); ++i) image[i] = static_cast<float>(i);
    std::vector<float> grid = dice.floats(2 * kSamples);
    const std::vector<float> far{NAN, 0, INFINITY, -INFINITY, -1e30F, 3e9F};
    std::ranges::copy(far, grid.begin());
    const Shape image_shape{1, kSide, kSide, channels};
    const Shape grid_shape{1, 1, kSamples, 2};
    for (const GridMode mode :
         {GridMode{2, true, false, true}, {2, false, true, true}, {1, false, false, true}}) {
      std::vector<float> out(kSamples * channels);
      grid_sample(mode, {image.data(), DType::F32, image_shape}, {grid.data(), DType::F32, grid_shape},
                  out.data(), ThreadPool::serial());
      EXPECT_EQ(std::isnan(out[0]), mode.taps > 1);
      for (int64_t i = std::ssize(far) / 2 * channels; i < std::ssize(out); ++i) {
        const auto place = [&](int axis) {
          const float exact = (grid[i / channels * 2 + axis] + 1) * (kSide - 1) / 2;
          return double{mode.taps == 1 ? std::nearbyint(exact) : exact};
        };
        EXPECT_NEAR(
            out[i],
            (place(1) * kSide + place(0)) * static_cast<double>(channels) + static_cast<double>(i % channels),
            1e-3);
      }
    }
  }
}

}  // namespace
}  // namespace unbent::kernels::dense_test
