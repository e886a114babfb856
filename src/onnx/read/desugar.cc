#include "onnx/read/desugar.h"

#include <algorithm>
#include <utility>

#include "onnx/import/operators/control_flow.h"
#include "onnx/import/operators/flex_attention.h"
#include "onnx/import/unread.h"
#include "onnx/read/searches.h"

namespace unbent::onnx {
namespace {

using Nodes = std::vector<SourceNode>;

void expect_count(std::string_view what, size_t expected, size_t found) {
  if (expected != found) fail("expected {} {}, found {}", expected, what, found);
}

SourceGraph take_graph(SourceNode& node, std::string_view role) {
  const auto found = std::ranges::find(node.graphs, role, &SourceGraph::role);
  if (found == node.graphs.end()) fail("attribute '{}' is missing, or is not a graph", role);
  return std::move(*found);
}

/// Missing outputs are unnamed.
void pad_outputs(SourceNode& node, size_t count) {
  if (node.outputs.size() > count) expect_count("outputs", count, node.outputs.size());
  node.outputs.resize(count, kAbsent);
}

/// One number for each of `count` things; zeros if the attribute is missing.
std::vector<int64_t> one_each(const SourceNode& node, std::string_view name, size_t count) {
  const Attribute* attribute = node.find(name);
  if (attribute == nullptr) return std::vector<int64_t>(count);
  const auto* list = std::get_if<std::vector<int64_t>>(&attribute->content);
  if (list == nullptr || list->size() != count)
    fail("attribute '{}' must be a list of {} integers", name, count);
  return *list;
}

/// The form of a Scan from opset 9 on.
struct Scan {
  ValueIds states;
  ValueIds inputs;
  /// States, then scan outputs.
  ValueIds outputs;
  std::vector<int64_t> input_axes, input_directions, output_axes, output_directions;
  SourceGraph body;
};

/// Makes the nodes that one node stands for. They bear its name.
class Expander {
 public:
  Expander(Model& model, SourceNode& node) : model_(model), node_(node) {}

  void expand_if(Nodes& nodes) {
    refuse_unread(model_, node_, {1, "else_branch then_branch"});
    SourceNode branch = like_node(import_if, node_.inputs, {});
    branch.control = Control::If;
    branch.graphs.push_back(take_graph(node_, "then_branch"));
    branch.graphs.push_back(take_graph(node_, "else_branch"));
    expect_count("input", 1, node_.inputs.size());
    expect_count("outputs of else_branch", branch.graphs[0].outputs.size(), branch.graphs[1].outputs.size());
    for (const SourceGraph& graph : branch.graphs) expect_count("inputs of a branch", 0, graph.inputs.size());
    pad_outputs(node_, branch.graphs[0].outputs.size());
    branch.outputs = node_.outputs;
    nodes.push_back(std::move(branch));
  }

  void expand_loop(Nodes& nodes) {
    refuse_unread(model_, node_, {kAnyNumber, "body"});
    SourceGraph body = take_graph(node_, "body");
    node_.inputs.resize(std::max({node_.inputs.size(), body.inputs.size(), size_t{2}}), kAbsent);
    expect_count("inputs of the body", node_.inputs.size(), body.inputs.size());
    if (body.outputs.size() + 1 < body.inputs.size()) {
      expect_count("or more outputs of the body", body.inputs.size() - 1, body.outputs.size());
    }
    pad_outputs(node_, body.outputs.size() - 1);
    add_loop(nodes, node_.inputs, node_.outputs, std::move(body));
  }

  void expand_scan(Nodes& nodes) {
    const bool batched = node_.opset < 9;
    refuse_unread(model_, node_,
                  {kAnyNumber, batched ? "body directions num_scan_inputs"
                                       : "body num_scan_inputs scan_input_axes scan_input_directions "
                                         "scan_output_axes scan_output_directions"});
    const std::span<const ValueId> inputs =
        std::span(node_.inputs).subspan(batched && !node_.inputs.empty() ? 1 : 0);
    const Attribute* attribute = node_.find("num_scan_inputs");
    const int64_t* scanned = attribute != nullptr ? std::get_if<int64_t>(&attribute->content) : nullptr;
    if (scanned == nullptr || *scanned < 1 || *scanned > std::ssize(inputs)) {
      fail("attribute 'num_scan_inputs' must be from 1 to {}", inputs.size());
    }
    Scan scan{.states = {inputs.begin(), inputs.end() - *scanned},
              .inputs = {inputs.end() - *scanned, inputs.end()},
              .body = take_graph(node_, "body")};
    expect_count("inputs of the body", inputs.size(), scan.body.inputs.size());
    if (scan.body.outputs.size() < scan.states.size()) {
      expect_count("or more outputs of the body", scan.states.size(), scan.body.outputs.size());
    }
    pad_outputs(node_, scan.body.outputs.size());
    scan.outputs = node_.outputs;
    const size_t collected = scan.outputs.size() - scan.states.size();
    scan.input_axes = one_each(node_, "scan_input_axes", *scanned);
    scan.input_directions = one_each(node_, batched ? "directions" : "scan_input_directions", *scanned);
    scan.output_axes = one_each(node_, "scan_output_axes", collected);
    scan.output_directions = one_each(node_, "scan_output_directions", collected);
    add_scan(nodes, batched ? over_batch(std::move(scan), node_.inputs.front()) : std::move(scan));
  }

  void expand_sequence_map(Nodes& nodes) {
    refuse_unread(model_, node_, {kAnyNumber, "body"});
    SourceGraph body = take_graph(node_, "body");
    expect_count("inputs of the body", node_.inputs.size(), body.inputs.size());
    pad_outputs(node_, body.outputs.size());
    const std::vector<Port> elements = std::exchange(body.inputs, {});
    const ValueId iteration = make_loop_body(body);
    for (size_t i = 0; i < elements.size(); ++i) {
      body.nodes.push_back(like_node(import_mapped_element, {node_.inputs[i], iteration}, {elements[i].id}));
      body.nodes.back().control = Control::Element;
    }
    ValueIds inputs = {add(nodes, import_mapped_length, node_.inputs), kAbsent};
    for (Port& output : std::span(body.outputs).subspan(1)) {
      inputs.push_back(add(nodes, import_sequence_empty, {}));
      body.inputs.push_back({new_value()});
      output = {add(body.nodes, import_sequence_insert, {body.inputs.back().id, output.id})};
    }
    add_loop(nodes, std::move(inputs), node_.outputs, std::move(body));
  }

  void expand_flex_attention(Nodes& nodes) {
    refuse_unread(model_, node_, {3, "prob_mod scale score_mod softmax_precision"});
    expect_count("inputs", 3, node_.inputs.size());
    pad_outputs(node_, 1);
    const auto step = [&](Import import, ValueId operand, ValueId result) {
      nodes.push_back(like_node(import, node_.inputs, {result}));
      nodes.back().inputs.push_back(operand);
      nodes.back().attributes = node_.attributes;
      return result;
    };
    const ValueId scores = add_modifier(nodes, "score_mod", step(import_flex_scores, kAbsent, new_value()));
    const ValueId weights = add_modifier(nodes, "prob_mod", step(import_flex_softmax, scores, new_value()));
    step(import_flex_mixture, weights, node_.outputs.front());
  }

 private:
  using Import = void (*)(Context&);

  /// Inlines a graph of one input and one output, if the node has it, and returns what it makes of `value`.
  ValueId add_modifier(Nodes& nodes, std::string_view role, ValueId value) {
    if (node_.find(role) == nullptr) return value;
    SourceGraph graph = take_graph(node_, role);
    expect_count(fmt::format("input of {}", role), 1, graph.inputs.size());
    expect_count(fmt::format("output of {}", role), 1, graph.outputs.size());
    nodes.push_back({.op_type = "Identity", .inputs = {value}, .outputs = {graph.inputs.front().id}});
    std::ranges::move(graph.nodes, std::back_inserter(nodes));
    return graph.outputs.front().id;
  }

  ValueId new_value() { return model_.add_value("..."); }

  SourceNode like_node(Import import, ValueIds inputs, ValueIds outputs) const {
    return {.op_type = node_.op_type,
            .name = node_.name,
            .opset = node_.opset,
            .import = import,
            .inputs = std::move(inputs),
            .outputs = std::move(outputs)};
  }

  ValueId add(Nodes& nodes, Import import, ValueIds inputs) {
    nodes.push_back(like_node(import, std::move(inputs), {new_value()}));
    return nodes.back().outputs.front();
  }

  void add_along(Nodes& nodes, Import import, ValueIds inputs, ValueId output, int64_t axis,
                 int64_t reverse) {
    nodes.push_back(like_node(import, std::move(inputs), {output}));
    nodes.back().attributes = {{"axis", axis}, {"reverse", reverse}};
  }

  void add_loop(Nodes& nodes, ValueIds inputs, ValueIds outputs, SourceGraph body) {
    nodes.push_back(like_node(import_loop, std::move(inputs), std::move(outputs)));
    nodes.back().control = Control::Loop;
    nodes.back().graphs.push_back(std::move(body));
  }

  /// Adds the iteration, which it returns, and a condition that stays true.
  ValueId make_loop_body(SourceGraph& body) {
    body.inputs.insert(body.inputs.begin(), {{new_value()}, {new_value()}});
    body.outputs.insert(body.outputs.begin(), {body.inputs[1].id});
    return body.inputs[0].id;
  }

  void add_scan(Nodes& nodes, Scan scan) {
    SourceGraph& body = scan.body;
    const size_t states = scan.states.size();
    const std::vector<Port> slices(body.inputs.begin() + std::ssize(scan.states), body.inputs.end());
    body.inputs.resize(states);
    const ValueId iteration = make_loop_body(body);
    for (size_t i = 0; i < slices.size(); ++i) {
      add_along(body.nodes, import_scan_slice, {scan.inputs[i], iteration}, slices[i].id, scan.input_axes[i],
                scan.input_directions[i]);
    }
    ValueIds inputs = {add(nodes, import_scan_length, scan.inputs), kAbsent};
    nodes.back().attributes = {{"axes", scan.input_axes}};
    inputs.insert(inputs.end(), scan.states.begin(), scan.states.end());
    for (size_t i = 0; i < scan.output_axes.size(); ++i) {
      const ValueId stacked = new_value();
      add_along(nodes, import_scan_output, {stacked}, std::exchange(scan.outputs[states + i], stacked),
                scan.output_axes[i], scan.output_directions[i]);
    }
    add_loop(nodes, std::move(inputs), std::move(scan.outputs), std::move(body));
  }

  /// In opset 8 every input has a batch axis first, and `lengths` may cut each item's sequence short.
  Scan over_batch(Scan item, ValueId lengths) {
    Scan batch{.outputs = item.outputs};
    SourceGraph& body = batch.body;
    const auto slice_of = [&](ValueId whole) {
      batch.inputs.push_back(whole);
      return body.inputs.emplace_back(new_value()).id;
    };
    for (ValueId& state : item.states) state = slice_of(state);
    for (ValueId& input : item.inputs) input = slice_of(input);
    const ValueId untrimmed = item.inputs.front();
    if (lengths != kAbsent) {
      const ValueId length = slice_of(lengths);
      for (ValueId& input : item.inputs) input = add(body.nodes, import_scan_trim, {input, length});
    }
    for (size_t i = 0; i < item.outputs.size(); ++i) {
      const ValueId output = item.outputs[i] = new_value();
      const bool is_state = i < item.states.size();
      body.outputs.push_back({is_state ? output : add(body.nodes, import_scan_pad, {output, untrimmed})});
    }
    add_scan(body.nodes, std::move(item));
    batch.input_axes = batch.input_directions = std::vector<int64_t>(batch.inputs.size());
    batch.output_axes = batch.output_directions = std::vector<int64_t>(batch.outputs.size());
    return batch;
  }

  Model& model_;
  SourceNode& node_;
};

}  // namespace

void desugar(Model& model, SourceNode node, Nodes& nodes) {
  const bool is_flex =
      node.domain == "ai.onnx.preview" && node.op_type == "FlexAttention" && node.import == nullptr;
  const bool searches = is_search(node) && node.import == nullptr;
  if (!node.domain.empty() && !is_flex && !searches) return nodes.push_back(std::move(node));
  try {
    if (searches) return expand_search(model, node, nodes);
    Expander expander(model, node);
    if (is_flex) return expander.expand_flex_attention(nodes);
    if (node.op_type == "If") return expander.expand_if(nodes);
    if (node.op_type == "Loop") return expander.expand_loop(nodes);
    if (node.op_type == "Scan") return expander.expand_scan(nodes);
    if (node.op_type == "SequenceMap") return expander.expand_sequence_map(nodes);
    if (node.op_type == "SequenceAt") node.control = Control::Element;
    if (node.op_type == "Identity") {
      refuse_unread(model, node, {1});
      node.inputs.resize(std::max<size_t>(node.inputs.size(), 1), kAbsent);
      expect_count("input", 1, node.inputs.size());
      expect_count("output", 1, node.outputs.size());
    }
  } catch (const Error& error) {
    model.blame(node, error.what());
  }
  nodes.push_back(std::move(node));
}

}  // namespace unbent::onnx
