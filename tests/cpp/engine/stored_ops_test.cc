#include "engine/stored/stored_ops.h"

#include <gtest/gtest.h>

#include "ir/builder.h"
#include "ir/core_ops.h"
#include "ops/attention.h"
#include "ops/linear.h"
#include "ops/map.h"
#include "ops/random.h"
#include "ops/recurrent.h"
#include "ops/reduction.h"
#include "ops/text.h"

namespace unbent::ops {
namespace {

std::string bytes_of(const Op& op) {
  Encoder out;
  write_op(out, op);
  return out.bytes;
}

OpPtr op_of(std::string_view bytes, const Values& inputs = {}) {
  Decoder in(bytes);
  OpPtr op = read_op(in, inputs);
  EXPECT_TRUE(in.at_end());
  return op;
}

TEST(StoredOps, EveryKindOfFieldComesBack) {
  Linear linear(WeightOnly{Dequantise(0, 32, 4), true});
  linear.epilogue = {.activation = Activation::Leaky, .slope = 0.1F, .has_gate = true};
  linear.reaches_jump = false;
  Attention attention;
  attention.least_norm = 1e-12F;
  attention.replaces = {true, false};
  attention.causal_offset = 3;
  const Map map({{.fn = Fn::Input, .args = {1}},
                 {.fn = Fn::Literal, .dtype = DType::F64, .real = 0.1},
                 {.fn = Fn::Literal, .dtype = DType::I64, .integer = INT64_MIN},
                 {.fn = Fn::Select, .args = {0, 2, 1}}});
  const FusedConv conv({{3}, {2}, {1}, {1}, {0}}, 1, false, IntegerWeights());
  const SplitText split(", ", -1);
  for (const Op* op : std::initializer_list<const Op*>{&linear, &attention, &map, &conv, &split}) {
    const OpPtr read = op_of(bytes_of(*op));
    EXPECT_EQ(read->attributes(), op->attributes());
    EXPECT_EQ(read->digest(), op->digest());
  }
  const OpPtr require = op_of(bytes_of(Require({1, "found {}", {7}})));
  EXPECT_EQ(dynamic_cast<const Require&>(*require).check.message, "found {}");
}

TEST(StoredOps, OneThatHoldsStateIsNeitherWrittenNorRead) {
  EXPECT_THROW(bytes_of(Random(Random::Distribution::Normal, DType::F32, {}, 1)), Unstorable);
  Encoder out;
  out(std::string("Random"), 0, 0);
  EXPECT_THROW(op_of(out.bytes), Error);
}

TEST(StoredOps, BadBytesAreRefused) {
  const std::string bytes = bytes_of(Reduce(Reduction::Sum, {0, 1}));
  for (size_t length = 0; length < bytes.size(); ++length)
    EXPECT_THROW(op_of(bytes.substr(0, length)), Error);
  EXPECT_THROW(op_of(bytes_of(Reduce(static_cast<Reduction>(6), {0}))), Error);
  Graph graph;
  EXPECT_THROW(op_of(bytes, {graph.add_param(graph.root(), {.shape = {1}, .elements = Elements()})}), Error);
}

TEST(StoredOps, InferRefusesAnActivationThatLostItsCode) {
  Graph graph;
  Values inputs;
  for (const Fact& fact :
       Facts{{.shape = {2, 1, 1, 4}}, {.shape = {1, 4, 4}}, {DType::I64, {1}}, {.shape = {1, 1, 4}}})
    inputs.push_back(graph.add_param(graph.root(), fact));
  const auto add_stored = [&](const std::string& activation) {
    Recurrent layer;
    layer.activations = {{activation, [](Builder& /*b*/, Value* x) { return x; }}};
    return Builder(graph, graph.root()).add_all(op_of(bytes_of(layer)), inputs);
  };
  EXPECT_EQ(add_stored("Tanh").size(), 2);
  EXPECT_THROW(add_stored("Softsign"), InternalError);
}

}  // namespace
}  // namespace unbent::ops
