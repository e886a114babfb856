#include <random>

#include "ir/core_ops.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/norms.h"
#include "ops/sequences.h"
#include "ops/support.h"
#include "ops/views.h"
#include "ops/window.h"

namespace unbent::ops {
namespace {

using enum DType;
using Building = OpsTest;

TEST_F(Building, ViewsMergeWithTheirOwnKind) {
  Value* x = input(counting({4, 6}), true);
  EXPECT_EQ(reshape(b, reshape(b, x, {product(x->shape())}), x->shape()), x);
  EXPECT_EQ(move_axis(b, transpose(b, x, {1, 0}), 0, -1), x);
  Value* twice = slice(b, slice(b, x, 1, 5, 3, -2), 1, 1, 2);
  EXPECT_EQ(twice->producer->inputs[0], x);
  EXPECT_EQ(reals_of(slice(b, twice, 0, 0, 1)), (Reals{3, 1}));
  EXPECT_EQ(error_of([&] { slice(b, twice, 1, 1, 2); }),
            "expected a slice within a size of 2, found 2 elements from 1 in steps of 1");
}

TEST_F(Building, UniformConstantsBecomeLiteralsUnlessTheyShapeTheResult) {
  Value* x = input(counting({2, 1}));
  Value* two = scalar(b, F32, 2);
  EXPECT_EQ(apply(b, Fn::Mul, {x, expand(b, two, {1, 2, 1})})->producer->inputs.size(), 1);
  EXPECT_EQ(apply(b, Fn::Mul, {x, expand(b, two, {1, 2, 1})})->shape(), (Dims{1, 2, 1}));
  EXPECT_EQ(reals_of(apply(b, Fn::Mul, {x, expand(b, two, {2})})), (Reals{0, 0, 2, 2}));
  EXPECT_EQ(uniform_value(b.constant(reals({2}, {3, 3}))), 3);
  EXPECT_EQ(uniform_value(b.constant(reals({2}, {3, 4}))), std::nullopt);
}

TEST_F(Building, ArithmeticOnSizesLeavesNoWork) {
  Value* x = input(counting({4, 6}), true);
  Value* shape = b.size_tensor(x->shape(), {2});
  Value* last = gather(b, shape, integer(b, I32, -1), 0);
  EXPECT_EQ(apply(b, Fn::Add, last, 1)->fact.contents, Dims{x->dim(1) + 1});
  EXPECT_EQ(reduce(b, Reduction::Product, cast(b, shape, I32), {0})->fact.contents,
            Dims{product(x->shape())});
  EXPECT_EQ(b.add(PrefixScan(Reduction::Sum, 0, true, true), {shape})->fact.contents, (Dims{x->dim(1), 0}));
}

TEST_F(Building, SymbolicContentsAgreeWithEvaluation) {
  const Integers edges{0, 1, -1, 2, -3, 7, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN};
  std::mt19937 random(1);
  for (const DType dtype : {I64, I32}) {
    Integers elements(2 * kMaxContents);
    for (int64_t& element : elements) element = edges[random() % edges.size()];
    Value* pairs = input(integers({2, kMaxContents}, elements, dtype));
    const Values data{slice(b, pairs, 0, 0, 1), slice(b, pairs, 0, 1, 1)};
    const Values known{b.add(ReadSizes(), {data[0]}), b.add(ReadSizes(), {data[1]})};
    for (const Fn fn : {Fn::Add, Fn::Mul, Fn::Div, Fn::Mod, Fn::Rem, Fn::Min, Fn::Less, Fn::Equal}) {
      Value* symbolic = apply(b, fn, known);
      EXPECT_TRUE(dtype == I32 || symbolic->fact.contents);
      EXPECT_EQ(integers_of(symbolic), integers_of(apply(b, fn, data))) << name_of(fn);
    }
  }
}

TEST_F(Building, PropertiesHoldForEveryOp) {
  Value* x = input(counting({3, 4, 3}));
  Value* rows = input(integers({2}, {2, 0}));
  Value* taps = input(integers({2, 2}, {2, 0, 1, 1}));
  Value* kernel = input(counting({3, 3, 2}));
  const Window window{{2}, {1}, {1}, {0}, {1}};
  for (Value* y :
       {apply(b, Fn::Sub, {x, input(counting({3, 1, 3}))}), transpose(b, x, {1, 2, 0}), slice(b, x, 1, 1, 2),
        concat(b, {x, x}, 2), pad(b, x, {0, 1, 0}, {0, 0, 0}, scalar(b, F32, 1)), gather(b, x, rows, 1),
        gather(b, x, taps, 1), reduce(b, Reduction::Sum, x, {0, 1}), b.add(ArgReduce(Reduction::Max, 1), {x}),
        b.add(PrefixScan(Reduction::Sum, 0), {x}), b.add(TopK(1, 2, true), {x}), b.add(Softmax(2), {x}),
        b.add(Norm(NormKind::Layer, {1}, 1), {x, x, x}), b.add(MatMul(), {x, kernel}),
        b.add(Conv(window, 1), {x, kernel}), b.add(ConvTranspose(window, 1), {x, kernel}),
        b.add(Pool(PoolKind::Max, window, {4}), {x}), b.add(Resample(1), {x, taps, cast(b, taps, F32)})}) {
    const Node* node = y->producer;
    SCOPED_TRACE(node->op->name());
    for (int axis = 0; axis < y->rank(); ++axis) {
      if (node->op->input_axis(node->inputs, 0, axis) == Op::kMixed) continue;
      Values inputs = node->inputs;
      for (size_t i = 0; i < inputs.size(); ++i) {
        const int along = node->op->input_axis(node->inputs, i, axis);
        if (along >= 0 && inputs[i]->dim(along) != 1) inputs[i] = slice(b, inputs[i], along, 1, 1);
      }
      EXPECT_EQ(reals_of(b.add_all(node->op, inputs)[0]), reals_of(slice(b, y, axis, 1, 1)));
    }
    const std::vector order{1, 2, 0};
    if (const OpPtr permuted = node->op->permuted(node->inputs, order)) {
      Values inputs = node->inputs;
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (node->op->permutes(i)) inputs[i] = transpose(b, inputs[i], order);
      }
      EXPECT_EQ(reals_of(b.add_all(permuted, inputs)[0]), reals_of(transpose(b, y, order)));
    }
  }
}

class Interpreting : public OpsTest {
 protected:
  /// A loop whose state, a vector, doubles in length.
  Value* doubling(Value* start, const Dim& trips, int64_t longest = INT64_MAX) {
    Region* body = graph.new_region(graph.root());
    Value* state = graph.add_param(body, {.shape = {graph.new_symbol("length")}});
    const Dim iteration = graph.new_symbol("i");
    graph.bind_iteration(iteration, body);
    Builder inner(graph, body);
    Value* next =
        concat(inner, {state, apply(inner, Fn::Add, {state, size_value(inner, iteration, F32)})}, 0);
    graph.set_results(body, {next});
    const auto loop = std::make_shared<Loop>(iteration, trips, 1, less(next->dim(0), longest));
    return graph.insert(b.position(), loop, {start}, {{.shape = {graph.new_symbol("n")}}}, {body})->output();
  }
};

TEST_F(Interpreting, LoopsStopByCountOrCondition) {
  Value* x = input(reals({1}, {5}));
  EXPECT_EQ(reals_of(doubling(x, 0)), Reals{5});
  EXPECT_EQ(reals_of(doubling(x, 2)), (Reals{5, 5, 6, 6}));
  EXPECT_EQ(run(doubling(x, 100, 7)).count(), 8);
}

TEST_F(Interpreting, AnEndlessLoopMeetsTheLimits) {
  Value* endless = doubling(input(reals({1}, {5}), true), INT64_MAX);
  memory_limit = 1 << 16;
  EXPECT_TRUE(error_of([&] { run(endless); }).ends_with("its memory limit is 65536"));
  const std::atomic<bool> terminate = true;
  options.terminate = &terminate;
  EXPECT_THROW(run(endless), Stopped);
}

TEST_F(Interpreting, DeadValuesAreFreed) {
  Value* x = input(counting({1000}));
  for (int i = 0; i < 10; ++i) x = apply(b, Fn::Add, x, 1);
  memory_limit = 8000;
  EXPECT_EQ(reals_of(x)[0], 10);
}

TEST_F(Interpreting, ErrorsNameTheNode) {
  b.sources = {graph.add_source("lookup")};
  Value* picked = gather(b, input(counting({3})), input(integers({2}, {0, 3})), 0);
  EXPECT_EQ(error_of([&] { run(picked); }),
            "node 'lookup': index 3 is out of range: expected -3 to 2 for an axis of size 3");
}

TEST_F(Interpreting, SizesFromDataCannotWrapIntoAValidShape) {
  const Dims shape = b.contents_of(input(integers({2}, {(int64_t{1} << 62) + 1, 4})));
  Value* reshaped = reshape(b, input(counting({4})), shape);
  EXPECT_EQ(error_of([&] { run(reshaped); }), "expected a shape of 4 elements, found one that overflows");
}

TEST_F(Interpreting, SequencesOfUnequalElements) {
  Value* x = input(counting({4, 2}));
  Value* pieces = b.add(SplitToSequence(0, true), {x, input(integers({2}, {1, 3}))});
  Value* first = b.add(SequenceAt(0), {pieces});
  Value* rest = b.add(SequenceErase(0), {pieces});
  Value* rotated = b.add(SequenceConcat(0, false), {b.add(SequenceInsert(1), {rest, first})});
  EXPECT_EQ(reals_of(rotated), (Reals{2, 3, 4, 5, 6, 7, 0, 1}));
  EXPECT_EQ(run(b.add(SequenceConcat(1, true), {b.add(SequenceErase(0), {rest})})).shape(), (Shape{0, 0, 2}));
  EXPECT_EQ(error_of([&] { run(b.add(SequenceConcat(0, true), {pieces})); }),
            "expected elements that can be joined to one of shape [1, 2], found [3, 2]");
}

}  // namespace
}  // namespace unbent::ops
