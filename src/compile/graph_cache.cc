#include "compile/graph_cache.h"

#include <algorithm>

#include "engine/stored/stored_graph.h"
#include "onnx/read/tensor_proto.h"

namespace unbent {
namespace {

using ops::Decoder;
using ops::Encoder;
using ops::Unstorable;

/// The large constants of a model, which come in the same order from its ONNX file and its engine file.
struct LargeConstants {
  explicit LargeConstants(const onnx::Model& model) {
    Encoder list;
    for (const onnx::SourceValue& value : model.values) {
      const Tensor* tensor = value.constant.get();
      if (tensor == nullptr || tensor->dtype() == DType::String || tensor->bytes() < onnx::kSmallestView ||
          !tensor->is_dense()) {
        continue;
      }
      tensors.push_back(*tensor);
      list(value.name, tensor->dtype(), tensor->shape());
      bytes += tensor->bytes();
    }
    identity = static_cast<int64_t>(digest_of(list.bytes).low);
  }

  std::vector<Tensor> tensors;
  size_t bytes = 0;
  int64_t identity = 0;
};

/// Importing the inputs again gives the same parameters and guards, but for the expressions.
void write_inputs(Encoder& out, const ImportedStage& stage) {
  const Guards& guards = stage.plan.guards;
  out(stage.plan.sample.value_or(InputShapes()), guards.forms.size());
  for (const auto& [input, form] : guards.forms) out(input);
  write_parameters(out, *stage.graph);
  out(guards.expressions.size());
  for (const auto& [expression, value] : guards.expressions) out(expression, value);
}

void read_inputs(Decoder& in, const onnx::Model& model, ImportedStage& stage) {
  const std::vector<Datum> data = make_up_sample(model, stage.plan.sample.emplace(in.read<InputShapes>()));
  onnx::ValueIds ids;
  for (const onnx::Port& input : model.graph.inputs) ids.push_back(input.id);
  const Hints hints = declared_hints(model);
  const StageRequest request{model, model.graph, 0, ids, data, hints};
  StageInputs inputs(request, *stage.graph, {});
  for (int64_t left = in.read_within(0, std::ssize(ids)); left > 0; --left)
    inputs.import(static_cast<int>(in.read_within(0, std::ssize(ids) - 1)));
  read_parameters(in, *stage.graph);
  stage.plan.parameters = inputs.parameters();
  stage.plan.guards = inputs.guards();
  for (size_t left = in.read_count(); left > 0; --left) {
    auto& [expression, value] = stage.plan.guards.expressions.emplace_back();
    in(expression, value);
  }
}

}  // namespace

void expect_storable(const StagePlan& plan) {
  const auto is_element = [](const auto& symbol) { return symbol.second.is_element; };
  if (plan.ending != StagePlan::Ending::Finished) throw Unstorable("the model runs in stages");
  if (!plan.sample) throw Unstorable("the model takes a sequence");
  if (!plan.guards.tensors.empty() || std::ranges::any_of(plan.guards.symbols, is_element))
    throw Unstorable("it depends on the values of an input");
}

std::string store_variant(const onnx::Model& model, const ImportedStage& optimised) {
  constexpr size_t kAlwaysCopied = size_t{4} << 20;
  expect_storable(optimised.plan);
  const LargeConstants weights(model);
  Encoder out;
  out(weights.identity, optimised.plan.evidence == Evidence::Actual);
  write_inputs(out, optimised);
  for (const Handover& handover : optimised.plan.handovers) out(handover.from == Handover::From::Result);
  if (write_nodes(out, *optimised.graph, weights.tensors) > kAlwaysCopied + weights.bytes / 2)
    throw Unstorable("it would hold a second copy of the weights");
  return std::move(out.bytes);
}

ImportedStage restore_variant(const onnx::Model& model, std::string_view entry) {
  const LargeConstants weights(model);
  Decoder in(entry);
  if (in.read<int64_t>() != weights.identity) fail("it was made for other weights");
  ImportedStage stage{std::make_unique<Graph>(), {.end = model.graph.nodes.size()}};
  stage.plan.evidence = in.read<bool>() ? Evidence::Actual : Evidence::Declared;
  read_inputs(in, model, stage);
  int results = 0;
  for (const onnx::Port& output : model.graph.outputs) {
    stage.plan.handovers.push_back(in.read<bool>() ? Handover{output.id, Handover::From::Result, results++}
                                                   : Handover{output.id});
  }
  read_nodes(in, *stage.graph, weights.tensors);
  if (!in.at_end() || std::ssize(stage.graph->root()->results()) != results) fail("it has other outputs");
  return stage;
}

std::string join_entries(const std::vector<std::string>& entries) {
  Encoder out;
  out(entries);
  return entries.empty() ? "" : std::string(kCompilerDigest) + out.bytes;
}

std::vector<std::string_view> split_entries(std::string_view section) {
  if (section.empty()) return {};
  if (!section.starts_with(kCompilerDigest)) fail("another release made it");
  return Decoder(section.substr(kCompilerDigest.size())).read<std::vector<std::string_view>>();
}

}  // namespace unbent
