#pragma once

#include <unbent/session.h>

#include <string_view>

#include "onnx/plugins.h"
#include "onnx/read/model_files.h"

// A model in ONNX's own terms, normalised: functions are inlined, Scan and SequenceMap are Loops,
// Constant and Identity nodes are gone, and the nodes that the outputs need are in running order.
// Names and large tensors are views of the model's bytes.

namespace unbent::onnx {

class Context;
struct SourceGraph;

/// An index into `Model::values`.
using ValueId = int;
using ValueIds = std::vector<ValueId>;
inline constexpr ValueId kAbsent = -1;

using TensorPtr = std::shared_ptr<const Tensor>;

struct Attribute {
  /// Holds nothing for a graph, and for a kind that no operator reads.
  using Content = std::variant<std::monostate, int64_t, float, std::string_view, TensorPtr,
                               std::vector<int64_t>, std::vector<float>, std::vector<std::string_view>>;

  std::string_view name;
  Content content;
};

/// The nodes that can be run on their own, between two compiled stages.
enum class Control : uint8_t {
  None,
  /// Its graphs are the branches for true and false.
  If,
  /// Its graph is the body. It has at least two inputs, and an output for each result of the body but the
  /// first.
  Loop,
  /// Takes the element at a position of a sequence.
  Element,
};

struct SourceNode {
  std::string_view op_type;
  std::string_view domain;
  std::string_view name;
  int opset = 0;
  /// Null for an unsupported operator.
  void (*import)(Context&) = nullptr;
  Control control = Control::None;
  ValueIds inputs;
  ValueIds outputs;
  std::vector<Attribute> attributes;
  std::vector<SourceGraph> graphs;

  /// Null if there is none.
  const Attribute* find(std::string_view attribute) const;
};

struct Port {
  ValueId id = kAbsent;
  ValueInfo declared;
};

struct SourceGraph {
  /// Of the attribute that holds it.
  std::string_view role;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<SourceNode> nodes;
  /// What it uses of the graphs around it, static values aside. Sorted.
  ValueIds captures;
};

struct SourceValue {
  std::string_view name;
  TensorPtr constant;
  /// Whether `constant` is only the default of an input.
  bool overridable = false;
  /// The index in `Model::static_nodes` of the node that makes it.
  int static_node = -1;
  bool used = false;

  /// Whether it depends on nothing that a run is given.
  bool is_static() const { return static_node >= 0 || (constant && !overridable); }
};

struct Model {
  SourceGraph graph;
  std::vector<SourceValue> values;
  /// The nodes of any graph that depend on constants alone. Each stage imports those that it
  /// needs, so their results never pass between stages as data.
  std::vector<SourceNode> static_nodes;
  ModelMetadata metadata;
  EngineSettings engine;
  Plugins plugins;
  /// For the random operators that have none.
  std::optional<uint64_t> seed;

  std::shared_ptr<const void> bytes_owner;
  std::vector<MappedFile> mapped_files;

  ValueId add_value(std::string_view name);
  /// The node's name, or else its operator and first output.
  std::string name_of(const SourceNode& node) const;
  /// Throws Error with the node's name and operator before the message.
  [[noreturn]] void blame(const SourceNode& node, std::string_view message) const;
};

/// The node's inputs that are present, and what its graphs capture. There may be repeats.
ValueIds uses_of(const SourceNode& node);

/// The values, static ones aside, that exist before the node at `position` and are used from it on. Sorted.
ValueIds live_values(const Model& model, const SourceGraph& graph, size_t position);

}  // namespace unbent::onnx
