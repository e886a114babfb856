// Anyone can write an engine file with right checksums, so no stored graph may crash what reads or runs it.
#include "compile/graph_cache.h"

#include <gtest/gtest.h>
#include <unbent/tensor_file.h>

#include <cstdlib>
#include <random>

#include "compile/compiler.h"
#include "onnx/read/reader.h"
#include "passes/passes.h"

namespace unbent {
namespace {

class ForgedGraph : public testing::TestWithParam<const char*> {
 protected:
  ForgedGraph() {
    onnx::ValueIds ids;
    for (const onnx::Port& input : model_.graph.inputs) {
      ids.push_back(input.id);
      inputs_.push_back(TensorFile::open(folder_ + "/io.npz").read(input.declared));
    }
    const ImportedStage stage = import_stage({model_, model_.graph, 0, ids, inputs_, declared_hints(model_)});
    passes::Rewriter rewriter(*stage.graph);
    passes::optimise(rewriter);
    entry_ = store_variant(model_, stage);
  }

  /// False if it is refused, or fails as it runs.
  bool runs(std::string_view entry) const {
    try {
      const ImportedStage stage = restore_variant(model_, entry);
      if (!stage.plan.guards.hold_for(inputs_)) return false;
      std::vector<Datum> arguments;
      arguments.reserve(stage.plan.parameters.size());
      for (const int input : stage.plan.parameters) arguments.push_back(inputs_[input]);
      const RunOptions options{.timeout_seconds = 20};
      RunControl control(options, size_t{64} << 20);
      compiler_.finish(*stage.graph)->run(arguments, control);
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  std::string folder_ = std::string("tests/fixtures/") + GetParam();
  onnx::Model model_ = onnx::read_model_file(folder_ + "/model.onnx", {});
  Compiler compiler_{{.threads = 1}};
  std::vector<Datum> inputs_;
  std::string entry_;
};

TEST_P(ForgedGraph, IsRefusedOrHarmless) {
  ASSERT_TRUE(runs(entry_));
  EXPECT_FALSE(runs(entry_.substr(0, entry_.size() - 1)));
  EXPECT_FALSE(runs(entry_ + '\0'));

  // Small bytes are nearly all structure; the others are names and weights.
  std::vector<size_t> places;
  for (size_t at = 0; at < entry_.size(); ++at) {
    if (static_cast<uint8_t>(entry_[at]) < 32) places.push_back(at);
  }
  const char* wanted = std::getenv("UNBENT_FORGERIES");
  const int forgeries = wanted != nullptr ? std::stoi(wanted) : 100;
  std::mt19937 dice(forgeries);
  int refused = 0;
  for (int i = 0; i < forgeries; ++i) {
    std::string forged = entry_;
    char& byte = forged[places[dice() % places.size()]];
    byte = static_cast<char>(dice() % 2 == 0 ? byte ^ (1 << dice() % 3) : dice() % 128);
    refused += runs(forged) ? 0 : 1;
  }
  EXPECT_GT(refused, 0);
}

INSTANTIATE_TEST_SUITE_P(Fixtures, ForgedGraph,
                         testing::Values("doubling", "viterbi", "masked_scatter", "llama_prefill",
                                         "voice_detector", "parseq_loop", "swin", "mobilenetv3"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace unbent
