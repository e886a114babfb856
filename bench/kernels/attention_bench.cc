#include <benchmark/benchmark.h>

#include <limits>
#include <random>

#include "kernels/cpu/attention/attention.h"
#include "kernels/cpu/recurrent/recurrent.h"

namespace unbent::kernels {
namespace {

Tensor random_floats(int64_t count, float scale = 1) {
  Tensor tensor(DType::F32, {count});
  std::minstd_rand engine(1);
  std::uniform_real_distribution<float> uniform(-scale, scale);
  for (int64_t i = 0; i < count; ++i) tensor.data<float>()[i] = uniform(engine);
  return tensor;
}

void report_flops(benchmark::State& state, int64_t multiplies) {
  state.counters["FLOP/s"] = {2.0 * static_cast<double>(multiplies),
                              benchmark::Counter::kIsIterationInvariantRate};
}

enum class Mask : uint8_t { None, Causal, ExplicitCausal, Windows };

struct Layer {
  int64_t batch, heads, queries, keys, width;
  Mask mask = Mask::None;
};

/// q, k and v are slices of one merged projection. Hidden keys count as no work.
void attention(benchmark::State& state, Layer layer) {
  const auto [batch, heads, queries, keys, width, mask] = layer;
  ThreadPool pool(static_cast<int>(state.range(0)));
  const int64_t row = heads * width;
  const Tensor merged = random_floats(batch * keys * 3 * row);
  const Tensor out(DType::F32, {batch * queries * row});
  const Tensor bias = random_floats(mask == Mask::None ? 0 : std::max(batch, heads) * queries * keys);
  for (int64_t i = 0; mask == Mask::ExplicitCausal && i < queries * keys; ++i) {
    bias.data<float>()[i] = i % keys > i / keys ? std::numeric_limits<float>::lowest() : 0;
  }
  const int64_t shape[] = {batch, heads};
  const int64_t strides[] = {keys * 3 * row, width, 3 * row, 1};
  const int64_t out_strides[] = {queries * row, width, row};
  const int64_t by_window[] = {queries * keys, 0, keys, 1};
  const int64_t by_head[] = {0, queries * keys, keys, 1};
  const ScoreBias biases[] = {{{bias.data<float>(), by_window}}, {{bias.data<float>(), by_head}}};
  const float* data = merged.data<float>();
  Attention call{shape,
                 queries,
                 keys,
                 width,
                 width,
                 {data, strides},
                 {data + row, strides},
                 {data + 2 * row, strides},
                 out.data<float>(),
                 out_strides};
  const int64_t broadcast[4] = {};
  const float scale = 0.125F;
  call.scale = {&scale, broadcast};
  call.biases = std::span(biases, mask == Mask::Windows ? 2 : mask == Mask::ExplicitCausal ? 1 : 0);
  if (mask == Mask::Causal) call.causal_offset = 0;
  if (mask == Mask::Windows) call.least_norm = 1e-12F;
  while (state.KeepRunning()) attend(call, pool);
  const bool halved = mask == Mask::Causal || mask == Mask::ExplicitCausal;
  report_flops(state, batch * queries * keys * row * (halved ? 1 : 2));
}

void recurrence(benchmark::State& state, Cell cell, int64_t steps, int64_t batch, int64_t hidden) {
  ThreadPool pool(static_cast<int>(state.range(0)));
  const int64_t width = gate_count(cell) * hidden;
  const Tensor projected = random_floats(steps * batch * width);
  const Tensor packed = random_floats(packed_recurrent_size(cell, hidden), 0.1F);
  const Tensor states = random_floats(2 * batch * hidden);
  const Tensor out(DType::F32, {steps * batch * hidden});
  const Recurrence call{.cell = cell,
                        .steps = steps,
                        .batch = batch,
                        .hidden = hidden,
                        .projected = {projected.data<float>(), {batch * width, 0, width}},
                        .packed_weights = packed.data<float>(),
                        .candidate_bias = projected.data<float>(),
                        .outputs = {out.data<float>(), {batch * hidden, 0, hidden}},
                        .state = states.data<float>(),
                        .cell_state = states.data<float>() + batch * hidden};
  while (state.KeepRunning()) run_recurrence(call, pool);
  report_flops(state, steps * batch * width * hidden);
}

void by_threads(benchmark::internal::Benchmark* bench) {
  bench->ArgName("threads")->Arg(1)->Arg(2)->UseRealTime()->Unit(benchmark::kMicrosecond);
}

BENCHMARK_CAPTURE(attention, long, {1, 6, 1500, 1500, 64})->Apply(by_threads);
BENCHMARK_CAPTURE(attention, causal, {1, 9, 512, 512, 64, Mask::Causal})->Apply(by_threads);
BENCHMARK_CAPTURE(attention, masked, {1, 9, 512, 512, 64, Mask::ExplicitCausal})->Apply(by_threads);
BENCHMARK_CAPTURE(attention, narrow, {1, 12, 128, 128, 32})->Apply(by_threads);
BENCHMARK_CAPTURE(attention, short, {1, 6, 128, 128, 64})->Apply(by_threads);
BENCHMARK_CAPTURE(attention, windows_of_64, {64, 3, 64, 64, 32, Mask::Windows})->Apply(by_threads);
BENCHMARK_CAPTURE(attention, windows_of_49, {64, 3, 49, 49, 32, Mask::Windows})->Apply(by_threads);
BENCHMARK_CAPTURE(attention, step_of_8_keys, {1, 12, 1, 8, 32})->Apply(by_threads);
BENCHMARK_CAPTURE(attention, step_of_128_keys, {1, 12, 1, 128, 32})->Apply(by_threads);
BENCHMARK_CAPTURE(attention, step_of_256_keys, {1, 4, 1, 256, 64})->Apply(by_threads);
BENCHMARK_CAPTURE(recurrence, gru_96, Cell::Gru, 500, 1, 96)->Apply(by_threads);
BENCHMARK_CAPTURE(recurrence, lstm_256, Cell::Lstm, 100, 1, 256)->Apply(by_threads);
BENCHMARK_CAPTURE(recurrence, lstm_256_batch, Cell::Lstm, 100, 16, 256)->Apply(by_threads);

}  // namespace
}  // namespace unbent::kernels
