// Products on one thread, as a share of the measured FMA peak. Weights come from memory, as in a model.

#include <benchmark/benchmark.h>

#include <vector>

#include "fma_peak.h"
#include "kernels/cpu/gemm/gemm.h"

namespace unbent::kernels {
namespace {

void product(benchmark::State& state) {
  constexpr int64_t kFloatsPastCache = int64_t{16} << 20;
  const int64_t rows = state.range(0);
  const int64_t depth = state.range(1);
  const int64_t columns = state.range(2);
  ThreadPool& pool = ThreadPool::serial();
  const std::vector<float> values(std::max(rows, columns) * depth, 0.5F);
  std::vector<PackedMatrix> weights(kFloatsPastCache / (depth * columns) + 1);
  for (PackedMatrix& matrix : weights)
    matrix = PackedMatrix({values.data(), columns, 1}, depth, columns, pool);
  const std::shared_ptr<std::byte> out = allocate_weights(rows * columns * sizeof(float), pool);

  size_t turn = 0;
  for ([[maybe_unused]] auto _ : state) {
    gemm({values.data(), depth}, rows, weights[turn++ % weights.size()], {.bias = values.data()},
         {reinterpret_cast<float*>(out.get()), columns}, pool);
  }
  const auto operations = static_cast<double>(2 * rows * depth * columns);
  state.counters["FLOP"] = {operations, benchmark::Counter::kIsIterationInvariantRate};
  state.counters["percent_of_peak"] = {100 * operations / bench::fma_peak(),
                                       benchmark::Counter::kIsIterationInvariantRate};
}

BENCHMARK(product)
    ->ArgNames({"rows", "depth", "columns"})
    ->Args({4096, 96, 384})
    ->Args({1024, 768, 192})
    ->Args({256, 384, 1536})
    ->Args({64, 3072, 768})
    ->Args({49, 768, 3072})
    ->Args({128, 1536, 384})
    ->Args({1500, 384, 1536})
    ->Args({512, 576, 3072})
    ->Args({3136, 256, 64})
    ->Args({196, 1024, 256})
    ->Args({26, 384, 1536})
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace unbent::kernels
