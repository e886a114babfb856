// Every method of some convolutions on two threads, in both precisions. The cost model's choice is starred.
// Operations are counted as written.

#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include "../../tests/cpp/kernels/cpu/dice.h"
#include "base/memory.h"
#include "base/run_control.h"
#include "kernels/cpu/conv/convolution.h"

namespace unbent::kernels::dense_test {
namespace {

struct Layer {
  Shape image;
  int64_t inputs;
  int64_t outputs;
  int64_t size = 3;
  int64_t stride = 1;
  int64_t groups = 1;
};

Geometry geometry_of(const Layer& layer) {
  WindowAxis axes[3];
  for (size_t i = 0; i < layer.image.size(); ++i) {
    const int64_t pad = layer.size / 2;
    axes[3 - layer.image.size() + i] = {layer.image[i],
                                        (layer.image[i] + 2 * pad - layer.size) / layer.stride + 1,
                                        layer.size,
                                        layer.stride,
                                        1,
                                        pad,
                                        pad};
  }
  return {1, axes[0], axes[1], axes[2]};
}

/// Copies of the weights take turns, so that they come from memory as in a model.
void measure(benchmark::State& state, const Layer& layer, bool half, ConvMethod method) {
  constexpr int64_t kWeightsPastCache = int64_t{8} << 20;
  static ThreadPool pool(2);
  Dice dice(1);
  const Geometry geometry = geometry_of(layer);
  const std::vector<float> weights =
      dice.floats(layer.outputs * layer.inputs / layer.groups * geometry.taps());
  const Filter filter{weights.data(),
                      layer.groups,
                      layer.inputs / layer.groups,
                      layer.outputs / layer.groups,
                      geometry.taps(),
                      geometry.taps() == 9 && layer.stride == 1};
  std::vector<Convolution> copies;
  for (int64_t held = 0; held < kWeightsPastCache && copies.size() < 16; held += std::ssize(weights))
    copies.emplace_back(filter, nullptr, Shortcuts{half, [] { return PlainColumns(std::in_place); }}, pool);
  if (std::ranges::count(copies[0].methods(geometry), method) == 0) return state.SkipWithError("not offered");

  const std::vector<float> values = dice.floats(count_of(layer.image) * layer.inputs);
  const auto image = allocate(values.size() * sizeof(float));
  std::memcpy(image.get(), values.data(), values.size() * sizeof(float));
  const auto out = allocate(geometry.pixels() * layer.outputs * sizeof(float));
  const auto run = [&](const Convolution& copy) {
    copy.run(method, reinterpret_cast<float*>(image.get()), geometry,
             {.low = 0, .out = OutputRows{reinterpret_cast<float*>(out.get()), layer.outputs}}, pool);
  };
  std::ranges::for_each(copies, run);
  double fastest = HUGE_VAL;
  for (size_t turn = 0; state.KeepRunning(); ++turn) {
    const double start = now_seconds();
    run(copies[turn % copies.size()]);
    fastest = std::min(fastest, now_seconds() - start);
  }
  state.counters["fastest_us"] = 1e6 * fastest;
  state.counters["FLOP"] = {2 * static_cast<double>(geometry.pixels() * std::ssize(weights)),
                            benchmark::Counter::kIsIterationInvariantRate};
  if (method == copies[0].best_method(geometry)) state.SetLabel("*");
}

[[maybe_unused]] const bool kRegistered = [] {
  const Layer layers[] = {{{256, 256}, 32, 32},
                          {{256, 256}, 64, 32},
                          {{80, 80}, 48, 48},
                          {{56, 56}, 64, 64},
                          {{128, 128}, 128, 64},
                          {{28, 28}, 128, 128},
                          {{64, 64}, 128, 128},
                          {{14, 14}, 192, 192},
                          {{14, 14}, 256, 256},
                          {{32, 32}, 256, 256},
                          {{7, 7}, 512, 512},
                          {{56, 56}, 128, 32},
                          {{56, 56}, 16, 16},
                          {{32, 64, 64}, 16, 16},
                          {{32, 32, 32}, 32, 32},
                          {{16, 16, 16}, 64, 64},
                          {{1000}, 256, 256},
                          {{224, 224}, 3, 64, 7, 2},
                          {{224, 224}, 3, 32, 3, 2},
                          {{32, 64, 64}, 1, 16},
                          {{160, 160}, 32, 64, 3, 2},
                          {{320, 320}, 32, 32, 3, 2},
                          {{640, 640}, 3, 32, 6, 2},
                          {{64000}, 1, 512, 10, 5},
                          {{64, 96}, 8, 8},
                          {{56, 56}, 128, 128, 3, 2},
                          {{56, 56}, 96, 96, 7, 1, 96},
                          {{14, 14}, 672, 672, 5, 1, 672},
                          {{112, 112}, 96, 96, 3, 2, 96},
                          {{28, 28}, 120, 120, 3, 1, 5},
                          {{14, 14}, 336, 336, 3, 1, 14},
                          {{56, 56}, 128, 128, 3, 1, 32},
                          {{14, 14}, 512, 512, 3, 1, 32},
                          {{7, 7}, 1024, 1024, 3, 1, 32},
                          {{200}, 768, 768, 127, 1, 16}};
  constexpr std::string_view kMethods[] = {"direct", "winograd2", "winograd4", "fresh"};
  for (const Layer& layer : layers) {
    for (const bool half : {false, true}) {
      for (size_t method = 0; method < (layer.size == 3 && layer.stride == 1 && layer.groups == 1 ? 4 : 1);
           ++method) {
        const std::string name =
            fmt::format("{} {}to{} k{}s{}g{}/{}/{}", to_string(layer.image), layer.inputs, layer.outputs,
                        layer.size, layer.stride, layer.groups, half ? "fp16" : "fp32", kMethods[method]);
        benchmark::RegisterBenchmark(name.c_str(), measure, layer, half, static_cast<ConvMethod>(method))
            ->Unit(benchmark::kMicrosecond)
            ->UseRealTime();
      }
    }
  }
  return true;
}();

}  // namespace
}  // namespace unbent::kernels::dense_test
