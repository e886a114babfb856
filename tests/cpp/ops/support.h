#pragma once

#include <gtest/gtest.h>

#include <cmath>

#include "base/elements.h"
#include "base/shape.h"
#include "ops/build.h"
#include "ops/interpreter.h"

namespace unbent::ops {

using Reals = std::vector<double>;
using Integers = std::vector<int64_t>;

inline Tensor reals(Shape shape, const Reals& elements, DType dtype = DType::F32) {
  return from_reals(dtype, std::move(shape), elements);
}

inline Tensor integers(Shape shape, const Integers& elements, DType dtype = DType::I64) {
  return from_integers(dtype, std::move(shape), elements);
}

/// 0, 1, 2 and so on.
inline Tensor counting(const Shape& shape, DType dtype = DType::F32) {
  Integers elements(count_of(shape));
  for (size_t i = 0; i < elements.size(); ++i) elements[i] = static_cast<int64_t>(i);
  return integers(shape, elements, dtype);
}

inline void expect_near(const Reals& found, const Reals& expected, double tolerance = 0) {
  ASSERT_EQ(found.size(), expected.size());
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i] == expected[i] || (std::isnan(found[i]) && std::isnan(expected[i]))) continue;
    EXPECT_NEAR(found[i], expected[i], tolerance) << "element " << i;
  }
}

/// A graph whose inputs are parameters, so that nothing folds.
class OpsTest : public testing::Test {
 protected:
  /// With a symbol for each size, if `symbolic`.
  Value* input(const Tensor& tensor, bool symbolic = false) {
    Dims shape;
    for (const int64_t size : tensor.shape()) shape.push_back(symbolic ? graph.new_symbol("n") : Dim(size));
    feed.emplace_back(tensor);
    return graph.add_param(graph.root(), {.dtype = tensor.dtype(), .shape = shape});
  }

  template <class T>
  Values add_all(T op, const Values& inputs) {
    return b.add_all(std::make_shared<T>(std::move(op)), inputs);
  }

  Tensor run(Value* result) {
    graph.set_results(graph.root(), {result});
    verify(graph);
    RunControl control(options, memory_limit);
    return std::get<Tensor>(interpret(graph, feed, control)[0]);
  }

  Reals reals_of(Value* result) { return to_reals(run(result)); }
  Integers integers_of(Value* result) { return to_integers(run(result)); }

  Graph graph;
  Builder b{graph, graph.root()};
  std::vector<Datum> feed;
  RunOptions options;
  size_t memory_limit = 0;
};

inline std::string error_of(FunctionRef<void()> action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace unbent::ops
