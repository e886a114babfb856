#include "onnx/write/excerpts.h"

#include <algorithm>
#include <protozero/pbf_writer.hpp>

#include "base/check.h"
#include "base/elements.h"
#include "onnx/read/wire.h"
#include "onnx/write/writer.h"

namespace unbent::onnx {
namespace {

using Writer = protozero::pbf_writer;

void add_text(Writer& writer, uint32_t field, std::string_view text) {
  writer.add_bytes(field, text.data(), text.size());
}

/// The names that a node and its subgraphs read from outside.
std::vector<std::string_view> uses_of(std::string_view node) {
  std::vector<std::string_view> uses = texts_in(node, NodeProto::kInput);
  for (const std::string_view attribute : texts_in(node, NodeProto::kAttribute)) {
    const std::string_view graph = text_in(attribute, AttributeProto::kG);
    std::set<std::string_view> free;
    for (const std::string_view output : texts_in(graph, GraphProto::kOutput))
      free.insert(text_in(output, ValueInfoProto::kName));
    for (const std::string_view inner : texts_in(graph, GraphProto::kNode)) {
      for (const std::string_view name : uses_of(inner)) free.insert(name);
    }
    for (const std::string_view inner : texts_in(graph, GraphProto::kNode)) {
      for (const std::string_view name : texts_in(inner, NodeProto::kOutput)) free.erase(name);
    }
    for (const std::string_view input : texts_in(graph, GraphProto::kInput))
      free.erase(text_in(input, ValueInfoProto::kName));
    for (const std::string_view initializer : texts_in(graph, GraphProto::kInitializer))
      free.erase(text_in(initializer, TensorProto::kName));
    uses.insert(uses.end(), free.begin(), free.end());
  }
  std::erase(uses, "");
  return uses;
}

/// Nothing for an absent or empty value, which does not tell its type.
std::optional<std::string> value_info(std::string_view name, const Datum& value) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) {
    const std::vector<ValueInfo::Dimension> shape(tensor->shape().begin(), tensor->shape().end());
    return write_value_info({std::string(name), tensor->dtype(), shape});
  }
  const auto* sequence = std::get_if<Sequence>(&value);
  if (sequence == nullptr || sequence->empty()) return std::nullopt;
  return write_value_info(
      {.name = std::string(name), .dtype = sequence->front().dtype(), .is_sequence = true});
}

const Tensor* as_sizes(const Datum& value) {
  const auto* tensor = std::get_if<Tensor>(&value);
  return tensor != nullptr && tensor->dtype() == DType::I64 && tensor->rank() <= 1 &&
                 tensor->count() <= kMaxRank
             ? tensor
             : nullptr;
}

}  // namespace

Excerpts::Excerpts(std::string_view model, TensorReader& tensors) : model_(model), tensors_(tensors) {
  const std::string_view graph = text_in(model, ModelProto::kGraph);
  for (const std::string_view input : texts_in(graph, GraphProto::kInput))
    inputs_[text_in(input, ValueInfoProto::kName)] = input;
  for (const std::string_view output : texts_in(graph, GraphProto::kOutput))
    outputs_.insert(text_in(output, ValueInfoProto::kName));
  for (const std::string_view initializer : texts_in(graph, GraphProto::kInitializer))
    initializers_[text_in(initializer, TensorProto::kName)] = initializer;
  std::vector<Node> nodes;
  for (const std::string_view node : texts_in(graph, GraphProto::kNode))
    nodes.push_back({node, uses_of(node), texts_in(node, NodeProto::kOutput)});
  sort(std::move(nodes));
}

void Excerpts::sort(std::vector<Node> nodes) {
  std::set<std::string_view> awaited;
  for (const Node& node : nodes) awaited.insert(node.outputs.begin(), node.outputs.end());
  const auto is_static = [&](std::string_view name) {
    return producers_.contains(name) ? nodes_[producers_[name]].is_static
                                     : initializers_.contains(name) || !inputs_.contains(name);
  };
  for (size_t before = SIZE_MAX; nodes_.size() != before;) {
    before = nodes_.size();
    std::erase_if(nodes, [&](const Node& node) {
      if (std::ranges::any_of(node.uses, [&](std::string_view name) { return awaited.contains(name); }))
        return false;
      const bool fixed = std::ranges::all_of(node.uses, is_static);
      for (const std::string_view output : node.outputs) {
        awaited.erase(output);
        producers_[output] = nodes_.size();
      }
      nodes_.emplace_back(node).is_static = fixed;
      return true;
    });
  }
}

Excerpts::Names Excerpts::crossing(size_t position) const {
  std::set<std::string_view> wanted = outputs_;
  for (const Node& node : std::span(nodes_).subspan(position))
    wanted.insert(node.uses.begin(), node.uses.end());
  Names names;
  for (const Node& node : std::span(nodes_).first(position)) {
    for (const std::string_view output : node.outputs) {
      if (wanted.contains(output) && (!node.is_static || outputs_.contains(output)))
        names.emplace_back(output);
    }
  }
  return names;
}

std::string Excerpts::self_contained(std::string_view initializer) const {
  const bool external = integer_in(initializer, TensorProto::kDataLocation) == 1;
  return external ? write_tensor(text_in(initializer, TensorProto::kName), tensors_.dense(initializer))
                  : std::string(initializer);
}

Excerpts::Excerpt Excerpts::cut(const Feed& given, const Names& outputs) const {
  Excerpt excerpt;
  std::string graph = field(GraphProto::kName, "excerpt");
  Writer writer(graph);
  std::set<size_t> kept;
  std::set<std::string_view> seen;
  for (std::vector<std::string_view> pending(outputs.begin(), outputs.end()); !pending.empty();) {
    const std::string_view name = pending.back();
    pending.pop_back();
    if (!seen.insert(name).second) continue;
    const auto value = given.find(std::string(name));
    const bool is_input = inputs_.contains(name);
    const std::optional<std::string> info =
        value == given.end() ? std::nullopt : value_info(name, value->second);
    if (info && !is_input && as_sizes(value->second) != nullptr) {
      add_text(writer, GraphProto::kInitializer, write_tensor(name, *as_sizes(value->second)));
    } else if (info || (is_input && !initializers_.contains(name))) {
      add_text(writer, GraphProto::kInput, is_input ? inputs_.at(name) : std::string_view(*info));
      if (value != given.end()) excerpt.feed.insert(*value);
    } else if (initializers_.contains(name)) {
      add_text(writer, GraphProto::kInitializer, self_contained(initializers_.at(name)));
    } else if (producers_.contains(name) && kept.insert(producers_.at(name)).second) {
      const Node& node = nodes_[producers_.at(name)];
      pending.insert(pending.end(), node.uses.begin(), node.uses.end());
    }
  }
  for (const size_t index : kept) {
    const Node& node = nodes_[index];
    add_text(writer, GraphProto::kNode, node.bytes);
    const std::string_view name = text_in(node.bytes, NodeProto::kName);
    if (!node.is_static)
      excerpt.nodes.emplace_back(name.empty() ? text_in(node.bytes, NodeProto::kOpType) : name);
  }
  for (const std::string& output : outputs)
    add_text(writer, GraphProto::kOutput, field(ValueInfoProto::kName, output));
  for (const std::string_view sparse :
       texts_in(text_in(model_, ModelProto::kGraph), GraphProto::kSparseInitializer))
    add_text(writer, GraphProto::kSparseInitializer, sparse);
  if (graph.size() > INT32_MAX)
    fail("cannot cut out {} bytes of a model: one ONNX file holds 2 GB at most", graph.size());

  Writer model(excerpt.bytes);
  model.add_int64(ModelProto::kIrVersion, std::max<int64_t>(integer_in(model_, ModelProto::kIrVersion), 4));
  add_text(model, ModelProto::kGraph, graph);
  for (const uint32_t field : {ModelProto::kOpsetImport, ModelProto::kFunctions}) {
    for (const std::string_view entry : texts_in(model_, field)) add_text(model, field, entry);
  }
  return excerpt;
}

}  // namespace unbent::onnx
