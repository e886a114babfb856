// Graphs that no importer would make, as a forger could store them.
#include "engine/stored/stored_graph.h"

#include <gtest/gtest.h>

#include "ir/builder.h"
#include "ir/core_ops.h"
#include "ops/interpreter.h"
#include "ops/movement.h"
#include "ops/views.h"

namespace unbent::ops {
namespace {

class StoredGraph : public testing::Test {
 protected:
  static Value* add_input(Graph& graph) {
    return graph.add_param(graph.root(), {.shape = {graph.new_symbol("n")}});
  }

  /// Makes the node the graph's result, and runs what is read back on a vector.
  void run_stored(const Node* node, int64_t length, Weights written = {}, Weights read = {}) {
    graph_.set_results(graph_.root(), node->outputs);
    Encoder out;
    write_parameters(out, graph_);
    write_nodes(out, graph_, written);
    Graph stored;
    add_input(stored);
    Decoder in(out.bytes);
    read_parameters(in, stored);
    read_nodes(in, stored, read);
    const RunOptions options;
    RunControl control(options, 0);
    interpret(stored, std::vector<Datum>{Tensor::zeros(DType::F32, {length})}, control);
  }

  /// One trip of a body that doubles its state.
  const Node* doubling_loop(const Fact& claimed) {
    Region* body = graph_.new_region(graph_.root());
    const Dim iteration = graph_.new_symbol("i");
    graph_.bind_iteration(iteration, body);
    Value* state = graph_.add_param(body, claimed);
    const Node* twice = graph_.insert(body->yield, std::make_shared<Concat>(0), {state, state}, {claimed});
    graph_.set_results(body, twice->outputs);
    return graph_.insert(graph_.root()->yield, std::make_shared<Loop>(iteration, 1, 1, 1), {x_}, {claimed},
                         {body});
  }

  Graph graph_;
  Value* x_ = add_input(graph_);
};

TEST_F(StoredGraph, GetsBackACheckThatWasLeftOut) {
  const Node* slice =
      graph_.insert(graph_.root()->yield, std::make_shared<Slice>(0, 0, 5), {x_}, {{.shape = {5}}});
  run_stored(slice, 5);
  EXPECT_THROW(run_stored(slice, 4), Error);
}

TEST_F(StoredGraph, ChecksWhatALoopClaimsOfItsState) {
  const Node* loop = doubling_loop(x_->fact);
  run_stored(loop, 0);
  EXPECT_THROW(run_stored(loop, 3), Error);
}

TEST_F(StoredGraph, RefusesASequenceWithNoLength) {
  EXPECT_THROW(run_stored(doubling_loop({.elements = Elements()}), 0), Error);
}

TEST_F(StoredGraph, RefusesAViewPastItsWeight) {
  const Tensor weight = Tensor::zeros(DType::F32, {100});
  const Tensor shorter = Tensor::zeros(DType::F32, {99});
  const Node* joined = Builder(graph_, graph_.root()).add(Concat(0), {x_, graph_.constant(weight)})->producer;
  run_stored(joined, 1, {&weight, 1}, {&weight, 1});
  EXPECT_THROW(run_stored(joined, 1, {&weight, 1}, {&shorter, 1}), Error);
}

}  // namespace
}  // namespace unbent::ops
