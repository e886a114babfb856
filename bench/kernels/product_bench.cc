// Every tile of tiles.inc on one thread, as a share of the measured FMA peak. Weights come from memory, as in
// a model, but for the tiles that are meant for operands in cache.

#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <deque>

#include "../../tests/cpp/kernels/cpu/product_case.h"
#include "fma_peak.h"

namespace unbent::kernels::dense_test {
namespace {

void time_product(benchmark::State& state, const Tile& tile, Sizes sizes) {
  constexpr int64_t kWeightsPastCache = int64_t{16} << 20;
  ThreadPool& pool = ThreadPool::serial();
  Dice dice(1);
  std::deque<ProductCase> cases;
  for (int64_t held = 0; held < kWeightsPastCache; held += sizes.depth * sizes.columns)
    cases.emplace_back(dice, tile, Sizes{cases.empty() ? sizes.rows : 0, sizes.depth, sizes.columns}, pool);
  const std::shared_ptr<std::byte> out = allocate_weights(sizes.rows * sizes.columns * sizeof(float), pool);
  const Epilogue epilogue{.out = OutputRows{reinterpret_cast<float*>(out.get()), sizes.columns}};
  size_t turn = 0;
  while (state.KeepRunning()) multiply(cases[0].left, *cases[turn++ % cases.size()].weights, epilogue, pool);
}

void time_in_cache(benchmark::State& state, const Tile& tile, Sizes sizes) {
  Dice dice(1);
  const std::vector<float> a = dice.floats(sizes.rows * sizes.depth);
  const Float32Weights b({dice.floats(sizes.depth * sizes.columns).data(), 0}, sizes.depth, sizes.columns,
                         ThreadPool::serial());
  std::vector<float> out(sizes.rows * sizes.columns);
  Strip strip{.a = as_bytes(Rows{a.data(), sizes.depth}),
              .panel = b.panel(0),
              .depth = sizes.depth,
              .to = {out.data(), sizes.columns}};
  while (state.KeepRunning()) tile.multiply(Heights(sizes.rows, tile.rows), strip);
}

void measure(benchmark::State& state, const Tile* tile, Sizes sizes) {
  (tile->left == Left::StridedFloats ? time_in_cache : time_product)(state, *tile, sizes);
  const auto operations = static_cast<double>(2 * sizes.rows * sizes.depth * sizes.columns);
  state.counters["FLOP"] = {operations, benchmark::Counter::kIsIterationInvariantRate};
  state.counters["percent_of_peak"] = {100 * operations / bench::fma_peak(),
                                       benchmark::Counter::kIsIterationInvariantRate};
}

std::vector<Sizes> sizes_for(const Tile& tile) {
  if (tile.left == Left::StridedFloats) return {{64, 32, tile.columns}, {64, 128, tile.columns}};
  // The sweep of operators times these.
  if (tile.right == Right::Wide) return {};
  if (is_for_few_rows(tile)) return {{1, 768, 3072}, {2, 768, 3072}};
  // For more rows, these weights are widened for the float32 tile.
  if (tile.left == Left::Floats && tile.right != Right::Floats)
    return {{1, 768, 3072}, {2, 768, 3072}, {4, 768, 3072}, {8, 768, 3072}, {96, 768, 3072}};
  return {{4096, 96, 384},  {1024, 768, 192}, {64, 3072, 768}, {49, 768, 3072},
          {128, 1536, 384}, {512, 576, 3072}, {3136, 256, 64}, {26, 384, 1536}};
}

[[maybe_unused]] const bool kRegistered = [] {
  for (const Tile& tile : usable_tiles()) {
    for (const Sizes sizes : sizes_for(tile)) {
      const std::string name = fmt::format("{}/{}x{}x{}", tile.name, sizes.rows, sizes.depth, sizes.columns);
      benchmark::RegisterBenchmark(name.c_str(), measure, &tile, sizes)->Unit(benchmark::kMicrosecond);
    }
  }
  return true;
}();

}  // namespace
}  // namespace unbent::kernels::dense_test
