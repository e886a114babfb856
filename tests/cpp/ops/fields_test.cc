#include "ir/core_ops.h"
#include "ops/attention.h"
#include "ops/linear.h"
#include "ops/map.h"
#include "ops/movement.h"
#include "ops/support.h"
#include "ops/text.h"
#include "ops/views.h"

namespace unbent::ops {
namespace {

const Dim kLength = Dim::symbol(0, "n", {.low = 0});

Window image_window() { return {{3, 5}, {1, 2}, {1, 3}, {1, 0}, {0, 4}}; }

TEST(Fields, GiveTheText) {
  EXPECT_EQ(Slice(1, 0, kLength).attributes(), "axis=1 start=0 count=n");
  EXPECT_EQ(Slice(1, 0, kLength, -2).attributes(), "axis=1 start=0 count=n step=-2");
  EXPECT_EQ(Transpose({1, 0}).attributes(), "[1, 0]");
  EXPECT_EQ(PrefixScan(Reduction::Sum, 2, false, true).attributes(), "sum axis=2 reverse");
  EXPECT_EQ(NonZero().attributes(), "");

  Linear linear(WeightOnly{Dequantise(0, 32, 4), true});
  linear.epilogue = {.activation = Activation::Gelu, .has_residual = true, .clamp = {0, 6}};
  EXPECT_EQ(linear.attributes(),
            "weight_only axis=0 block=32 packed_bits=4 rounds_input gelu residual limit(0 6) as written");

  Attention attention;
  attention.replaces = {false, true};
  attention.causal_offset = kLength;
  EXPECT_EQ(attention.attributes(), "inner_axes=0 replaces=[false, true] causal_offset=n as written");
}

TEST(Fields, TellOpsApart) {
  const auto literal = [](double value) { return Map({{.fn = Fn::Literal, .real = value}}).digest(); };
  EXPECT_EQ(literal(NAN), literal(NAN));
  EXPECT_NE(literal(0.0), literal(-0.0));
  EXPECT_EQ(Slice(1, 0, kLength + 1).digest(), Slice(1, 0, 1 + kLength).digest());
  EXPECT_NE(Slice(1, 0, kLength).digest(), Slice(1, kLength, 0).digest());
  EXPECT_NE(Concat(0).digest(), Gather(0).digest());
  EXPECT_NE(Pad({1}, {}).digest(), Pad({}, {1}).digest());
  EXPECT_NE(SplitText(" ", 0).digest(), SplitText("", 0).digest());
  EXPECT_NE(Linear().digest(), Linear(IntegerWeights()).digest());
}

TEST(Fields, AnAsideHasSizesButMakesNoDifference) {
  const Dim holds = less(kLength, 5);
  const Require first({holds, "found {}", {kLength}});
  EXPECT_EQ(first.digest(), Require({holds, "too long", {}}).digest());
  EXPECT_EQ(first.sizes(), (Dims{holds, kLength}));
  EXPECT_EQ(first.attributes(), to_string(holds));
}

TEST(Windows, AreStatedForSpatialAxesAlone) {
  const Conv conv(image_window(), 1);
  const Pool pool(PoolKind::Max, image_window(), {7, 7});
  const FusedConv fused(image_window(), 1, false, IntegerWeights());
  for (const Op* op : std::initializer_list<const Op*>{&conv, &pool, &fused}) {
    EXPECT_FALSE(op->window_along(0) || op->window_along(3));
    const AxisWindow across = op->window_along(2).value();
    EXPECT_EQ((Dims{across.span(), across.stride, across.pad_before, across.pad_after}), (Dims{13, 2, 0, 4}));
    EXPECT_EQ(op->with_padding({0, 1, 0, 0}, {0, 0, 4, 0}, {1, 7, 7, 8})->digest(), op->digest());
    EXPECT_EQ(op->with_padding({0, 9, 0, 0}, {0, 0, 4, 0}, {1, 7, 7, 8})->window_along(1)->pad_before, 9);
  }
  EXPECT_FALSE(FusedConv(image_window(), 1, true).window_along(1));
}

}  // namespace
}  // namespace unbent::ops
