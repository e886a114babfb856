// Faults are planted in a compiler, and bisecting has to name them.
#include "bisect/bisect.h"

#include <gtest/gtest.h>
#include <unbent/compare.h>
#include <unbent/tensor_file.h>

#include "onnx/read/model_files.h"
#include "ops/build.h"
#include "ops/norms.h"
#include "ops/reduction.h"

namespace unbent {
namespace {

/// Takes a layer norm for an RMS norm.
struct WrongRewrite final : Compiler {
  WrongRewrite() : Compiler({}) {}

  static Values forget_mean(Builder& b, const Node& node) {
    const auto* norm = node.as<ops::Norm>();
    if (norm == nullptr || norm->kind != ops::NormKind::Layer) return {};
    return {b.add(ops::Norm(ops::NormKind::Rms, norm->axes, norm->epsilon), node.inputs)};
  }

  void rewrite(passes::Rewriter& rewriter) const override {
    Compiler::rewrite(rewriter);
    rewriter.apply({{"forget the mean", forget_mean}});
  }
};

/// Its kernel for the largest element along the middle of three axes finds the smallest.
struct WrongKernel final : Compiler {
  WrongKernel() : Compiler({}) {}

  std::shared_ptr<const Executable> lower(Graph& graph) const override {
    for_each_node(graph.root(), [](Node* node) {
      if (node->as<ops::ArgReduce>() != nullptr && node->output()->rank() == 3)
        node->op = std::make_shared<ops::ArgReduce>(ops::Reduction::Min, 1);
    });
    return Compiler::lower(graph);
  }
};

std::optional<Fault> bisect_fixture(const std::string& name, std::shared_ptr<const Compiler> suspect) {
  const std::string folder = "tests/fixtures/" + name;
  const Session session = Session::from_file(folder + "/model.onnx");
  Feed feed;
  for (const ValueInfo& input : session.inputs())
    feed[input.name] = TensorFile::open(folder + "/io.npz").read(input);
  onnx::ModelFiles files;
  const SharedBytes file = files.open_model(folder + "/model.onnx");
  onnx::TensorReader tensors(file.owner, files);
  return find_fault(onnx::Excerpts(file.bytes, tensors), feed,
                    bisecting::Trial{std::move(suspect), {}, 1e-4, {}});
}

/// A sound compiler gets the case that was cut out right.
void expect_runnable(const Fault& fault) {
  const Session session = Session::from_bytes(fault.model);
  Feed feed;
  for (const ValueInfo& input : session.inputs()) feed[input.name] = fault.io.at(input.name);
  EXPECT_EQ(compare(session.run(feed).at(0), fault.io.at(session.outputs().at(0).name), 1e-4).mismatch, "");
}

TEST(Bisect, FindsNothingInASoundCompiler) {
  EXPECT_FALSE(bisect_fixture("viterbi", std::make_shared<Compiler>(SessionOptions())));
}

TEST(Bisect, NamesARewriteAndCutsTheCaseDownToItsNode) {
  const Fault fault = bisect_fixture("minilm", std::make_shared<WrongRewrite>()).value_or(Fault());
  EXPECT_EQ(fault.kind, Fault::Kind::Rewrite);
  EXPECT_EQ(fault.name, "forget the mean");
  EXPECT_EQ(fault.nodes.size(), 1);
  EXPECT_EQ(fault.sources, fault.nodes);
  expect_runnable(fault);
}

TEST(Bisect, NamesAKernelInsideALoop) {
  const Fault fault = bisect_fixture("viterbi", std::make_shared<WrongKernel>()).value_or(Fault());
  EXPECT_EQ(fault.kind, Fault::Kind::Kernel);
  EXPECT_TRUE(fault.name.starts_with("ArgReduce")) << fault.name;
  EXPECT_NE(fault.sources.at(0).find("Max"), std::string::npos);
  EXPECT_EQ(fault.nodes, std::vector<std::string>{"/Loop"});
  expect_runnable(fault);
}

}  // namespace
}  // namespace unbent
