// Element-wise work, reductions, norms and copies. The argument is the number of threads.

#include <benchmark/benchmark.h>

#include "kernels/cpu/map/map.h"
#include "kernels/cpu/move/copy.h"
#include "kernels/cpu/move/gather.h"
#include "kernels/cpu/move/resample.h"
#include "kernels/cpu/norm/norm.h"
#include "kernels/cpu/norm/softmax.h"
#include "kernels/cpu/reduce/reduce.h"

namespace unbent::kernels {
namespace {

Tensor floats(Shape shape) {
  Tensor tensor(DType::F32, std::move(shape));
  for (int64_t i = 0; i < tensor.count(); ++i)
    tensor.data<float>()[i] = static_cast<float>(i * 7919 % 1000) / 500 - 1;
  return tensor;
}

Tensor counting(Shape shape, int64_t divisor) {
  Tensor tensor(DType::I64, std::move(shape));
  for (int64_t i = 0; i < tensor.count(); ++i) tensor.data<int64_t>()[i] = i / divisor;
  return tensor;
}

Shape reduced(Shape shape, AxisSet axes) {
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = contains(axes, axis) ? 1 : shape[axis];
  return shape;
}

/// Items are the elements of `counted`.
void time(benchmark::State& state, const Tensor& counted, FunctionRef<void(ThreadPool&)> kernel) {
  ThreadPool pool(static_cast<int>(state.range(0)));
  while (state.KeepRunning()) kernel(pool);
  state.SetItemsProcessed(static_cast<int64_t>(state.iterations()) * counted.count());
}

/// fn(x * y + y)
void map(benchmark::State& state, Fn fn, const Shape& shape, const Shape& broadcast) {
  constexpr DType kF32 = DType::F32;
  const DType dtypes[] = {kF32, kF32};
  const Formula formula{{Fn::Input, kF32, {0}},
                        {Fn::Input, kF32, {1}},
                        {Fn::Mul, kF32, {0, 1}},
                        {Fn::Add, kF32, {2, 1}},
                        {fn, kF32, {3}}};
  const auto program = MapProgram::compile(formula, dtypes);
  if (!program) return state.SkipWithError("the formula has no program");
  const Tensor x = floats(shape);
  const Tensor y = floats(broadcast);
  const Tensor out = floats(shape);
  const Strided arrays[] = {borrow(x), borrow(y), borrow(out)};
  void* const data[] = {x.data(), y.data(), out.data()};
  MapPlan plan;
  plan.prepare(*program, arrays);
  time(state, x, [&](ThreadPool& pool) { plan.run(data, pool); });
}

void mean(benchmark::State& state, const Shape& shape, AxisSet axes) {
  const Tensor x = floats(shape);
  const Tensor out = floats(reduced(shape, axes));
  ReducePlan plan;
  plan.prepare(Combine::Mean, borrow(x), borrow(out), axes);
  time(state, x, [&](ThreadPool& pool) { plan.run(borrow(x), borrow(out), pool); });
}

void arg_max(benchmark::State& state, const Shape& shape, int axis) {
  const Tensor x = floats(shape);
  const Tensor values = floats(reduced(shape, 1U << axis));
  const Tensor indices(DType::I64, values.shape());
  ArgReducePlan plan;
  plan.prepare({.largest = true}, borrow(x), values.strides(), axis);
  time(state, x, [&](ThreadPool& pool) { plan.run(x.data(), values.data(), indices.data<int64_t>(), pool); });
}

void soft_max(benchmark::State& state, const Shape& shape, int axis) {
  const Tensor x = floats(shape);
  const Tensor out = floats(shape);
  time(state, x, [&](ThreadPool& pool) { softmax(borrow(x), borrow(out), axis, false, pool); });
}

void norm(benchmark::State& state, const Shape& shape, const Shape& weights, AxisSet axes) {
  const Tensor x = floats(shape);
  const Tensor scale = floats(weights);
  const Tensor out = floats(shape);
  time(state, x, [&](ThreadPool& pool) {
    normalise({.epsilon = 1e-5F}, {borrow(x), borrow(scale), borrow(scale), borrow(out)}, axes, pool);
  });
}

void transpose(benchmark::State& state, int64_t rows, int64_t columns) {
  constexpr int kSwapped[] = {1, 0};
  const Tensor x = floats({rows, columns}).transposed(kSwapped);
  const Tensor out = floats(x.shape());
  time(state, x, [&](ThreadPool& pool) { copy(borrow(x), borrow(out), pool); });
}

/// Doubles an axis: by a gather for one tap, else by blending.
void enlarge(benchmark::State& state, Shape shape, int axis, int64_t taps) {
  const Tensor x = floats(shape);
  shape[axis] *= 2;
  const Tensor indices = counting({shape[axis], taps}, 2 * taps);
  const Tensor weights = floats(indices.shape());
  const Tensor out = floats(shape);
  time(state, out, [&](ThreadPool& pool) {
    if (taps == 1) return gather(borrow(x), borrow(indices), axis, out.data(), pool);
    resample(borrow(x), borrow(indices), borrow(weights), axis, out.data<float>(), pool);
  });
}

#define CASE(function, name, ...) \
  BENCHMARK_CAPTURE(function, name, __VA_ARGS__)->Arg(1)->Arg(2)->UseRealTime()

CASE(map, tiny, Fn::Abs, {1, 17}, {1, 17});
CASE(map, small_square, Fn::Abs, {17, 17}, {17, 1});
CASE(map, dense, Fn::Abs, {128, 384}, {128, 384});
CASE(map, large, Fn::Abs, {4096, 384}, {4096, 384});
CASE(map, channels_last, Fn::Abs, {784, 72}, {1, 72});
CASE(map, three_channels, Fn::Abs, {16384, 3}, {1, 3});
CASE(map, channels_first, Fn::Abs, {960, 49}, {960, 1});
CASE(map, gelu, Fn::Gelu, {128, 384}, {1, 1});
CASE(map, silu, Fn::Silu, {128, 384}, {1, 1});
CASE(mean, rows, {960, 49}, 0b10);
CASE(mean, columns, {784, 72}, 0b01);
CASE(mean, everything, {1024, 1024}, 0b11);
CASE(arg_max, small_square, {17, 17}, 0);
CASE(arg_max, long_row, {1, 50000}, 1);
CASE(arg_max, classes, {21, 16384}, 0);
CASE(soft_max, short_rows, {1024, 49}, 1);
CASE(soft_max, long_rows, {64, 1000}, 1);
CASE(soft_max, columns, {16, 8400}, 0);
CASE(norm, one_row, {1, 384}, {1, 384}, 0b10);
CASE(norm, short_rows, {1024, 96}, {1, 96}, 0b10);
CASE(norm, rows, {128, 384}, {1, 384}, 0b10);
CASE(norm, groups_first, {32, 4, 4096}, {32, 4, 1}, 0b110);
CASE(norm, groups_last, {4096, 32, 4}, {1, 32, 4}, 0b101);
CASE(norm, across_channels, {96, 3136}, {96, 1}, 0b01);
CASE(transpose, square, 512, 512);
CASE(transpose, features, 3136, 96);
CASE(transpose, image, 3, 50176);
CASE(enlarge, nearest_first, {4096, 64}, 1, 1);
CASE(enlarge, nearest_last, {64, 64, 64}, 1, 1);
CASE(enlarge, linear_first, {4096, 64}, 1, 2);
CASE(enlarge, linear_last, {64, 64, 64}, 1, 2);
CASE(enlarge, linear_image, {256, 256, 3}, 1, 2);

}  // namespace
}  // namespace unbent::kernels
