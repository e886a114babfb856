#include "backends/cpu/bands.h"

#include <gtest/gtest.h>

#include <random>

namespace unbent::cpu {
namespace {

TEST(Bands, HoldWhatEachWindowReadsAndComputeEachOutputOnce) {
  constexpr Core kTiny{.balance = 40, .level2_bytes = 256};
  std::mt19937 random(1);  // NOLINT(*-msc*): seeded so that a failure repeats
  const auto upto = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  int banded = 0;
  for (int round = 0; round < 200; ++round) {
    kernels::WindowAxis axis{upto(90) + 10, 0, upto(4), upto(5), upto(2), upto(12) - 1, upto(12) - 1};
    axis.output =
        (axis.input + axis.pad_before + axis.pad_after - (axis.size - 1) * axis.dilation - 1) / axis.stride +
        1;
    const SlabbedImages images{upto(3), axis, upto(2), sizeof(int64_t)};
    const Bands bands(images, upto(3), kTiny);
    std::vector<int> computed(images.images * axis.output);
    const auto pixel_at = [](uintptr_t origin, int64_t pixel) -> int64_t& {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      return *reinterpret_cast<int64_t*>(origin + pixel * sizeof(int64_t));
    };
    const auto make = [&](kernels::Interval pixels, uintptr_t origin) {
      for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) pixel_at(origin, pixel) = pixel;
    };
    const auto read = [&](kernels::Interval slabs, uintptr_t origin) {
      for (int64_t slab = slabs.begin; slab < slabs.end; ++slab) {
        ++computed[slab];
        const kernels::Interval taps = axis.taps_inside(slab % axis.output);
        for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
          const int64_t pixel =
              (slab / axis.output * axis.input + axis.position(slab % axis.output, tap)) * images.slab_pixels;
          ASSERT_EQ(pixel_at(origin, pixel), pixel) << round;
        }
      }
    };
    for (int64_t task = 0; task < bands.tasks(); ++task) bands.run(task, make, read);
    EXPECT_EQ(computed, std::vector(computed.size(), bands.tasks() > 0 ? 1 : 0)) << round;
    banded += bands.tasks() > 0 ? 1 : 0;
  }
  EXPECT_GT(banded, 100);
}

}  // namespace
}  // namespace unbent::cpu
