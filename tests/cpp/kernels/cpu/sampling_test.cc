#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <numeric>

#include "kernels/cpu/dice.h"
#include "kernels/cpu/move/boxes.h"
#include "kernels/cpu/move/deform.h"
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

/// Each element is its own number, so linear interpolation gives that of the place.
std::vector<float> ramp(int64_t count) {
  std::vector<float> image(count);
  std::iota(image.begin(), image.end(), 0.0F);
  return image;
}

TEST(Boxes, GiveTheCentreOrTheLastPixelOfEachBinOfARamp) {
  constexpr int64_t kSide = 21;
  std::vector<float> boxes{2, 4, 19, 9, NAN, 0, 5, 5, -90, -90, -70, -70};
  const int64_t images[] = {1, 0, -1};
  const Shape boxes_shape{3, 4};
  for (const int64_t channels : {1, 3, 20}) {
    std::vector<float> image = ramp(2 * kSide * kSide * channels);
    const Shape shape{2, kSide, kSide, channels};
    for (const BoxMode mode : {BoxMode{true, false, 2, 3, 1, 0, false},
                               {true, false, 2, 3, 1, 2, false},
                               {false, true, 2, 3, 1, 0, false}}) {
      std::vector<float> out(3 * 6 * channels, NAN);
      pool_boxes(mode, {image.data(), DType::F32, shape}, {boxes.data(), DType::F32, boxes_shape}, images,
                 out.data(), ThreadPool::serial());
      for (int64_t i = 0; i < std::ssize(out); ++i) {
        const int64_t bin = i / channels;
        const int64_t row = bin / 3;
        const double y = mode.averages ? 4 + (row + 0.5) * 5 / 2 : 3 + 3 * (row + 1);
        const double x = mode.averages ? 2 + (bin % 3 + 0.5) * 17 / 3 : 1 + 6 * (bin % 3 + 1);
        EXPECT_NEAR(out[i], bin < 6 ? ((kSide + y) * kSide + x) * channels + i % channels : 0, 1e-2) << i;
      }
    }
  }
}

TEST(DeformedPatches, ReproduceARampAndStayInTheImage) {
  constexpr int64_t kSide = 19;
  constexpr int64_t kCells = 4;
  constexpr int64_t kPositions = (kSide - 1) * (kSide - 1);
  const WindowAxis axis{kSide, kSide - 1, 2};
  const Geometry geometry{1, {}, axis, axis};
  Dice dice(3);
  for (const int64_t channels : {1, 2, 3, 20}) {
    const std::vector<float> image = ramp(kSide * kSide * channels);
    std::vector<float> offsets = dice.floats(kCells * 2 * kPositions);
    std::ranges::copy(std::array{NAN, INFINITY, -1e30F, 3e9F}, offsets.begin());
    const std::vector<float> factors = dice.floats(kCells * kPositions);
    std::vector<float> out(kPositions * kCells * channels);
    deform_patches({image.data(), offsets.data(), factors.data(), geometry, 2, channels, 1, out.data()},
                   ThreadPool::serial());
    EXPECT_TRUE(std::isnan(out[0]));
    EXPECT_EQ(out[3 * kCells * channels], 0);
    for (int64_t i = 0; i < std::ssize(out); ++i) {
      const int64_t cell = i / channels % kCells;
      const int64_t position = i / channels / kCells;
      const int64_t row = position / axis.output + cell / 2;
      const double y = row + double{offsets[2 * cell * kPositions + position]};
      const double x =
          position % axis.output + cell % 2 + double{offsets[(2 * cell + 1) * kPositions + position]};
      if (!(y >= 0 && y <= kSide - 1 && x >= 0 && x <= kSide - 1)) continue;
      EXPECT_NEAR(out[i], ((y * kSide + x) * channels + i % channels) * factors[cell * kPositions + position],
                  1e-2);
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
