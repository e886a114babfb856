#include "kernels/cpu/experts/grouped.h"

#include <algorithm>
#include <numeric>

#include "base/memory.h"
#include "kernels/cpu/product/product.h"

namespace unbent::kernels {
namespace {

void multiply_rows(Rows x, std::span<const int64_t> rows, const PackedWeights& weights, OutputRows out,
                   ThreadPool& pool) {
  // Enough for a product to run at its full speed.
  constexpr int64_t kMostRows = 512;
  const int64_t room = std::min(std::ssize(rows), kMostRows);
  const Scratch memory(room * (weights.depth() + weights.columns()) * sizeof(float));
  const OutputRows inputs{memory.as<float>(), weights.depth()};
  const OutputRows sums{inputs.row(room), weights.columns()};
  while (!rows.empty()) {
    const int64_t count = std::min(std::ssize(rows), room);
    for (int64_t i = 0; i < count; ++i) std::copy_n(x.row(rows[i]), weights.depth(), inputs.row(i));
    multiply(LeftOperand::of(Rows{inputs.data, inputs.stride}, count), weights, {.out = sums}, pool);
    for (int64_t i = 0; i < count; ++i) std::copy_n(sums.row(i), weights.columns(), out.row(rows[i]));
    rows = rows.subspan(count);
  }
}

}  // namespace

void multiply_grouped(Rows x, std::span<const int64_t> choices, const WeightGroups& groups, OutputRows out,
                      ThreadPool& pool) {
  const int64_t rows = std::ssize(choices);
  const Scratch memory((2 * rows + 1) * sizeof(int64_t));
  // The rows by their choice, and where each run of one choice starts among them.
  int64_t* order = memory.as<int64_t>();
  int64_t* starts = order + rows;
  std::iota(order, order + rows, 0);
  std::ranges::sort(order, order + rows, {}, [&](int64_t row) { return std::pair(choices[row], row); });
  int64_t runs = 0;
  for (int64_t i = 0; i < rows; ++i) {
    if (i == 0 || choices[order[i]] != choices[order[i - 1]]) starts[runs++] = i;
  }
  starts[runs] = rows;

  const auto compute = [&](int64_t run, ThreadPool& threads) {
    const std::span<const int64_t> own(order + starts[run], order + starts[run + 1]);
    const int64_t group = choices[own[0]];
    if (group >= 0 && group < std::ssize(groups)) return multiply_rows(x, own, *groups[group], out, threads);
    for (const int64_t row : own) std::fill_n(out.row(row), groups[0]->columns(), 0.0F);
  };
  // A run that is small beside a thread's share is one task. The threads share each of the others.
  const auto is_small = [&](int64_t run) {
    return (starts[run + 1] - starts[run]) * 2 * pool.size() <= rows;
  };
  pool.for_each(runs, [&](int64_t run) {
    if (is_small(run)) compute(run, ThreadPool::serial());
  });
  for (int64_t run = 0; run < runs; ++run) {
    if (!is_small(run)) compute(run, pool);
  }
}

}  // namespace unbent::kernels
