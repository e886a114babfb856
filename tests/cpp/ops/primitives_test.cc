#include "base/narrow_float.h"
#include "ops/movement.h"
#include "ops/norms.h"
#include "ops/support.h"
#include "ops/window.h"

namespace unbent::ops {
namespace {

using enum DType;
using Primitives = OpsTest;

constexpr double kInf = HUGE_VAL;
const double kNan = std::nan("");

TEST(NarrowFloats, EveryCodeSurvivesARoundTrip) {
  for (const DType dtype : {F16, BF16, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F4E2M1, F8E8M0}) {
    for (int code = 0; code < 1 << bits_of(dtype); ++code) {
      const double value = decode_float(dtype, code);
      if (std::isnan(value)) continue;
      ASSERT_EQ(encode_float(dtype, value, false), code) << name_of(dtype);
    }
  }
}

TEST(NarrowFloats, RoundToEvenAndOverflowByTheirOwnRules) {
  expect_near({round_to(F16, 2049), round_to(F16, 2051), round_to(F16, 65519), round_to(F16, 65520),
               round_to(F16, 0x1p-25), round_to(F16, 0x1.1p-25), round_to(BF16, 257)},
              {2048, 2052, 65504, kInf, 0, 0x1p-24, 256});
  expect_near({round_to(F8E4M3FN, kInf), round_to(F8E4M3FN, 465, false), round_to(F8E5M2, -1e6, false),
               round_to(F8E4M3FNUZ, -1e6), round_to(F4E2M1, 5), round_to(F8E8M0, 3)},
              {448, kNan, -kInf, -240, 4, 4});
}

TEST_F(Primitives, CastsSaturateFloatsAndWrapIntegers) {
  Value* floats = input(reals({5}, {-1e30, -1.9, kNan, 2.9, kInf}));
  EXPECT_EQ(integers_of(cast(b, floats, I8)), (Integers{-128, -1, 0, 2, 127}));
  EXPECT_EQ(integers_of(cast(b, floats, I64)), (Integers{INT64_MIN, -1, 0, 2, INT64_MAX}));
  EXPECT_EQ(integers_of(cast(b, floats, Bool)), Integers(5, 1));
  Value* wide = input(integers({3}, {-1, 9, 256}));
  EXPECT_EQ(integers_of(cast(b, wide, I4)), (Integers{-1, -7, 0}));
  EXPECT_EQ(reals_of(cast(b, cast(b, wide, U64), F32)), (Reals{0x1p64, 9, 256}));
}

TEST_F(Primitives, IntegerArithmeticIsTotal) {
  Value* x = input(integers({5}, {7, -7, 7, INT64_MIN, -1}));
  Value* y = input(integers({5}, {-2, 2, 0, -1, -3}));
  EXPECT_EQ(integers_of(apply(b, Fn::Div, {x, y})), (Integers{-3, -3, 0, INT64_MIN, 0}));
  EXPECT_EQ(integers_of(apply(b, Fn::Mod, {x, y})), (Integers{-1, 1, 0, 0, -1}));
  EXPECT_EQ(integers_of(apply(b, Fn::Rem, {x, y})), (Integers{1, -1, 0, 0, -1}));
  EXPECT_EQ(integers_of(apply(b, Fn::Pow, {x, y})), (Integers{0, 49, 1, 0, -1}));
  EXPECT_EQ(integers_of(apply(b, Fn::Less, {cast(b, x, U64), cast(b, y, U64)})), (Integers{1, 0, 0, 1, 0}));
}

TEST_F(Primitives, EachStepOfAFormulaRoundsToItsDtype) {
  const Formula there_and_back{{.dtype = F16},
                               {.fn = Fn::Literal, .dtype = F16, .real = 2048},
                               {.fn = Fn::Add, .dtype = F16, .args = {0, 1}},
                               {.fn = Fn::Sub, .dtype = F16, .args = {2, 1}}};
  EXPECT_EQ(reals_of(map(b, there_and_back, {input(reals({2}, {1, 3}, F16))})), (Reals{0, 4}));
}

TEST_F(Primitives, MapBroadcastsStridedOperandsAcrossBlocks) {
  Value* x = transpose(b, input(counting({7, 100}), true), {1, 0});
  const Reals found = reals_of(apply(b, Fn::Sub, {x, input(counting({100, 1}), true)}));
  for (int i = 0; i < 700; ++i) ASSERT_EQ(found[i], i % 7 * 100);
}

TEST_F(Primitives, StringsCompareAndMove) {
  Value* x = input(Tensor::of_strings({3}, {"a", "", "c"}));
  Value* y = input(Tensor::of_strings({1}, {"c"}));
  Value* blanked = apply(b, Fn::Select, {apply(b, Fn::Equal, {x, y}), slice(b, x, 0, 1, 1), x});
  const Tensor result = run(concat(b, {blanked, y}, 0));
  std::string text;
  for (int i = 0; i < 4; ++i) text += *result.data<const std::string*>()[i] + ",";
  EXPECT_EQ(text, "a,,,c,");
}

TEST_F(Primitives, ViewsAndPads) {
  Value* x = input(counting({2, 3}));
  EXPECT_EQ(reals_of(reshape(b, slice(b, x, 1, 2, 2, -2), {4})), (Reals{2, 0, 5, 3}));
  EXPECT_EQ(reals_of(expand(b, slice(b, x, 1, 1, 1), {2, 2, 2})), (Reals{1, 1, 4, 4, 1, 1, 4, 4}));
  EXPECT_EQ(reals_of(pad(b, x, {1, 0}, {0, 1}, scalar(b, F32, 9))),
            (Reals{9, 9, 9, 9, 0, 1, 2, 9, 3, 4, 5, 9}));
}

TEST_F(Primitives, Gathers) {
  Value* x = input(counting({2, 3}));
  Value* indices = input(integers({2, 2}, {1, -1, 0, 1}));
  EXPECT_EQ(reals_of(gather(b, x, indices, 1)), (Reals{1, 2, 0, 1, 4, 5, 3, 4}));
  EXPECT_EQ(reals_of(b.add(GatherElements(1), {x, indices})), (Reals{1, 2, 3, 4}));
  EXPECT_EQ(reals_of(b.add(GatherND(), {x, indices})), (Reals{5, 1}));
  EXPECT_EQ(reals_of(b.add(GatherND(1), {x, reshape(b, indices, {2, 2, 1})})), (Reals{1, 2, 3, 4}));
  EXPECT_EQ(reals_of(b.add(GatherRows(), {x, input(integers({1, 2}, {-1, 1})), scalar(b, F32, 9)})),
            (Reals{9, 9, 9, 3, 4, 5}));
  EXPECT_EQ(integers_of(b.add(NonZero(), {cast(b, indices, Bool)})), (Integers{0, 0, 1, 0, 1, 1}));
}

TEST_F(Primitives, ScattersApplyUpdatesInOrder) {
  Value* x = input(counting({2, 2}));
  Value* twice = input(integers({2, 1}, {1, -1}));
  Value* rows = input(reals({2, 2}, {10, 20, 30, 40}));
  EXPECT_EQ(reals_of(b.add(ScatterND(Reduction::None), {x, twice, rows})), (Reals{0, 1, 30, 40}));
  EXPECT_EQ(reals_of(b.add(ScatterND(Reduction::Sum), {x, twice, rows})), (Reals{0, 1, 42, 63}));
  EXPECT_EQ(reals_of(b.add(ScatterElements(0, Reduction::Product), {x, twice, slice(b, rows, 1, 0, 1)})),
            (Reals{0, 1, 600, 3}));
}

TEST_F(Primitives, ReductionsKeepNanAndHaveNeutralValues) {
  Value* x = input(reals({2, 3}, {1, kNan, 3, 4, 2, 2}));
  expect_near(reals_of(reduce(b, Reduction::Min, x, {0})), {1, kNan, 2});
  expect_near(reals_of(reduce(b, Reduction::Product, x, {-1})), {kNan, 16});
  EXPECT_EQ(integers_of(add_all(ArgReduce(Reduction::Min, 1), {x})[1]), (Integers{1, 1}));
  EXPECT_EQ(integers_of(add_all(ArgReduce(Reduction::Min, 1, true), {x})[1]), (Integers{1, 2}));
  EXPECT_EQ(integers_of(add_all(TopK(1, 2, true), {x})[1]), (Integers{1, 2, 0, 1}));
  expect_near(reals_of(add_all(TopK(0, 2, false), {x})[0]), {1, 2, 2, 4, kNan, 3});
  expect_near(reals_of(b.add(PrefixScan(Reduction::Sum, 1, true, true), {x})), {kNan, 3, 0, 4, 2, 0});

  Value* empty = input(Tensor(I8, {0}), true);
  EXPECT_EQ(integers_of(reduce(b, Reduction::Max, empty, {0})), Integers{-128});
  EXPECT_EQ(reals_of(reduce(b, Reduction::Max, cast(b, empty, F32), {0})), Reals{-kInf});
}

TEST_F(Primitives, MatMulBroadcastsAndIsExactOnIntegers) {
  EXPECT_EQ(reals_of(matmul(b, input(counting({2, 1, 5})), input(counting({5, 2})))),
            (Reals{60, 70, 160, 195}));
  constexpr int64_t kLarge = (int64_t{1} << 31) + 1;
  Value* vector = input(integers({2}, {kLarge, -1}));
  const Tensor dot = run(matmul(b, vector, vector));
  EXPECT_EQ(dot.rank(), 0);
  EXPECT_EQ(integer_at(dot, 0), kLarge * kLarge + 1);
}

TEST_F(Primitives, ConvTransposeIsTheAdjointOfConv) {
  const Window window{{2, 3}, {2, 1}, {1, 2}, {1, 2}, {0, 1}};
  Value* x = input(counting({2, 5, 4, 4}, I64));
  Value* weights = input(counting({6, 2, 2, 3}, I64));
  Value* forward = b.add(Conv(window, 2), {x, weights});
  ASSERT_EQ(forward->shape(), (Dims{2, 3, 3, 6}));
  // The first output sees channels 0 and 1 of pixels (0, 0) and (0, 2) through taps 4 and 5.
  EXPECT_EQ(integers_of(forward)[0], 0 * 4 + 1 * 10 + 8 * 5 + 9 * 11);

  Value* y = input(counting({2, 3, 3, 6}, I64));
  Value* back = b.add(ConvTranspose(window, 2), {y, weights});
  const auto dot = [&](Value* p, Value* q) {
    return integers_of(reduce(b, Reduction::Sum, apply(b, Fn::Mul, {p, q}), {0, 1, 2, 3}));
  };
  EXPECT_EQ(dot(forward, y), dot(x, back));
}

TEST_F(Primitives, PoolsCountTheRightCells) {
  const Window window{{3}, {2}, {1}, {1}, {0}};
  Value* x = input(reals({1, 5, 1}, {3, 3, 9, 6, 2}));
  EXPECT_EQ(reals_of(b.add(Pool(PoolKind::Average, window, {3}), {x})), (Reals{3, 6, 4}));
  EXPECT_EQ(reals_of(b.add(Pool(PoolKind::AverageWithPads, window, {3}), {x})), (Reals{2, 6, 4}));
  EXPECT_EQ(integers_of(add_all(Pool(PoolKind::MaxWithIndex, window, {3}), {x})[1]), (Integers{0, 2, 3}));
  EXPECT_EQ(
      reals_of(b.add(Resample(1), {x, input(integers({1, 2}, {2, 4})), input(reals({1, 2}, {1, 0.5}))})),
      Reals{10});
}

TEST_F(Primitives, NormsComputeInFloat32) {
  Value* x = input(reals({1, 2}, {3000, 4000}, F16));
  Value* scale = input(reals({1, 2}, {1, 2}, F16));
  Value* bias = input(reals({1, 1}, {1}, F16));
  expect_near(reals_of(b.add(Norm(NormKind::Layer, {1}, 0), {x, scale, bias})), {0, 3});
  expect_near(reals_of(b.add(Norm(NormKind::L2, {1}, 0), {x, scale, bias})), {1.6, 2.6}, 1e-3);
  expect_near(reals_of(b.add(Norm(NormKind::Rms, {1}, 0), {x, scale, bias})), {1.8485, 3.2627}, 1e-3);
  expect_near(reals_of(b.add(Softmax(1, true), {x})), {-1000, 0});
  expect_near(reals_of(b.add(Softmax(0), {input(reals({3}, {0, -kInf, std::log(3)}))})), {0.25, 0, 0.75},
              1e-7);
}

}  // namespace
}  // namespace unbent::ops
