#include "compile/stage.h"

#include <algorithm>
#include <set>

#include "base/elements.h"
#include "onnx/import/importer.h"

namespace unbent {
namespace {

using Ending = StagePlan::Ending;

std::optional<InputShapes> shapes_of(std::span<const Datum> data) {
  InputShapes shapes;
  for (const Datum& datum : data) {
    if (std::holds_alternative<Sequence>(datum)) return std::nullopt;
    const auto* tensor = std::get_if<Tensor>(&datum);
    shapes.push_back(tensor != nullptr ? std::optional(tensor->shape()) : std::nullopt);
  }
  return shapes;
}

class StageImporter {
 public:
  StageImporter(const StageRequest& request, onnx::ValueIds pinned)
      : request_(request),
        b_(*graph_, graph_->root()),
        inputs_(request, *graph_, std::move(pinned)),
        importer_(request.model, inputs_) {}

  /// Goes as far as it can, and says whether that is anywhere.
  bool import_nodes() {
    const std::vector<onnx::SourceNode>& nodes = request_.graph.nodes;
    try {
      for (plan_.end = request_.position; plan_.end < nodes.size(); ++plan_.end) {
        if (plan_.end > request_.position) expect_shallow_outputs(nodes[plan_.end - 1]);
        importer_.import_node(b_, nodes[plan_.end]);
      }
      return true;
    } catch (const onnx::Undecidable& obstacle) {
      plan_.reason = obstacle.reason;
      plan_.ending = plan_.end > request_.position ? Ending::Cut : Ending::Control;
      return plan_.ending == Ending::Cut || nodes[plan_.end].control != onnx::Control::None;
    }
  }

  const std::string& reason() const { return plan_.reason; }

  ImportedStage finish() {
    if (plan_.ending == Ending::Finished) {
      for (const onnx::Port& output : request_.graph.outputs) hand_over_result(output.id);
    } else {
      hand_over_live_values();
    }
    graph_->set_results(graph_->root(), results_);
    if (plan_.ending != Ending::Finished) sweep(*graph_);
    // What another stage does with them is not known.
    graph_->results_reach_jump = plan_.ending != Ending::Finished || &request_.graph != &request_.model.graph;
    plan_.guards = inputs_.guards();
    plan_.parameters = inputs_.parameters();
    plan_.sample = shapes_of(request_.data);
    plan_.evidence = request_.evidence;
    return {std::move(graph_), std::move(plan_)};
  }

 private:
  void expect_shallow_outputs(const onnx::SourceNode& node) {
    const auto is_deep = [](const Dim& size) { return size.depth() > onnx::kDeepestInStage; };
    for (const onnx::ValueId id : node.outputs) {
      const Value* value =
          id != onnx::kAbsent && request_.model.values[id].used ? importer_.lookup(b_, id) : nullptr;
      if (value == nullptr) continue;
      if (std::ranges::any_of(value->shape(), is_deep) ||
          (value->fact.contents && std::ranges::any_of(*value->fact.contents, is_deep)))
        throw onnx::Undecidable{"a size is computed by too many nested operations"};
    }
  }

  void hand_over_result(onnx::ValueId id) {
    Value* value = importer_.lookup(b_, id);
    if (value == nullptr) return plan_.handovers.push_back({id});
    plan_.handovers.push_back({id, Handover::From::Result, static_cast<int>(results_.size())});
    results_.push_back(value);
    (plan_.hints[id] = value->fact).constant.reset();
  }

  void hand_over_live_values() {
    const onnx::Model& model = request_.model;
    const onnx::ValueIds none;
    const onnx::ValueIds& operands =
        plan_.ending == Ending::Control ? request_.graph.nodes[plan_.end].inputs : none;
    onnx::ValueIds ids = onnx::live_values(model, request_.graph, plan_.end);
    for (const onnx::ValueId id : operands) {
      if (id != onnx::kAbsent && std::ranges::count(ids, id) == 0) ids.push_back(id);
    }
    for (const onnx::ValueId id : ids) {
      const int input = inputs_.find(id);
      if (input < 0 || (model.values[id].overridable && std::ranges::count(operands, id) > 0)) {
        hand_over_result(id);
        continue;
      }
      plan_.handovers.push_back({id, Handover::From::Input, input});
      if (const auto hint = request_.hints.find(id); hint != request_.hints.end()) plan_.hints.insert(*hint);
    }
  }

  const StageRequest& request_;
  std::unique_ptr<Graph> graph_ = std::make_unique<Graph>();
  Builder b_;
  StageInputs inputs_;
  onnx::Importer importer_;
  StagePlan plan_;
  Values results_;
};

/// Different symbols get different sizes, none of them 1.
int64_t make_up(const Dim& size) {
  return size.evaluate([](int symbol) { return 2 + symbol; });
}

Tensor make_up_tensor(DType dtype, Shape shape) {
  alignas(8) static constexpr std::byte kZero[8]{};
  const size_t rank = shape.size();
  return Tensor::view(dtype, std::move(shape), kZero, Shape(rank, 0));
}

Datum make_up_datum(const Fact& hint) {
  Shape shape;
  if (hint.elements) {
    for (const std::optional<Dim>& size : hint.elements->shape)
      shape.push_back(std::max<int64_t>(make_up(size.value_or(2)), 0));
    return Sequence{make_up_tensor(hint.dtype, std::move(shape))};
  }
  for (const Dim& size : hint.shape) shape.push_back(std::max<int64_t>(make_up(size), 0));
  if (!hint.contents) return make_up_tensor(hint.dtype, std::move(shape));
  std::vector<int64_t> elements;
  for (const Dim& element : *hint.contents) elements.push_back(make_up(element));
  return from_integers(hint.dtype, std::move(shape), elements);
}

/// Whether the model attends over texts, and nothing says that its tokens and their mask have one size along
/// this axis. They nearly always do, and masked rows can be skipped only where that is known.
bool seems_to_share(const onnx::Model& model, size_t axis) {
  std::set<std::string> names;
  bool has_tokens = false;
  for (const auto& [id, declared] : model.graph.inputs) {
    if (declared.is_sequence || !declared.shape || declared.shape->size() != 2) return false;
    const ValueInfo::Dimension& dimension = (*declared.shape)[axis];
    const auto* name = std::get_if<std::string>(&dimension);
    if (std::holds_alternative<int64_t>(dimension) || (name != nullptr && !names.insert(*name).second))
      return false;
    has_tokens |= declared.dtype && is_integer(*declared.dtype);
  }
  return has_tokens && std::ranges::any_of(model.graph.nodes, [](const onnx::SourceNode& node) {
           return node.op_type == "Softmax" || node.op_type.ends_with("Attention");
         });
}

}  // namespace

ImportedStage import_stage(const StageRequest& request) {
  try {
    if (StageImporter stage(request, {}); stage.import_nodes()) return stage.finish();
    // The first node needs what it computes itself from its inputs, which folding can tell.
    const onnx::SourceNode& first = request.graph.nodes[request.position];
    StageImporter stage(request, first.inputs);
    if (!stage.import_nodes()) request.model.blame(first, stage.reason());
    return stage.finish();
  } catch (const onnx::Undecidable& obstacle) {
    fail("a constant output cannot be computed: {}", obstacle.reason);
  }
}

Hints declared_hints(const onnx::Model& model) {
  Hints hints;
  std::map<std::string, Dim> named;
  int symbols = 0;
  const auto size_of = [&](const ValueInfo::Dimension& dimension) {
    if (const auto* size = std::get_if<int64_t>(&dimension)) return Dim(*size);
    const auto* name = std::get_if<std::string>(&dimension);
    if (name == nullptr) return Dim::symbol(symbols++, "n", {.low = 1});
    if (!named.contains(*name)) named[*name] = Dim::symbol(symbols++, *name, {.low = 1});
    return named[*name];
  };
  for (const auto& [id, declared] : model.graph.inputs) {
    if (!declared.shape && !declared.is_sequence) continue;
    Fact& hint = hints[id] = {.dtype = declared.dtype.value_or(DType::F32)};
    for (const auto& dimension : declared.shape.value_or(std::vector<ValueInfo::Dimension>()))
      hint.shape.push_back(size_of(dimension));
    if (!declared.is_sequence) continue;
    hint.elements = {Elements::Rank::Known, {hint.shape.begin(), hint.shape.end()}};
    hint.shape = {size_of({})};
  }
  for (size_t axis = 0; axis < 2; ++axis) {
    if (!seems_to_share(model, axis)) continue;
    for (auto& [id, hint] : hints) hint.shape[axis] = hints.begin()->second.shape[axis];
  }
  return hints;
}

std::vector<Datum> make_up_data(const onnx::Model& model, std::span<const onnx::ValueId> ids,
                                const Hints& hints) {
  std::vector<Datum> data;
  for (const onnx::ValueId id : ids) {
    const auto hint = hints.find(id);
    data.push_back(hint != hints.end() && !model.values[id].overridable ? make_up_datum(hint->second)
                                                                        : Datum());
  }
  return data;
}

std::vector<Datum> make_up_sample(const onnx::Model& model, const InputShapes& shapes) {
  const std::vector<onnx::Port>& inputs = model.graph.inputs;
  if (shapes.size() != inputs.size()) fail("expected {} inputs, found {}", inputs.size(), shapes.size());
  std::vector<Datum> data(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const std::optional<Shape>& shape = shapes[i])
      data[i] = make_up_tensor(inputs[i].declared.dtype.value_or(DType::F32), *shape);
  }
  return data;
}

}  // namespace unbent
