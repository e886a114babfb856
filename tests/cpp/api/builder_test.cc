#include <gtest/gtest.h>
#include <unbent/functional.h>

namespace unbent::build {
namespace {

std::vector<int32_t> run(const Network& net, const std::vector<int32_t>& x) {
  const Feed feed{{"x", Tensor::of({std::ssize(x)}, x)}};
  const Tensor y = std::get<Tensor>(Session::from_bytes(net.to_onnx()).run(feed)[0]);
  return {y.data<int32_t>(), y.data<int32_t>() + y.count()};
}

TEST(Builder, LoopsAndBranchesSeeOuterValues) {
  const Network net;
  const Value x = net.input("x", DType::I32, {"n"});
  const auto append = [&](const Value& i, const Values& states) -> Operands {
    const Values part = cond(i == 1, [&] { return Operands{-x}; }, [&] { return Operands{x * 10}; });
    return {cat({states[0], part[0]})};
  };
  net.output("y", loop(size(x, 0), {x}, append)[0]);
  EXPECT_EQ(run(net, {1, 2}), (std::vector{1, 2, 10, 20, -1, -2}));
  EXPECT_EQ(run(net, {}), std::vector<int32_t>());
}

TEST(Builder, MaskedScatterNeedsEnoughElements) {
  const Network net;
  const Value x = net.input("x", DType::I32, {{}});
  net.output("y", masked_scatter(x, x < 0, Tensor::of<int32_t>({2}, {7, 8})));
  EXPECT_EQ(run(net, {-1, 2, -3}), (std::vector{7, 2, 8}));
  EXPECT_THROW(run(net, {-1, -2, -3}), Error);
}

TEST(Builder, AValueKeepsItsNetworkAlive) {
  const Value x = Network().input("x", DType::I32, {2});
  EXPECT_THROW(x * 0.5, Error);
  x.network().output("y", x.network().op("Trilu", {unsqueeze(x, 0), 1}, {{"upper", 1}}) + 1);
  EXPECT_EQ(run(x.network(), {5, 6}), (std::vector{1, 7}));
}

}  // namespace
}  // namespace unbent::build
