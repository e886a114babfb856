#include "kernels/cpu/map/map.h"

#include <bit>
#include <numbers>

#include "kernels/cpu/activation.h"
#include "kernels/cpu/strided_support.h"

namespace unbent::kernels::strided_test {
namespace {

using enum DType;

void run(const Formula& formula, const std::vector<Tensor>& inputs, const Tensor& out) {
  std::vector<DType> dtypes;
  std::vector<Strided> arrays;
  std::vector<void*> data;
  for (const Tensor& input : inputs) {
    dtypes.push_back(input.dtype());
    arrays.push_back(borrow(input));
    data.push_back(input.data());
  }
  arrays.push_back(borrow(out));
  data.push_back(out.data());
  const MapProgram program = MapProgram::compile(formula, dtypes).value();
  MapPlan plan;
  plan.prepare(program, arrays);
  plan.run(data.data(), pool());
}

Tensor apply(Fn fn, DType dtype, const std::vector<Tensor>& inputs) {
  Formula formula;
  for (const Tensor& input : inputs)
    formula.push_back({Fn::Input, input.dtype(), {static_cast<int>(formula.size())}});
  formula.push_back({fn, dtype, {0, 1, 2}});
  Tensor out(dtype, inputs[0].shape());
  run(formula, inputs, out);
  return out;
}

/// Floats of every exponent, many near 1, and the special ones.
Tensor sweep() {
  std::vector<float> values{0,    -0.0F,       INFINITY, -INFINITY, 0.5, 1.5, 2.5,
                            -0.5, 0.49999997F, 88.7F,    65520,     255, -128};
  for (uint64_t bits = 1; bits <= UINT32_MAX; bits += 2'000'003)
    values.push_back(std::bit_cast<float>(uint32_t(bits)));
  for (int i = -1000; i < 1000; ++i) values.push_back(static_cast<float>(i) * 0.0113F);
  return Tensor::of({std::ssize(values)}, values);
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

TEST(Map, HasAccurateFunctions) {
  struct Case {
    Fn fn;
    double (*exact)(double);
    double tolerance;
    double floor;
  };
  const Case kCases[] = {
      {Fn::Exp, std::exp, 3e-7, 1e-38},
      {Fn::Log, std::log, 3e-7, 0},
      {Fn::Erf, std::erf, 3e-7, 1e-38},
      {Fn::Tanh, std::tanh, 3e-7, 0},
      {Fn::Sin, std::sin, 3e-7, 0.5},
      {Fn::Cos, std::cos, 3e-7, 0.5},
      {Fn::Sqrt, std::sqrt, 0, 0},
      {Fn::Round, std::nearbyint, 0, 0},
      {Fn::Floor, std::floor, 0, 0},
      {Fn::Sigmoid, sigmoid, 4e-7, 1e-28},
      {Fn::Silu, [](double x) { return x * sigmoid(x); }, 5e-7, 1e-26},
      {Fn::Softplus, [](double x) { return x > 50 ? x : std::log1p(std::exp(x)); }, 5e-7, 1e-28},
      {Fn::Gelu, [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }, 6e-7, 1},
      {Fn::GeluTanh,
       [](double x) { return x / 2 * (1 + std::tanh(0.7978845608 * (x + 0.044715 * x * x * x))); }, 6e-7, 1},
  };
  const Tensor x = sweep();
  for (const Case& test : kCases) {
    const auto expected = [&](const Shape& i) { return test.exact(at(x, i)); };
    EXPECT_TRUE(holds(apply(test.fn, F32, {x}), expected, test.tolerance, test.floor)) << name_of(test.fn);
  }
}

TEST(Map, HasAnAccurateGateForMish) {
  const Tensor x = sweep();
  const Tensor gate(F32, x.shape());
  run({{Fn::Input, F32, {0}}, {Fn::Softplus, F32, {0}}, {Fn::Tanh, F32, {1}}}, {x}, gate);
  EXPECT_TRUE(
      holds(gate, [&](const Shape& i) { return std::tanh(std::log1p(std::exp(at(x, i)))); }, 6e-7, 1e-30));
}

TEST(Activation, KeepsNaN) {
  for (int kind = 0; kind <= static_cast<int>(Activation::Kind::Tanh); ++kind) {
    std::vector<float> values(19, NAN);
    apply_activation({static_cast<Activation::Kind>(kind), 0.25F, 0.5F}, values.data(), values.data(), 19);
    EXPECT_TRUE(std::all_of(values.begin(), values.end(), [](float x) { return std::isnan(x); })) << kind;
  }
}

TEST(Map, CastsAsSingleElementsDo) {
  constexpr DType kTypes[] = {F32, F64, F16, BF16, F8E5M2, Bool, U8, I8, I16, I32, U32, I64, I4};
  const Tensor all = sweep();
  const Tensor some = Tensor::view(F32, {all.count() / 11}, all.data(), {11});
  for (const DType from : kTypes) {
    const std::vector<double> values = to_reals(from == F32 ? all : some);
    const Tensor x = from_reals(from, {std::ssize(values)}, values);
    for (const DType to : kTypes) {
      const Tensor expected = is_float(from) ? from_reals(to, x.shape(), to_reals(x))
                                             : from_integers(to, x.shape(), to_integers(x));
      EXPECT_TRUE(holds(apply(Fn::Cast, to, {x}), [&](const Shape& i) { return at(expected, i); }))
          << name_of(from) << " to " << name_of(to);
    }
  }
}

TEST(Map, WrapsIntegersAndNeverTraps) {
  using Integers = std::vector<int64_t>;
  const auto result = [](Fn fn, DType dtype, const Integers& a, const Integers& b) {
    return to_integers(apply(fn, dtype, {from_integers(dtype, {3}, a), from_integers(dtype, {3}, b)}));
  };
  EXPECT_EQ(result(Fn::Div, I64, {INT64_MIN, 7, -7}, {-1, 0, 2}), (Integers{INT64_MIN, 0, -3}));
  EXPECT_EQ(result(Fn::Mod, I32, {INT32_MIN, -7, 7}, {-1, 2, -2}), (Integers{0, 1, -1}));
  EXPECT_EQ(result(Fn::Add, I8, {127, -128, 1}, {1, -1, 1}), (Integers{-128, 127, 2}));
  EXPECT_EQ(result(Fn::Mul, U16, {65535, 256, 3}, {65535, 256, 4}), (Integers{1, 0, 12}));
  EXPECT_EQ(result(Fn::ShiftLeft, U8, {1, 1, 129}, {8, 200, 1}), (Integers{0, 0, 2}));
  EXPECT_EQ(result(Fn::Max, U32, {UINT32_MAX, 0, 1}, {1, 0, 2}), (Integers{UINT32_MAX, 0, 2}));
  EXPECT_EQ(result(Fn::Pow, I64, {3, -1, 2}, {39, -3, -1}), (Integers{4052555153018976267, -1, 0}));
}

TEST(Map, BroadcastsOverAnyLayouts) {
  // flag ? max(a * b, -a) : (a < b) + (c + 2), where c is an integer.
  const Formula formula{{Fn::Input, F32, {0}},   {Fn::Input, F32, {1}},        {Fn::Input, I64, {2}},
                        {Fn::Input, Bool, {3}},  {Fn::Mul, F32, {0, 1}},       {Fn::Neg, F32, {0}},
                        {Fn::Max, F32, {4, 5}},  {Fn::Literal, I64, {}, 0, 2}, {Fn::Add, I64, {2, 7}},
                        {Fn::Cast, F32, {8}},    {Fn::Less, Bool, {0, 1}},     {Fn::Cast, F32, {10}},
                        {Fn::Add, F32, {11, 9}}, {Fn::Select, F32, {3, 6, 12}}};
  for (int seed = 0; seed < 200; ++seed) {
    Arrays random(seed);
    const Shape shape =
        seed < 8 ? Shape{3, 37, seed % 2 == 0 ? 5 : 150} : random.shape(random.between(0, 4), 3000);
    const auto operand = [&](DType dtype, int high) {
      Shape own = shape;
      for (int64_t& size : own) size = random.one_in(3) ? 1 : size;
      return random.values(dtype, own, 0, high);
    };
    const std::vector<Tensor> inputs{operand(F32, 9), operand(F32, 9), operand(I64, 99), operand(Bool, 1)};
    random.spoil(inputs[1]);
    const Tensor out = random.strided(F32, shape);
    run(formula, inputs, out);
    ASSERT_TRUE(holds(out, [&](const Shape& i) {
      const double a = at(inputs[0], i);
      const double b = at(inputs[1], i);
      return at(inputs[3], i) != 0 ? std::max(a * b, -a) : (a < b ? 1 : 0) + at(inputs[2], i) + 2;
    }));
  }
}

TEST(Map, RunsInPlaceAndWithNoWork) {
  const Tensor x = Tensor::of<float>({37}, std::vector<float>(37, 3));
  run({{Fn::Input, F32, {0}}, {Fn::Literal, F32, {}, 3}, {Fn::Pow, F32, {0, 1}}}, {x}, x);
  EXPECT_EQ(to_reals(x), std::vector<double>(37, 27));
  run({{Fn::Literal, F32, {}, 5}}, {}, x);
  EXPECT_EQ(to_reals(x), std::vector<double>(37, 5));
}

}  // namespace
}  // namespace unbent::kernels::strided_test
