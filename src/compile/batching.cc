#include "compile/batching.h"

#include <fmt/format.h>

#include <algorithm>

#include "ops/movement.h"
#include "passes/batching/batching.h"
#include "passes/padding/magnitudes.h"

namespace unbent {
namespace {

using passes::batching::Prover;
using passes::batching::Verdict;
using Axes = std::map<std::string, std::vector<int>>;
using Dimension = ValueInfo::Dimension;

/// Each takes a walk through the whole graph.
constexpr size_t kMostLoneMasks = 16;

bool is_open(const Dimension& size) { return !std::holds_alternative<int64_t>(size); }

bool has_rows(const ValueInfo& input) {
  return !input.is_sequence && input.shape && !input.shape->empty() && is_open(input.shape->front());
}

/// Those named like the second of the first input that could be a mask. Exporters often name each apart, so
/// failing that, each open second axis.
Axes length_axes_of(const std::vector<ValueInfo>& inputs) {
  const auto mask = std::ranges::find_if(inputs, [](const ValueInfo& input) {
    return input.shape->size() == 2 && is_open(input.shape->back());
  });
  if (mask == inputs.end()) return {};
  const Dimension& length = mask->shape.value().back();
  Axes named;
  Axes second;
  for (const ValueInfo& input : inputs) {
    const std::vector<Dimension>& shape = input.shape.value();
    for (int axis = 1; axis < std::ssize(shape); ++axis) {
      if (std::holds_alternative<std::string>(length) && shape[axis] == length)
        named[input.name].push_back(axis);
    }
    if (shape.size() > 1 && is_open(shape[1])) second[input.name] = {1};
  }
  if (named.size() < 2) named.merge(second);
  return named;
}

Dim hinted_rows() { return Dim::symbol(0, "rows", {.low = 1}); }
Dim hinted_length() { return Dim::symbol(1, "length", {.low = 1}); }

/// Other sizes are taken to be equal only if they have one name.
Hints hints_for(const onnx::Model& model, const Axes& length_axes) {
  Hints hints;
  std::map<std::string, Dim> named;
  int symbols = 2;
  const auto other = [&](const Dimension& dimension) {
    if (const auto* size = std::get_if<int64_t>(&dimension)) return Dim(*size);
    const Dim fresh = Dim::symbol(symbols++, "n", {.low = 1});
    const auto* name = std::get_if<std::string>(&dimension);
    return name != nullptr ? named.try_emplace(*name, fresh).first->second : fresh;
  };
  for (const auto& [id, declared] : model.graph.inputs) {
    if (model.values[id].overridable) continue;
    Fact& hint = hints[id] = {.dtype = declared.dtype.value_or(DType::F32)};
    for (const Dimension& dimension : declared.shape.value()) hint.shape.push_back(other(dimension));
    hint.shape[0] = hinted_rows();
    if (!length_axes.contains(declared.name)) continue;
    for (const int axis : length_axes.at(declared.name)) hint.shape[axis] = hinted_length();
  }
  return hints;
}

/// The model as one graph, whose inputs share their rows and their length.
class Subject {
 public:
  Subject(const Stages& stages, const Axes& length_axes)
      : model_(stages.model()), hints_(hints_for(model_, length_axes)) {
    try {
      obstacle_ = import(stages.first().inputs);
      if (obstacle_.empty()) passes::batching::prepare(*stage_.graph);
    } catch (const Error& error) {
      obstacle_ = error.what();
    }
    if (!obstacle_.empty()) return;
    const std::optional<Dim> rows = symbol_for(hinted_rows());
    length_ = symbol_for(hinted_length());
    if (!rows || (!length_axes.empty() && !length_)) {
      obstacle_ = "the graph uses no input of that shape";
    } else {
      prover_.emplace(*stage_.graph, *rows, length_);
    }
  }

  /// For each of the model's outputs.
  std::vector<Verdict> prove(const Values& masks) {
    std::vector<Verdict> verdicts(model_.graph.outputs.size(), {Verdict::Kind::Unknown, obstacle_});
    if (!prover_) return verdicts;
    const std::vector<Verdict> of_results = prover_->prove(masks);
    for (size_t i = 0; i < verdicts.size(); ++i) {
      const Handover& handover = stage_.plan.handovers[i];
      verdicts[i] = handover.from == Handover::From::Result
                        ? of_results[handover.index]
                        : Verdict{Verdict::Kind::MayDiffer, "the output is absent"};
    }
    return verdicts;
  }

  /// The sets of inputs to try as masks, the smaller first. A name promises nothing.
  std::vector<Values> possible_masks() const {
    std::vector<Values> sets(1);
    if (!prover_) return sets;
    Values all;
    for (Value* input : stage_.graph->root()->params) {
      const auto looks_up = [&](const Node* user) {
        return user->as<ops::Gather>() != nullptr && user->inputs[1] == input;
      };
      if (input->rank() != 2 || input->dim(1) != length_ || input->dtype() == DType::String ||
          std::ranges::any_of(input->users, looks_up))
        continue;
      if (all.size() < kMostLoneMasks) sets.push_back({input});
      all.push_back(input);
    }
    if (all.size() > 1) sets.push_back(all);
    return sets;
  }

  const std::string& name_of(const Value* parameter) const {
    const Values& parameters = stage_.graph->root()->params;
    const int input = stage_.plan.parameters[std::ranges::find(parameters, parameter) - parameters.begin()];
    return model_.graph.inputs[input].declared.name;
  }

  /// Whether a feed meets all that the graph and the proofs so far assume of its sizes.
  std::function<bool(const Feed&)> coverage() const {
    if (!prover_) return [](const Feed& /*feed*/) { return true; };
    Guards guards = stage_.plan.guards;
    for (const Dim& condition : prover_->conditions())
      guards.expressions.emplace_back(negate(equal(condition, 0)), 1);
    std::vector<std::string> names;
    names.reserve(model_.graph.inputs.size());
    for (const onnx::Port& input : model_.graph.inputs) names.push_back(input.declared.name);
    return [guards = std::move(guards), names = std::move(names)](const Feed& feed) {
      std::vector<Datum> inputs;
      inputs.reserve(names.size());
      for (const std::string& name : names) inputs.push_back(feed.contains(name) ? feed.at(name) : Datum());
      return guards.hold_for(inputs);
    };
  }

 private:
  /// Says why there is no one graph, if there is none.
  std::string import(const onnx::ValueIds& ids) {
    const std::vector<Datum> data = make_up_data(model_, ids, hints_);
    try {
      stage_ = import_stage({model_, model_.graph, 0, ids, data, hints_, Evidence::Declared});
    } catch (const NeedsInputs&) {
      // If it is the number of rows that matters, as to a Squeeze with no axes, the guards keep such feeds
      // apart.
      stage_ = import_stage({model_, model_.graph, 0, ids, data, hints_, Evidence::Actual});
      const std::optional<Dim> rows = symbol_for(hinted_rows());
      const auto is_of_rows = [&](const auto& guard) {
        return rows && std::ranges::count(guard.first.symbols(), rows->symbol_id()) > 0;
      };
      if (std::ranges::none_of(stage_.plan.guards.expressions, is_of_rows))
        return "the graph depends on its inputs";
    }
    if (stage_.plan.ending == StagePlan::Ending::Finished) return "";
    return fmt::format("node '{}' cannot be followed", model_.name_of(model_.graph.nodes[stage_.plan.end]));
  }

  /// The graph's own for that of the hints.
  std::optional<Dim> symbol_for(const Dim& hinted) const {
    const Values& parameters = stage_.graph->root()->params;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Dims& shape = hints_.at(model_.graph.inputs[stage_.plan.parameters[i]].id).shape;
      const auto found = std::ranges::find(shape, hinted);
      if (found != shape.end()) return parameters[i]->dim(static_cast<int>(found - shape.begin()));
    }
    return std::nullopt;
  }

  const onnx::Model& model_;
  Hints hints_;
  ImportedStage stage_;
  std::string obstacle_;
  std::optional<Dim> length_;
  std::optional<Prover> prover_;
};

bool has_modest_floats(const Feed& feed) {
  return std::ranges::all_of(feed, [](const auto& entry) {
    const auto& tensor = std::get<Tensor>(entry.second);
    return !is_float(tensor.dtype()) ||
           passes::padding::magnitude_of(tensor.dense()) <= passes::batching::kLargestInput;
  });
}

/// `lengths` is missing for a model that has none.
std::string summary_of(const Batching::Output& output, const Verdict& rows, const Verdict* lengths) {
  if (!output.joins_rows) return "never joined, since " + rows.reason;
  if (!output.masks.empty()) {
    if (output.masks.front().empty()) return "joined at any lengths";
    std::vector<std::string> choices;
    choices.reserve(output.masks.size());
    for (const std::vector<std::string>& masks : output.masks)
      choices.push_back(fmt::format("'{}'", fmt::join(masks, "' and '")));
    return fmt::format("joined at any lengths, with all ones in {}", fmt::join(choices, " or in "));
  }
  std::string summary = "joined at equal sizes";
  if (lengths != nullptr && lengths->reason != rows.reason) summary += " only, since " + lengths->reason;
  if (rows.kind == Verdict::Kind::Unknown) summary += "; rows are taken to be independent, as " + rows.reason;
  return summary;
}

/// Gives the verdicts for the most masks.
std::vector<Verdict> prove_lengths(const Stages& stages, Batching& batching) {
  const std::vector<onnx::Port>& ports = stages.model().graph.outputs;
  Subject subject(stages, batching.length_axes);
  std::vector<Verdict> verdicts;
  for (const Values& masks : subject.possible_masks()) {
    verdicts = subject.prove(masks);
    std::vector<std::string> names;
    for (const Value* mask : masks) names.push_back(subject.name_of(mask));
    std::ranges::sort(names);
    for (size_t i = 0; i < ports.size(); ++i) {
      Batching::Output& output = batching.outputs.at(ports[i].declared.name);
      const auto is_enough = [&](const auto& fewer) { return std::ranges::includes(names, fewer); };
      if (verdicts[i].kind != Verdict::Kind::Same || !output.joins_rows ||
          std::ranges::any_of(output.masks, is_enough))
        continue;
      output.masks.push_back(names);
      output.length_axes = verdicts[i].length_axes;
    }
  }
  batching.covers_lengths = [sizes_fit = subject.coverage()](const Feed& feed) {
    return sizes_fit(feed) && has_modest_floats(feed);
  };
  return verdicts;
}

std::vector<Verdict> prove_rows(const Stages& stages, Batching& batching) {
  Subject subject(stages, {});
  std::vector<Verdict> verdicts = subject.prove({});
  for (size_t i = 0; i < verdicts.size(); ++i) {
    batching.outputs[stages.model().graph.outputs[i].declared.name].joins_rows =
        verdicts[i].kind != Verdict::Kind::MayDiffer;
  }
  batching.covers_rows = subject.coverage();
  return verdicts;
}

}  // namespace

Batching prove_batching(const Stages& stages) {
  const onnx::Model& model = stages.model();
  const auto never = [](const Feed& /*feed*/) { return false; };
  Batching batching{.covers_rows = never, .covers_lengths = never};
  std::vector<ValueInfo> inputs;
  for (const auto& [id, declared] : model.graph.inputs) {
    if (!model.values[id].overridable) inputs.push_back(declared);
  }
  if (inputs.empty() || !std::ranges::all_of(inputs, has_rows)) return batching;

  stages.expect_files_unchanged();
  batching.length_axes = length_axes_of(inputs);
  const std::vector<Verdict> rows = prove_rows(stages, batching);
  const std::vector<Verdict> lengths =
      batching.length_axes.empty() ? std::vector<Verdict>() : prove_lengths(stages, batching);
  for (size_t i = 0; i < rows.size(); ++i) {
    Batching::Output& output = batching.outputs.at(model.graph.outputs[i].declared.name);
    output.summary = summary_of(output, rows[i], lengths.empty() ? nullptr : &lengths[i]);
  }
  return batching;
}

}  // namespace unbent
