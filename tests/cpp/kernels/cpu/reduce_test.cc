#include "kernels/cpu/reduce/reduce.h"

#include "kernels/cpu/norm/norm.h"
#include "kernels/cpu/norm/softmax.h"
#include "kernels/cpu/strided_support.h"

namespace unbent::kernels::strided_test {
namespace {

Shape without(Shape shape, AxisSet axes) {
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = contains(axes, axis) ? 1 : shape[axis];
  return shape;
}

/// The elements of a tensor, sorted into the fibres that run along some axes.
class Fibres {
 public:
  Fibres(const Tensor& x, AxisSet axes) : places_(DType::U8, without(x.shape(), axes)) {
    all.resize(places_.count());
    for_each_index(x.shape(), [&](Extents i) { all[number(i)].push_back(at(x, i)); });
  }

  int64_t number(Extents index) const { return offset_of(places_, index); }
  const std::vector<double>& through(Extents index) const { return all[number(index)]; }

  std::vector<std::vector<double>> all;

 private:
  Tensor places_;
};

double sum_of(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

/// Shapes that are large enough to be shared between threads come first.
Shape shape_for(Arrays& random, int seed, bool may_be_empty) {
  return seed < 8 ? Shape{2, 300, 67} : random.shape(random.between(1, 4), 800, may_be_empty);
}

TEST(Reduce, CombinesOverAnyAxes) {
  for (int seed = 0; seed < 300; ++seed) {
    Arrays random(seed);
    const Tensor x = random.values(random.pick({DType::F32, DType::F32, DType::F64}),
                                   shape_for(random, seed, true), -9, 9);
    random.spoil(x);
    const AxisSet axes = random.between(0, (1 << x.rank()) - 1);
    const Combine combine = random.pick({Combine::Sum, Combine::Mean, Combine::Max, Combine::Min});
    const Tensor out(x.dtype(), without(x.shape(), axes));
    ReducePlan plan;
    plan.prepare(combine, borrow(x), borrow(out), axes);
    plan.run(borrow(x), borrow(out), pool());
    const Fibres fibres(x, axes);
    const auto expected = [&](const Shape& i) {
      const std::vector<double>& fibre = fibres.through(i);
      if (combine == Combine::Sum) return sum_of(fibre);
      if (combine == Combine::Mean) return sum_of(fibre) / static_cast<double>(fibre.size());
      const double sign = combine == Combine::Max ? 1 : -1;
      double best = -sign * INFINITY;
      for (const double value : fibre) best = std::isnan(value) || sign * value > sign * best ? value : best;
      return best;
    };
    ASSERT_TRUE(holds(out, expected, 2e-7));
  }
}

TEST(Reduce, KeepsLongSumsAccurate) {
  constexpr int64_t kLength = int64_t{1} << 21;
  const Tensor tenths = Tensor::of<float>({2 * kLength}, std::vector<float>(2 * kLength, 0.1F));
  for (const int axis : {0, 1}) {
    const Tensor x = tenths.reshaped(axis == 0 ? Shape{kLength, 2} : Shape{2, kLength});
    const Tensor out(DType::F32, without(x.shape(), 1U << axis));
    ReducePlan plan;
    plan.prepare(Combine::Mean, borrow(x), borrow(out), 1U << axis);
    plan.run(borrow(x), borrow(out), pool());
    EXPECT_TRUE(holds(out, [](const Shape&) { return 0.1; }, 3e-6, 0));
  }
}

TEST(Reduce, SumsTallMatricesInPartsAndBands) {
  for (const Shape& shape : {Shape{33, 4099}, Shape{1100, 2049}, Shape{9000, 21}}) {
    std::vector<float> values(shape[0] * shape[1]);
    std::vector<double> sums(shape[1]);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      values[i] = static_cast<float>(i % 1009);
      sums[i % shape[1]] += values[i];
    }
    const Tensor x = Tensor::of(shape, values);
    const Tensor out(DType::F32, {1, shape[1]});
    ReducePlan plan;
    plan.prepare(Combine::Sum, borrow(x), borrow(out), 1);
    plan.run(borrow(x), borrow(out), pool());
    EXPECT_TRUE(holds(out, [&](const Shape& i) { return sums[i[1]]; }, 0, 0));
  }
}

TEST(Reduce, WrapsIntegerProducts) {
  const Tensor x = Tensor::of<int64_t>({3}, {(int64_t{1} << 62) + 1, 4, -3});
  const Tensor out(DType::I64, {1});
  ReducePlan plan;
  plan.prepare(Combine::Product, borrow(x), borrow(out), 1);
  plan.run(borrow(x), borrow(out), pool());
  EXPECT_EQ(*out.data<int64_t>(), -12);
}

/// The places in a fibre, the best first. NaN is the best if `nan_wins`, else the worst.
std::vector<int64_t> ranking(const std::vector<double>& fibre, bool largest, bool nan_wins, bool last) {
  std::vector<int64_t> order(fibre.size());
  std::iota(order.begin(), order.end(), 0);
  if (last) std::reverse(order.begin(), order.end());
  std::stable_sort(order.begin(), order.end(), [&](int64_t i, int64_t j) {
    const double a = fibre[i];
    const double b = fibre[j];
    if (std::isnan(a) != std::isnan(b)) return std::isnan(a) == nan_wins;
    return largest ? a > b : a < b;
  });
  return order;
}

TEST(ArgReduceAndTopK, RankTiesAndNaN) {
  for (int seed = 0; seed < 200; ++seed) {
    Arrays random(seed);
    const Tensor x =
        random.values(random.one_in(4) ? DType::I32 : DType::F32, shape_for(random, seed, false), -9, 9);
    random.spoil(x);
    const int axis = random.between(0, x.rank() - 1);
    const bool top = seed % 3 == 2;
    const ArgReducePlan::Choice choice{random.one_in(2), !top && random.one_in(2)};
    Shape shape = x.shape();
    shape[axis] =
        top ? random.between(0, random.one_in(2) ? shape[axis] : std::min<int64_t>(3, shape[axis])) : 1;
    const Tensor values(x.dtype(), shape);
    const Tensor indices(DType::I64, shape);
    if (top) {
      top_k(choice.largest, borrow(x), borrow(values), indices.data<int64_t>(), axis, pool());
    } else {
      ArgReducePlan plan;
      plan.prepare(choice, borrow(x), values.strides(), axis);
      plan.run(x.data(), values.data(), indices.data<int64_t>(), pool());
    }
    const Fibres fibres(x, 1U << axis);
    std::vector<std::vector<int64_t>> orders;
    orders.reserve(fibres.all.size());
    for (const auto& fibre : fibres.all)
      orders.push_back(ranking(fibre, choice.largest, !top || choice.largest, choice.last));
    const auto place = [&](const Shape& i) { return orders[fibres.number(i)][i[axis]]; };
    ASSERT_TRUE(holds(indices, [&](const Shape& i) { return static_cast<double>(place(i)); }));
    ASSERT_TRUE(holds(values, [&](const Shape& i) { return fibres.through(i)[place(i)]; }));
  }
}

TEST(PrefixScan, RunsEitherWay) {
  for (int seed = 4; seed < 100; ++seed) {
    Arrays random(seed);
    const Tensor x = random.values(random.pick({DType::F32, DType::I64}), shape_for(random, seed, true));
    const int axis = random.between(0, x.rank() - 1);
    const ScanOptions options{Combine::Sum, random.one_in(2), random.one_in(2)};
    const Tensor out(x.dtype(), x.shape());
    prefix_scan(options, borrow(x), borrow(out), axis, pool());
    Fibres sums(x, 1U << axis);
    for (std::vector<double>& fibre : sums.all) {
      options.reverse ? void(std::partial_sum(fibre.rbegin(), fibre.rend(), fibre.rbegin()))
                      : void(std::partial_sum(fibre.begin(), fibre.end(), fibre.begin()));
    }
    ASSERT_TRUE(holds(
        out, [&](const Shape& i) { return sums.through(i)[i[axis]] - (options.exclusive ? at(x, i) : 0); }));
  }
}

TEST(Softmax, RunsAlongAnyAxis) {
  for (int seed = 3; seed < 150; ++seed) {
    Arrays random(seed);
    const Tensor x = random.values(DType::F32, shape_for(random, seed, true), -80, 80, 0.125);
    random.spoil(x);
    const int axis = random.between(0, x.rank() - 1);
    const bool logarithm = random.one_in(2);
    const Tensor out(DType::F32, x.shape());
    softmax(borrow(x), borrow(out), axis, logarithm, pool());
    Fibres logs(x, 1U << axis);
    for (std::vector<double>& fibre : logs.all) {
      const double peak = std::accumulate(fibre.begin(), fibre.end(), -HUGE_VAL,
                                          [](double a, double b) { return std::max(a, b); });
      double sum = 0;
      for (const double value : fibre) sum += std::exp(value - peak);
      for (double& value : fibre) value = value - peak - std::log(sum);
    }
    const auto expected = [&](const Shape& i) {
      const double log = logs.through(i)[i[axis]];
      return logarithm ? log : std::exp(log);
    };
    ASSERT_TRUE(holds(out, expected, 2e-6, logarithm ? 1 : 0));
  }
}

testing::AssertionResult normalises(NormOptions::Kind kind, const Tensor& x, const Tensor& scale,
                                    const Tensor& bias, AxisSet axes) {
  using enum NormOptions::Kind;
  const Tensor out(DType::F32, x.shape());
  normalise({kind, 1e-3F}, {borrow(x), borrow(scale), borrow(bias), borrow(out)}, axes, pool());
  Fibres statistics(x, axes);
  for (std::vector<double>& fibre : statistics.all) {
    const auto count = static_cast<double>(fibre.size());
    const double mean = kind == Layer ? sum_of(fibre) / count : 0;
    double squares = 0;
    for (const double value : fibre) squares += (value - mean) * (value - mean);
    fibre = {mean, kind == L2 ? std::max(std::sqrt(squares), 1e-3) : std::sqrt(squares / count + 1e-3)};
  }
  const auto expected = [&](const Shape& i) {
    return (at(x, i) - statistics.through(i)[0]) / statistics.through(i)[1] * at(scale, i) + at(bias, i);
  };
  return holds(out, expected, 5e-6);
}

TEST(Norm, RunsOverAnyAxes) {
  using enum NormOptions::Kind;
  for (int seed = 3; seed < 300; ++seed) {
    Arrays random(seed);
    const Tensor x = random.floats(shape_for(random, seed, true));
    random.spoil(x);
    const auto some_axes = [&] { return random.between(0, (1 << x.rank()) - 1); };
    const Tensor scale = random.floats(without(x.shape(), some_axes()));
    const Tensor bias = random.floats(without(x.shape(), some_axes()));
    ASSERT_TRUE(normalises(random.pick({Layer, Rms, L2}), x, scale, bias, some_axes()));
  }
}

TEST(Norm, KeepsASmallVarianceAroundALargeMean) {
  struct Case {
    Shape shape;
    Shape weights;
    AxisSet axes;
  };
  const Case kCases[] = {{{9, 100}, {1, 100}, 0b10},
                         {{2, 3, 4, 700}, {1, 3, 4, 1}, 0b1100},
                         {{2, 150, 3, 5}, {1, 1, 3, 5}, 0b1010},
                         {{2, 150, 19}, {1, 1, 19}, 0b010},
                         {{1, 70, 530}, {1, 70, 1}, 0b010}};
  for (const Case& test : kCases) {
    Arrays random(static_cast<int>(test.axes));
    const Tensor x = random.values(DType::F32, test.shape, 1'000'000, 1'000'200, 0.01).clone();
    EXPECT_TRUE(normalises(NormOptions::Kind::Layer, x, random.floats(test.weights).clone(),
                           random.floats(test.weights).clone(), test.axes));
  }
}

}  // namespace
}  // namespace unbent::kernels::strided_test
