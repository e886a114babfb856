#include "onnx/read/graph_reader.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/cancellation.h"
#include "onnx/import/operators/families.h"
#include "onnx/read/declarations.h"
#include "onnx/read/desugar.h"
#include "onnx/read/name_table.h"
#include "onnx/read/wire.h"

namespace unbent::onnx {
namespace {

using Texts = std::vector<std::string_view>;
constexpr int kNewestOpset = 29;

using Opsets = std::map<std::string_view, int>;

/// What calls to functions may expand to, in bytes of nodes. Tensors are read once, and are free.
constexpr size_t kMaxInlinedBytes = size_t{64} << 20;
constexpr size_t kLeastNodeBytes = 128;
/// Exporters repeat small constants thousands of times.
constexpr size_t kLargestSharedConstant = 256;

std::string_view plain_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

/// Adds to `opsets` those that a message lists in a field.
Opsets read_opsets(std::string_view bytes, uint32_t field, Opsets opsets) {
  for (const std::string_view entry : texts_in(bytes, field)) {
    opsets[plain_domain(text_in(entry, OperatorSetIdProto::kDomain))] =
        static_cast<int>(std::clamp<int64_t>(integer_in(entry, OperatorSetIdProto::kVersion), 0, INT32_MAX));
  }
  return opsets;
}

struct Function {
  Texts inputs;
  Texts outputs;
  Texts nodes;
  Texts default_attributes;
  Opsets opsets;
  bool being_inlined = false;
};

struct Scope;

/// An attribute, and where the names in a graph that it holds are looked up.
struct ScopedAttribute {
  RawAttribute raw;
  const Scope* scope;
};

using ScopedAttributes = std::vector<ScopedAttribute>;

struct Scope {
  /// Null for the main graph and for a function.
  const Scope* outer = nullptr;
  const Opsets* opsets = nullptr;
  /// Those of the call to the enclosing function, if there is one.
  const ScopedAttributes* arguments = nullptr;
  NameTable names;

  void define(std::string_view name, ValueId id) {
    if (!names.put(name, id)) fail("the value '{}' is defined twice", name);
  }

  ValueId find(std::string_view name) const {
    if (name.empty()) return kAbsent;
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
      if (const std::optional<ValueId> id = scope->names.find(name)) return *id;
    }
    fail("the value '{}' is not defined", name);
  }
};

/// A NodeProto, one level deep.
struct NodeFields {
  std::string_view op_type, domain, name, overload;
  Texts inputs, outputs, attributes;

  /// Keeps the lists' memory from node to node.
  void parse(std::string_view bytes) {
    op_type = domain = name = overload = {};
    for (Texts* list : {&inputs, &outputs, &attributes}) list->clear();
    for (Message message(bytes); message.next();) {
      const uint32_t field = message.tag_and_type();
      if (message.wire_type() != protozero::pbf_wire_type::length_delimited) {
        message.skip();
        continue;
      }
      const std::string_view text = message.get_text();
      if (field == bytes_field(NodeProto::kInput)) inputs.push_back(text);
      if (field == bytes_field(NodeProto::kOutput)) outputs.push_back(text);
      if (field == bytes_field(NodeProto::kName)) name = text;
      if (field == bytes_field(NodeProto::kOpType)) op_type = text;
      if (field == bytes_field(NodeProto::kAttribute)) attributes.push_back(text);
      if (field == bytes_field(NodeProto::kDomain)) domain = plain_domain(text);
      if (field == bytes_field(NodeProto::kOverload)) overload = text;
    }
  }
};

const ScopedAttribute* find_argument(const ScopedAttributes& arguments, std::string_view name) {
  const auto found =
      std::ranges::find(arguments, name, [](const ScopedAttribute& a) { return a.raw.attribute.name; });
  return found != arguments.end() ? &*found : nullptr;
}

class GraphReader {
 public:
  GraphReader(std::string_view bytes, TensorReader& tensors, Model& model)
      : tensors_(tensors), model_(model), opsets_(read_opsets(bytes, ModelProto::kOpsetImport, {})) {
    for (const std::string_view function : texts_in(bytes, ModelProto::kFunctions)) {
      functions_[{plain_domain(text_in(function, FunctionProto::kDomain)),
                  text_in(function, FunctionProto::kName), text_in(function, FunctionProto::kOverload)}] = {
          .inputs = texts_in(function, FunctionProto::kInput),
          .outputs = texts_in(function, FunctionProto::kOutput),
          .nodes = texts_in(function, FunctionProto::kNode),
          .default_attributes = texts_in(function, FunctionProto::kAttributeProto),
          .opsets = read_opsets(function, FunctionProto::kOpsetImport, opsets_),
      };
    }
  }

  /// `outer` is null for the main graph.
  SourceGraph read_graph(std::string_view bytes, const Scope* outer) {
    Scope scope{outer, outer != nullptr ? outer->opsets : &opsets_,
                outer != nullptr ? outer->arguments : nullptr};
    for (const std::string_view tensor : texts_in(bytes, GraphProto::kInitializer)) {
      poll_cancellation();
      const std::string_view name = text_in(tensor, TensorProto::kName);
      scope.names.put(
          name, add_constant(name, outer == nullptr ? std::make_shared<Tensor>(tensors_.initializer(tensor))
                                                    : read_tensor(tensor, /*sparse=*/false)));
      charge(kLeastNodeBytes);
    }
    for (const std::string_view tensor : texts_in(bytes, GraphProto::kSparseInitializer)) {
      const std::string_view name = text_in(text_in(tensor, SparseTensorProto::kValues), TensorProto::kName);
      scope.names.put(name, add_constant(name, read_tensor(tensor, /*sparse=*/true)));
      charge(kLeastNodeBytes);
    }
    SourceGraph graph;
    for (const std::string_view input : texts_in(bytes, GraphProto::kInput)) read_input(input, scope, graph);
    read_nodes(texts_in(bytes, GraphProto::kNode), scope, graph.nodes);
    for (const std::string_view output : texts_in(bytes, GraphProto::kOutput)) {
      charge(kLeastNodeBytes + output.size());
      graph.outputs.push_back({scope.find(text_in(output, ValueInfoProto::kName)), read_value_info(output)});
    }
    return graph;
  }

 private:
  void charge(size_t bytes) {
    if (calls_ == 0) return;
    inlined_bytes_ += bytes;
    if (inlined_bytes_ > kMaxInlinedBytes)
      fail("its functions expand past the limit of {} bytes of nodes", kMaxInlinedBytes);
  }

  ValueId add_constant(std::string_view name, TensorPtr tensor) {
    const ValueId id = model_.add_value(name);
    model_.values[id].constant = std::move(tensor);
    return id;
  }

  /// All calls to a function share its tensors.
  TensorPtr read_tensor(std::string_view bytes, bool sparse) {
    TensorPtr& tensor = tensors_by_address_[bytes.data()];
    if (!tensor) tensor = std::make_shared<Tensor>(sparse ? tensors_.sparse(bytes) : tensors_.dense(bytes));
    return tensor;
  }

  void read_input(std::string_view bytes, Scope& scope, SourceGraph& graph) {
    charge(kLeastNodeBytes + bytes.size());
    const std::string_view name = text_in(bytes, ValueInfoProto::kName);
    const std::optional<ValueId> found = scope.names.find(name);
    if (!found || !model_.values[*found].is_static()) {
      graph.inputs.push_back({model_.add_value(name), read_value_info(bytes)});
      scope.define(name, graph.inputs.back().id);
    } else if (scope.outer == nullptr) {
      // Old files list the initializers of a subgraph among its inputs too, where nothing can feed them.
      model_.values[*found].overridable = true;
      graph.inputs.push_back({*found, read_value_info(bytes)});
    }
  }

  void add_attribute(std::string_view bytes, const Scope& scope, ScopedAttributes& attributes) {
    RawAttribute raw = read_attribute(bytes);
    charge(raw.size);
    if (raw.reference.empty()) return attributes.push_back({std::move(raw), &scope});
    if (scope.arguments == nullptr)
      fail("attribute '{}' refers to that of a function, outside one", raw.attribute.name);
    if (const ScopedAttribute* argument = find_argument(*scope.arguments, raw.reference)) {
      attributes.push_back(*argument);
      attributes.back().raw.attribute.name = raw.attribute.name;
      charge(argument->raw.size);
    }
  }

  Attribute finish_attribute(RawAttribute raw) {
    if (raw.holds != RawAttribute::Holds::Content) {
      raw.attribute.content = read_tensor(raw.message, raw.holds == RawAttribute::Holds::SparseTensor);
    }
    return std::move(raw.attribute);
  }

  ValueId add_constant_node(const NodeFields& fields, const Scope& scope) {
    ScopedAttributes attributes;
    for (const std::string_view bytes : fields.attributes) add_attribute(bytes, scope, attributes);
    if (attributes.size() != 1)
      fail("the Constant '{}' has {} values", fields.outputs.front(), attributes.size());
    return add_constant(fields.outputs.front(),
                        constant_from(finish_attribute(std::move(attributes.front().raw))));
  }

  void read_constant(const NodeFields& fields, Scope& scope) {
    if (fields.outputs.size() != 1) fail("a Constant has one output, not {}", fields.outputs.size());
    if (!fields.inputs.empty()) fail("the Constant '{}' has inputs", fields.outputs.front());
    // In a function, the same bytes may refer to different arguments.
    const bool is_shared = scope.arguments == nullptr && fields.attributes.size() == 1 &&
                           fields.attributes.front().size() <= kLargestSharedConstant;
    std::optional<ValueId> id = is_shared ? small_constants_.find(fields.attributes.front()) : std::nullopt;
    if (!id) id = add_constant_node(fields, scope);
    if (is_shared) small_constants_.put(fields.attributes.front(), *id);
    scope.define(fields.outputs.front(), *id);
  }

  /// Defines all the names before it looks any up, since the nodes may be in any order.
  void read_nodes(const Texts& messages, Scope& scope, std::vector<SourceNode>& nodes) {
    if (++depth_ > kMaxNesting) fail("subgraphs and functions nest past the limit of {} levels", kMaxNesting);
    scope.names.reserve(messages.size());
    if (depth_ == 1) model_.values.reserve(model_.values.size() + messages.size());
    NodeFields fields;
    std::vector<std::pair<std::string_view, ValueIds>> pending;
    for (const std::string_view bytes : messages) {
      poll_cancellation();
      fields.parse(bytes);
      charge(kLeastNodeBytes + sizeof(ValueId) * (fields.inputs.size() + fields.outputs.size()));
      if (fields.op_type == "Constant" && fields.domain.empty()) {
        read_constant(fields, scope);
        continue;
      }
      ValueIds& outputs = pending.emplace_back(bytes, ValueIds()).second;
      for (const std::string_view name : fields.outputs) {
        outputs.push_back(name.empty() ? kAbsent : model_.add_value(name));
        if (!name.empty()) scope.define(name, outputs.back());
      }
    }
    if (nodes.empty()) nodes.reserve(pending.size());
    for (auto& [bytes, outputs] : pending) {
      poll_cancellation();
      fields.parse(bytes);
      read_node(fields, std::move(outputs), scope, nodes);
    }
    --depth_;
  }

  void read_node(const NodeFields& fields, ValueIds outputs, const Scope& scope,
                 std::vector<SourceNode>& nodes) {
    SourceNode node{.op_type = fields.op_type,
                    .domain = fields.domain,
                    .name = fields.name,
                    .outputs = std::move(outputs)};
    ScopedAttributes attributes;
    try {
      node.inputs.reserve(fields.inputs.size());
      for (const std::string_view name : fields.inputs) node.inputs.push_back(scope.find(name));
      for (const std::string_view bytes : fields.attributes) add_attribute(bytes, scope, attributes);
    } catch (const Error& error) {
      model_.blame(node, error.what());
    }
    while (!node.inputs.empty() && node.inputs.back() == kAbsent) node.inputs.pop_back();
    // A function may be there for engines that lack the plugin.
    const bool is_custom = model_.plugins.find(node.domain, node.op_type) != nullptr;
    const auto called = functions_.find({node.domain, node.op_type, fields.overload});
    if (called != functions_.end() && !is_custom)
      return inline_call(node, std::move(attributes), called->second, nodes);
    const auto opset = scope.opsets->find(node.domain);
    if (opset == scope.opsets->end() && node.domain.empty())
      fail("the model does not say which opset it uses");
    node.opset = opset != scope.opsets->end() ? opset->second : 1;
    // A later opset may give an operator another meaning.
    if (node.domain.empty() && node.opset > kNewestOpset)
      fail("the model uses opset {}, but this release reads opsets up to {}; export it for an older one",
           node.opset, kNewestOpset);
    if (const Operator* found = find_operator(node.domain, node.op_type, node.opset))
      node.import = found->import;
    if (is_custom) node.import = import_custom;
    for (ScopedAttribute& attribute : attributes) {
      if (attribute.raw.holds == RawAttribute::Holds::Graph) {
        node.graphs.push_back(read_graph(attribute.raw.message, attribute.scope));
        node.graphs.back().role = attribute.raw.attribute.name;
        node.attributes.push_back({.name = attribute.raw.attribute.name});
      } else {
        node.attributes.push_back(finish_attribute(std::move(attribute.raw)));
      }
    }
    desugar(model_, std::move(node), nodes);
  }

  void inline_call(const SourceNode& node, ScopedAttributes arguments, Function& function,
                   std::vector<SourceNode>& nodes) {
    if (function.being_inlined) fail("the function '{}' is recursive", node.op_type);
    if (node.inputs.size() > function.inputs.size() || node.outputs.size() > function.outputs.size()) {
      model_.blame(node, fmt::format("the function has {} inputs and {} outputs; found {} and {}",
                                     function.inputs.size(), function.outputs.size(), node.inputs.size(),
                                     node.outputs.size()));
    }
    function.being_inlined = true;
    ++calls_;
    charge(kLeastNodeBytes * node.outputs.size());
    Scope scope{.opsets = &function.opsets, .arguments = &arguments};
    // They come after the call's own attributes, which are found first.
    for (const std::string_view bytes : function.default_attributes) add_attribute(bytes, scope, arguments);
    charge(sizeof(ValueId) * function.inputs.size());
    for (size_t i = 0; i < function.inputs.size(); ++i) {
      scope.define(function.inputs[i], i < node.inputs.size() ? node.inputs[i] : kAbsent);
    }
    read_nodes(function.nodes, scope, nodes);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      nodes.push_back(
          {.op_type = "Identity", .inputs = {scope.find(function.outputs[i])}, .outputs = {node.outputs[i]}});
    }
    --calls_;
    function.being_inlined = false;
  }

  TensorReader& tensors_;
  Model& model_;
  Opsets opsets_;
  /// By domain, name and overload.
  std::map<std::array<std::string_view, 3>, Function> functions_;
  std::unordered_map<const char*, TensorPtr> tensors_by_address_;
  /// By the bytes of their attribute.
  NameTable small_constants_;
  int depth_ = 0;
  int calls_ = 0;
  size_t inlined_bytes_ = 0;
};

}  // namespace

void read_graphs(std::string_view model_bytes, TensorReader& tensors, Model& model) {
  model.graph =
      GraphReader(model_bytes, tensors, model).read_graph(text_in(model_bytes, ModelProto::kGraph), nullptr);
}

}  // namespace unbent::onnx
