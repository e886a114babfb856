#include "kernels/cpu/conv/convolution.h"
#include "kernels/cpu/conv/depthwise.h"
#include "kernels/cpu/conv/lines.h"
#include "kernels/cpu/conv/patches.h"
#include "kernels/cpu/conv/pooling.h"
#include "kernels/cpu/conv/transposed.h"
#include "kernels/cpu/dense_support.h"

namespace unbent::kernels::dense_test {
namespace {

WindowAxis sliding(int64_t input, int64_t size, int64_t stride, int64_t dilation, int64_t before,
                   int64_t after) {
  const int64_t room = input + before + after - (size - 1) * dilation - 1;
  return {input, room < 0 ? 0 : room / stride + 1, size, stride, dilation, before, after};
}

WindowAxis any_axis(Dice& dice, int64_t longest, int64_t widest) {
  const int64_t size = dice.between(1, widest);
  return sliding(dice.between(1, longest), size, dice.between(1, 3), dice.one_in(4) ? 2 : 1,
                 dice.between(0, size), dice.between(0, size));
}

Geometry any_geometry(Dice& dice) {
  const int64_t axes = dice.between(1, 3);
  return {dice.between(1, 2), axes > 2 ? any_axis(dice, 3, 2) : WindowAxis{},
          axes > 1 ? any_axis(dice, 5, 3) : WindowAxis{}, any_axis(dice, 24, 7)};
}

int64_t input_pixels(const Geometry& g) { return g.batch * g.z.input * g.y.input * g.x.input; }

/// Calls visit(output pixel, tap, input pixel) for each tap that lies in the input.
void for_each_tap(const Geometry& g, FunctionRef<void(int64_t, int64_t, int64_t)> visit) {
  int64_t count = 0;
  for_each_index(Shape{g.batch, g.z.output, g.y.output, g.x.output, g.z.size, g.y.size, g.x.size},
                 [&](Extents index) {
                   int64_t input = index[0];
                   bool inside = true;
                   int at = 1;
                   for (const WindowAxis* axis : {&g.z, &g.y, &g.x}) {
                     const int64_t position =
                         index[at] * axis->stride + index[at + 3] * axis->dilation - axis->pad_before;
                     inside = inside && position >= 0 && position < axis->input;
                     input = input * axis->input + position;
                     ++at;
                   }
                   if (inside) visit(count / g.taps(), count % g.taps(), input);
                   ++count;
                 });
}

/// Of a sum of products of floats from -1 to 1: 5e-3 of its standard deviation.
double half_tolerance(int64_t depth) { return 5e-3 * std::sqrt(static_cast<double>(depth)) / 3; }

/// From [batch, pixels, channels] to [batch, channels, pixels].
template <class T>
std::vector<T> in_planes(const std::vector<T>& images, int64_t batch, int64_t channels) {
  const int64_t pixels = std::ssize(images) / batch / channels;
  std::vector<T> planes(images.size());
  for (int64_t i = 0; i < std::ssize(images); ++i)
    planes[(i / channels / pixels * channels + i % channels) * pixels + i / channels % pixels] = images[i];
  return planes;
}

/// It takes any filter, though it suits few.
void check_lines(Dice& dice, const Geometry& geometry, const Filter& filter, const float* scales,
                 bool transposed, const std::vector<float>& images, const std::vector<double>& sums,
                 ThreadPool& pool) {
  const int64_t outputs = filter.groups * filter.outputs;
  if (filter.inputs == 0 || filter.outputs == 0 || filter.inputs * filter.outputs > 100) return;
  const LineConvolution convolution(filter, scales, transposed);
  CheckedOutput out(dice, geometry.pixels(), outputs, dice.between(0, 1));
  convolution.run(images.data(), geometry, out.epilogue, pool);
  EXPECT_TRUE(out.matches(sums, 3e-5)) << "along lines";
  CheckedOutput planes(dice, geometry.pixels(), outputs, 0);
  planes.epilogue = {.out = planes.rows()};
  convolution.run_on_planes(in_planes(images, geometry.batch, filter.groups * filter.inputs).data(), geometry,
                            planes.epilogue, pool);
  EXPECT_TRUE(planes.matches(in_planes(sums, geometry.batch, outputs), 3e-5)) << "in planes";
}

void check_convolution(Dice& dice, const Geometry& geometry, Filter filter, ThreadPool& pool,
                       bool poisoned = false) {
  filter.taps = geometry.taps();
  const int64_t channels = filter.groups * filter.inputs;
  const int64_t outputs = filter.groups * filter.outputs;
  std::vector<float> images = dice.floats(input_pixels(geometry) * channels);
  for (const float poison : {NAN, INFINITY}) {
    if (poisoned) images[dice.between(0, std::ssize(images) - 1)] = poison;
  }
  const std::vector<float> weights = dice.floats(outputs * filter.inputs * filter.taps);
  const std::vector<float> scales = dice.floats(outputs);
  filter.weights = weights.data();

  std::vector<double> sums(geometry.pixels() * outputs);
  for_each_tap(geometry, [&](int64_t pixel, int64_t tap, int64_t input) {
    for (int64_t o = 0; o < outputs; ++o) {
      const float* from = images.data() + input * channels + o / filter.outputs * filter.inputs;
      double sum = 0;
      for (int64_t i = 0; i < filter.inputs; ++i)
        sum += double{from[i]} * filter.weights[(o * filter.inputs + i) * filter.taps + tap];
      sums[pixel * outputs + o] += sum * scales[o];
    }
  });
  check_lines(dice, geometry, filter, scales.data(), false, images, sums, pool);
  for (const bool half : {false, true}) {
    const Convolution convolution(filter, scales.data(), {half, [] { return PlainColumns(std::in_place); }},
                                  pool);
    // Winograd's cells may be rounded though the direct weights are not.
    const bool rounds = half && filter.inputs * filter.taps * filter.outputs >= 1024;
    for (const ConvMethod method : convolution.methods(geometry)) {
      CheckedOutput out(dice, geometry.pixels(), outputs, dice.between(0, 3));
      convolution.run(method, images.data(), geometry, out.epilogue, pool);
      EXPECT_TRUE(out.matches(sums, rounds ? half_tolerance(filter.inputs * filter.taps) : 3e-5))
          << convolution.format() << ", method " << static_cast<int>(method);
    }
  }
}

void for_each_seed(int seeds, FunctionRef<void(Dice&, ThreadPool&)> check) {
  ThreadPool pool(2);
  for (int seed = 1; seed <= seeds; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed * 7919);
    check(dice, pool);
  }
}

TEST(Convolution, MatchesPlainLoops) {
  for_each_seed(100, [](Dice& dice, ThreadPool& pool) {
    check_convolution(dice, any_geometry(dice),
                      {nullptr, dice.between(1, 3), dice.between(0, 5), dice.between(0, 18)}, pool);
  });
}

TEST(Convolution, DepthwiseMatchesPlainLoops) {
  for_each_seed(120, [](Dice& dice, ThreadPool& pool) {
    check_convolution(dice, any_geometry(dice), {nullptr, dice.between(2, 150), 1, dice.one_in(8) ? 2 : 1},
                      pool);
  });
}

TEST(Convolution, DepthwiseOfBytesIsExact) {
  for_each_seed(30, [](Dice& dice, ThreadPool& pool) {
    const Geometry geometry = any_geometry(dice);
    const int64_t channels = dice.between(2, 70);
    const std::vector<uint8_t> images = dice.bytes(input_pixels(geometry) * channels, 0, 255);
    const ByteMatrix codes{images.data(), channels, 1, dice.one_in(2)};
    std::vector<float> weights = dice.floats(geometry.taps() * channels);
    for (float& weight : weights) weight = std::round(255 * weight);
    const std::vector<float> scales(channels, 0.5F);
    std::vector<double> sums(geometry.pixels() * channels);
    for_each_tap(geometry, [&](int64_t pixel, int64_t tap, int64_t input) {
      for (int64_t c = 0; c < channels; ++c)
        sums[pixel * channels + c] += 0.5 * (codes.at(input, c) - 9) * weights[tap * channels + c];
    });
    CheckedOutput out(dice, geometry.pixels(), channels, 1);
    out.epilogue = {.out = out.rows()};
    if (geometry.pixels() == 0) return;
    depthwise({LeftOperand::of({images.data(), channels}, 0, {codes.is_signed, 9, scales.data()}),
               geometry,
               Float32Weights({weights.data(), channels}, geometry.taps(), channels, pool),
               1,
               1,
               {0, geometry.pixels()},
               out.epilogue},
              pool);
    EXPECT_TRUE(out.matches(sums, 0));
  });
}

TEST(Convolution, LongLinesMatchPlainLoops) {
  Dice dice(1);
  for (const int64_t stride : {1, 2}) {
    const Geometry geometry{1, {}, sliding(2, 1, 1, 1, 0, 0), sliding(700, 5, stride, 1, 2, 1)};
    check_convolution(dice, geometry, {nullptr, 19, 1, 1}, ThreadPool::serial());
    check_convolution(dice, geometry, {nullptr, 1, 3, 5}, ThreadPool::serial());
  }
}

TEST(Convolution, DilatedDepthwiseAndGroupsMatchPlainLoops) {
  for_each_seed(40, [](Dice& dice, ThreadPool& pool) {
    const auto axis = [&](int64_t longest) {
      return sliding(dice.between(1, longest), 3, 1, dice.between(2, 5), dice.between(0, 6),
                     dice.between(0, 6));
    };
    const int64_t width = int64_t{1} << dice.between(0, 3);
    check_convolution(dice, {1, {}, axis(5), axis(60)}, {nullptr, dice.between(2, 21), width, width}, pool);
  });
}

TEST(Convolution, NarrowGroupsMatchPlainLoopsAndKeepNaNInTheirGroup) {
  for_each_seed(120, [](Dice& dice, ThreadPool& pool) {
    const Filter filter{nullptr, dice.between(2, 7), dice.between(2, 4),
                        2 * dice.between(1, 2) * dice.between(1, 6)};
    check_convolution(dice, any_geometry(dice), filter, pool, true);
  });
}

TEST(Convolution, WinogradMatchesPlainLoopsAndKeepsInfAndNaNInTheirWindows) {
  for_each_seed(24, [](Dice& dice, ThreadPool& pool) {
    const auto axis = [&](int64_t longest) {
      return sliding(dice.between(3, longest), 3, 1, 1, dice.between(0, 2), dice.between(0, 2));
    };
    check_convolution(dice, {dice.between(1, 2), {}, axis(9), axis(30)},
                      {nullptr, 1, 16 * dice.between(1, 3), dice.between(1, 36)}, pool, dice.one_in(2));
  });
}

TEST(Convolution, WinogradTakesWhicheverAxesSuitIt) {
  for_each_seed(32, [](Dice& dice, ThreadPool& pool) {
    const auto axis = [&](int64_t longest) {
      if (dice.one_in(2))
        return sliding(dice.between(3, longest), 3, 1, 1, dice.between(0, 1), dice.between(0, 1));
      return dice.one_in(2) ? any_axis(dice, 4, 2) : sliding(2, 1, 1, 1, 0, 0);
    };
    check_convolution(dice, {dice.between(1, 2), axis(3), axis(6), axis(10)},
                      {nullptr, 1, dice.between(16, 20), dice.between(1, 20)}, pool, dice.one_in(2));
  });
}

TEST(Convolution, WideOnesMatchPlainLoopsInEachFormat) {
  for_each_seed(6, [](Dice& dice, ThreadPool& pool) {
    const int64_t stride = dice.between(1, 3) / 3 + 1;
    const Geometry geometry{
        1, {}, sliding(5, 3, stride, 1, 1, 1), sliding(dice.between(4, 9), 3, stride, 1, 1, 1)};
    // Drawn apart, since the order in which arguments are evaluated differs between machines.
    const bool poisoned = dice.one_in(2);
    const Filter filter{nullptr, 1, dice.between(64, 70), dice.between(96, 140), 9, stride == 1};
    check_convolution(dice, geometry, filter, pool, poisoned);
  });
}

TEST(Convolution, ChoosesWinogradOnlyWhereItsWeightsPayOff) {
  const std::vector<float> weights(64 * 64 * 9);
  const Convolution convolution({weights.data(), 1, 64, 64, 9}, nullptr,
                                {false, [] { return PlainColumns(std::in_place); }}, ThreadPool::serial());
  const auto method = [&](int64_t side) {
    const WindowAxis axis = sliding(side, 3, 1, 1, 1, 1);
    return convolution.best_method({1, {}, axis, axis});
  };
  EXPECT_EQ(method(2), ConvMethod::Direct);
  EXPECT_EQ(method(64), ConvMethod::Winograd4);
}

void check_transposed(Dice& dice, const Geometry& forward, Filter filter, ThreadPool& pool) {
  Geometry geometry = forward;
  for (WindowAxis* axis : {&geometry.z, &geometry.y, &geometry.x}) std::swap(axis->input, axis->output);
  filter.taps = geometry.taps();
  const int64_t channels = filter.groups * filter.inputs;
  const int64_t outputs = filter.groups * filter.outputs;
  const std::vector<float> images = dice.floats(input_pixels(geometry) * channels);
  const std::vector<float> weights = dice.floats(channels * filter.outputs * filter.taps);
  const std::vector<float> scales = dice.floats(outputs);
  filter.weights = weights.data();

  std::vector<double> sums(geometry.pixels() * outputs);
  for_each_tap(forward, [&](int64_t input, int64_t tap, int64_t pixel) {
    for (int64_t c = 0; c < channels; ++c) {
      for (int64_t j = 0; j < filter.outputs; ++j) {
        const int64_t o = c / filter.inputs * filter.outputs + j;
        sums[pixel * outputs + o] += double{images[input * channels + c]} *
                                     weights[(c * filter.outputs + j) * filter.taps + tap] * scales[o];
      }
    }
  });
  check_lines(dice, geometry, filter, scales.data(), true, images, sums, pool);
  for (const bool half : {false, true}) {
    const TransposedConvolution convolution(filter, scales.data(),
                                            {half, [] { return PlainColumns(std::in_place); }}, pool);
    CheckedOutput out(dice, geometry.pixels(), outputs, 1);
    convolution.run(images.data(), geometry, out.epilogue, pool);
    const bool rounds = convolution.format().starts_with("int16");
    EXPECT_TRUE(out.matches(sums, rounds ? half_tolerance(filter.inputs * filter.taps) : 1e-5));
  }
}

TEST(TransposedConvolution, MatchesPlainLoops) {
  for_each_seed(80, [](Dice& dice, ThreadPool& pool) {
    check_transposed(dice, any_geometry(dice),
                     {nullptr, dice.between(1, 2), dice.between(1, 4), dice.between(1, 9)}, pool);
  });
}

TEST(TransposedConvolution, WideOnesMatchPlainLoopsInEachFormat) {
  Dice dice(1);
  check_transposed(dice, {1, {}, sliding(6, 2, 2, 1, 0, 0), sliding(8, 3, 2, 1, 1, 1)}, {nullptr, 1, 70, 20},
                   ThreadPool::serial());
}

TEST(TransposedConvolution, MatchesPlainLoopsWhereWindowsTileTheOutput) {
  for_each_seed(20, [](Dice& dice, ThreadPool& pool) {
    const auto axis = [&](int64_t most) {
      const int64_t size = dice.between(1, 3);
      return sliding(size * dice.between(1, most), size, size, 1, 0, 0);
    };
    check_transposed(dice, {dice.between(1, 2), axis(2), axis(4), axis(12)},
                     {nullptr, dice.between(1, 2), dice.between(2, 4), dice.between(8, 11)}, pool);
  });
}

TEST(TransposedConvolution, DepthwiseMatchesPlainLoops) {
  for_each_seed(30, [](Dice& dice, ThreadPool& pool) {
    check_transposed(dice, any_geometry(dice), {nullptr, dice.between(1, 300), 1, 1}, pool);
  });
}

TEST(TransposedConvolution, MatchesPlainLoopsInSeveralBands) {
  Dice dice(1);
  check_transposed(dice, {1, {}, sliding(60, 7, 2, 1, 3, 3), sliding(40, 7, 1, 1, 3, 3)}, {nullptr, 1, 1, 20},
                   ThreadPool::serial());
}

TEST(LineConvolution, MatchesPlainLoopsInSeveralPieces) {
  for_each_seed(12, [](Dice& dice, ThreadPool& pool) {
    const Geometry geometry{1,
                            {},
                            sliding(dice.between(2, 5), 2, dice.between(1, 2), dice.between(1, 4), 2, 2),
                            sliding(dice.between(500, 3000), dice.between(1, 4), dice.between(1, 5),
                                    dice.between(1, 40), dice.between(0, 50), 3)};
    const Filter filter{nullptr, dice.between(1, 2), dice.between(1, 2), dice.between(1, 3)};
    dice.one_in(2) ? check_transposed(dice, geometry, filter, pool)
                   : check_convolution(dice, geometry, filter, pool, true);
  });
}

TEST(Patches, AreJoinedAsByPlainLoops) {
  for_each_seed(60, [](Dice& dice, ThreadPool& pool) {
    const Geometry forward = any_geometry(dice);
    Geometry geometry = forward;
    for (WindowAxis* axis : {&geometry.z, &geometry.y, &geometry.x}) std::swap(axis->input, axis->output);
    const std::vector<float> patches = dice.floats(forward.pixels() * forward.taps());
    std::vector<double> sums(geometry.pixels());
    for_each_tap(forward, [&](int64_t position, int64_t tap, int64_t pixel) {
      sums[pixel] += patches[position * forward.taps() + tap];
    });
    CheckedOutput out(dice, geometry.pixels(), 1, 0);
    out.epilogue = {};
    join_patches(in_planes(patches, forward.batch, forward.taps()).data(), geometry, out.rows().data, pool);
    EXPECT_TRUE(out.matches(sums, 1e-5));
  });
}

TEST(Pooling, FindsTheFirstLargest) {
  for_each_seed(60, [](Dice& dice, ThreadPool& pool) {
    const Geometry geometry = any_geometry(dice);
    const int64_t channels = dice.between(1, 4);
    std::vector<double> images(input_pixels(geometry) * channels);
    for (double& value : images)
      value = dice.one_in(30) ? NAN : dice.one_in(3) ? -HUGE_VAL : static_cast<double>(dice.between(0, 3));
    std::vector<double> largest(geometry.pixels() * channels, -HUGE_VAL);
    std::vector<int64_t> places(largest.size(), -1);
    for_each_tap(geometry, [&](int64_t pixel, int64_t /*tap*/, int64_t input) {
      for (int64_t c = 0, i = pixel * channels; c < channels; ++c, ++i) {
        const double value = images[input * channels + c];
        if (places[i] >= 0 && (std::isnan(largest[i]) || value <= largest[i])) continue;
        largest[i] = value;
        places[i] = input % (input_pixels(geometry) / geometry.batch);
      }
    });
    std::vector<double> found(largest.size());
    std::vector<int64_t> found_places(largest.size());
    find_largest(images.data(), channels, geometry, found.data(), found_places.data(), pool);
    EXPECT_EQ(found_places, places);
    EXPECT_TRUE(std::ranges::equal(
        found, largest, [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }));
  });
}

TEST(Pooling, OfBytesMatchesPlainLoops) {
  for_each_seed(30, [](Dice& dice, ThreadPool& pool) {
    const Geometry geometry = any_geometry(dice);
    const int64_t channels = dice.between(1, 40);
    const std::vector<uint8_t> images = dice.bytes(input_pixels(geometry) * channels, 0, 255);
    const int flip = dice.one_in(2) ? 128 : 0;
    std::vector<uint8_t> expected(geometry.pixels() * channels, flip);
    std::vector<uint8_t> found(expected.size());
    for_each_tap(geometry, [&](int64_t pixel, int64_t /*tap*/, int64_t input) {
      for (int64_t c = 0; c < channels; ++c) {
        uint8_t& largest = expected[pixel * channels + c];
        largest = std::max(largest ^ flip, images[input * channels + c] ^ flip) ^ flip;
      }
    });
    pool_largest_bytes(images.data(), flip != 0, channels, geometry, found.data(), pool);
    EXPECT_EQ(found, expected);
  });
}

TEST(Pooling, MatchesPlainLoops) {
  for_each_seed(130, [](Dice& dice, ThreadPool& pool) {
    const Geometry geometry =
        dice.one_in(3) ? Geometry{1, {}, any_axis(dice, 2, 2), any_axis(dice, 150, 70)} : any_geometry(dice);
    const auto kind = static_cast<Pooling>(dice.between(0, 2));
    const int64_t channels = dice.between(1, dice.one_in(2) ? 70 : 5);
    std::vector<float> images = dice.floats(input_pixels(geometry) * channels);
    images[dice.between(0, std::ssize(images) - 1)] = NAN;

    std::vector<double> expected(geometry.pixels() * channels, kind == Pooling::Max ? -INFINITY : 0);
    std::vector<double> cells(geometry.pixels());
    for_each_tap(geometry, [&](int64_t pixel, int64_t /*tap*/, int64_t input) {
      ++cells[pixel];
      for (int64_t c = 0; c < channels; ++c) {
        double& result = expected[pixel * channels + c];
        const double value = images[input * channels + c];
        result = kind == Pooling::Max && !std::isnan(value) ? std::max(result, value) : result + value;
      }
    });
    for (size_t i = 0; kind != Pooling::Max && i < expected.size(); ++i) {
      expected[i] /= kind == Pooling::Average ? cells[i / channels] : static_cast<double>(geometry.taps());
    }
    CheckedOutput out(dice, geometry.pixels(), channels, 0);
    out.epilogue = {};
    pool_windows(kind, images.data(), channels, geometry, out.rows().data, pool);
    EXPECT_TRUE(out.matches(expected, 1e-6));
  });
}

}  // namespace
}  // namespace unbent::kernels::dense_test
