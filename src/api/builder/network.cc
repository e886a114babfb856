#include <unbent/network.h>

#include <algorithm>
#include <set>

#include "base/check.h"
#include "base/elements.h"
#include "onnx/write/writer.h"

namespace unbent::build {
namespace {

using onnx::field;
using onnx::integer_field;

constexpr int kIrVersion = 11;
constexpr int kOpset = 23;
/// Starts the names that we make up, and no others.
constexpr char kOwnName = '#';

/// The content and the type of an AttributeProto.
struct AttributeWriter {
  static std::string typed(int type, const std::string& content) {
    return content + integer_field(onnx::AttributeProto::kType, type);
  }

  template <class T, class Write>
  static std::string list(int type, const std::vector<T>& elements, Write write) {
    std::string content;
    for (const T& element : elements) content += write(element);
    return typed(type, content);
  }

  std::string operator()(double real) const {
    return typed(onnx::AttributeType::kFloat,
                 onnx::real_field(onnx::AttributeProto::kF, static_cast<float>(real)));
  }
  std::string operator()(int64_t integer) const {
    return typed(onnx::AttributeType::kInt, integer_field(onnx::AttributeProto::kI, integer));
  }
  std::string operator()(const std::string& text) const {
    return typed(onnx::AttributeType::kString, field(onnx::AttributeProto::kS, text));
  }
  std::string operator()(const Tensor& tensor) const {
    return typed(onnx::AttributeType::kTensor,
                 field(onnx::AttributeProto::kT, onnx::write_tensor("", tensor)));
  }
  std::string operator()(const Subgraph& graph) const {
    return typed(onnx::AttributeType::kGraph, field(onnx::AttributeProto::kG, graph.bytes));
  }
  std::string operator()(const std::vector<double>& reals) const {
    return list(onnx::AttributeType::kFloats, reals, [](double real) {
      return onnx::real_field(onnx::AttributeProto::kFloats, static_cast<float>(real));
    });
  }
  std::string operator()(const std::vector<int64_t>& integers) const {
    return list(onnx::AttributeType::kInts, integers,
                [](int64_t integer) { return integer_field(onnx::AttributeProto::kInts, integer); });
  }
  std::string operator()(const std::vector<std::string>& texts) const {
    return list(onnx::AttributeType::kStrings, texts,
                [](const std::string& text) { return field(onnx::AttributeProto::kStrings, text); });
  }
};

Tensor scalar_of(int64_t number, DType dtype) {
  const bool fits = is_float(dtype) || (dtype != DType::String && wrap_to(dtype, number) == number &&
                                        (number >= 0 || is_signed_integer(dtype)));
  if (!fits) fail("expected a number that {} can hold, found {}", dtype, number);
  return from_integers(dtype, {}, std::span(&number, 1));
}

Tensor scalar_of(double number, DType dtype) {
  if (!is_float(dtype))
    fail("expected an integer to go with {}, found the float {}; cast the tensor first", dtype, number);
  return from_reals(dtype, {}, std::span(&number, 1));
}

Tensor tensor_of(const Operand& operand, std::optional<DType> dtype) {
  if (const auto* truth = std::get_if<bool>(&operand.held))
    return scalar_of(int64_t{*truth ? 1 : 0}, dtype.value_or(DType::Bool));
  if (const auto* integer = std::get_if<int64_t>(&operand.held))
    return scalar_of(*integer, dtype.value_or(DType::I64));
  if (const auto* real = std::get_if<double>(&operand.held))
    return scalar_of(*real, dtype.value_or(DType::F32));
  const auto* tensor = std::get_if<Tensor>(&operand.held);
  if (tensor == nullptr)
    fail("expected a tensor or a number, found {}", operand.is_absent() ? "nothing" : "a value of a network");
  if (dtype && *dtype != tensor->dtype())
    fail("expected a constant of {}, found {}", *dtype, tensor->dtype());
  return *tensor;
}

}  // namespace

struct NetworkState : std::enable_shared_from_this<NetworkState> {
  /// A graph that is being written.
  struct Scope {
    int id = 0;
    std::string bytes;
  };

  std::function<std::string()> locate;
  /// The main graph first.
  std::vector<Scope> scopes{1};
  std::set<std::string> ports;
  std::set<std::string> domains{""};
  int count = 0;

  std::string new_name() { return kOwnName + std::to_string(++count); }

  Value value(std::string name, std::optional<DType> dtype, int scope) {
    Value made;
    made.state_ = shared_from_this();
    made.name_ = std::move(name);
    made.dtype_ = dtype;
    made.scope_ = scope;
    return made;
  }

  Value constant(const Tensor& tensor) {
    Value made = value(new_name(), tensor.dtype(), 0);
    scopes.front().bytes += field(onnx::GraphProto::kInitializer, onnx::write_tensor(made.name_, tensor));
    return made;
  }

  Value resolve(const Operand& operand) {
    const auto* given = std::get_if<Value>(&operand.held);
    if (given == nullptr) return constant(tensor_of(operand, std::nullopt));
    if (given->state_.get() != this) fail("expected a value of this network, found one of another");
    if (std::ranges::count(scopes, given->scope_, &Scope::id) == 0) {
      fail("a value that was made in a loop or a branch is used outside it; return it from there");
    }
    return *given;
  }

  void add_node(std::string_view type, const Operands& inputs, const Attributes& attributes,
                const Values& outputs) {
    const size_t split = type.rfind("::");
    const std::string_view domain = split == std::string_view::npos ? "" : type.substr(0, split);
    if (split != std::string_view::npos) type.remove_prefix(split + 2);
    const std::string place = locate ? " at " + locate() : "";
    std::string node = field(onnx::NodeProto::kName, fmt::format("{}_{}{}", type, ++count, place)) +
                       field(onnx::NodeProto::kOpType, type) + field(onnx::NodeProto::kDomain, domain);
    std::span given(inputs);
    while (!given.empty() && given.back().is_absent()) given = given.first(given.size() - 1);
    for (const Operand& input : given)
      node += field(onnx::NodeProto::kInput, input.is_absent() ? "" : resolve(input).name_);
    for (const Value& output : outputs) node += field(onnx::NodeProto::kOutput, output.name_);
    for (const auto& [name, content] : attributes)
      node += field(onnx::NodeProto::kAttribute,
                    field(onnx::AttributeProto::kName, name) + std::visit(AttributeWriter(), content));
    domains.emplace(domain);
    scopes.back().bytes += field(onnx::GraphProto::kNode, node);
  }

  Value add_input(const ValueInfo& info) {
    scopes.back().bytes += field(onnx::GraphProto::kInput, onnx::write_value_info(info));
    return value(info.name, info.dtype, scopes.back().id);
  }

  std::optional<DType> add_output(const std::string& name, const Operand& operand) {
    const Value source = resolve(operand);
    add_node("Identity", {source}, {}, {value(name, source.dtype_, scopes.back().id)});
    scopes.back().bytes +=
        field(onnx::GraphProto::kOutput, onnx::write_value_info({.name = name, .dtype = source.dtype_}));
    return source.dtype_;
  }

  void expect_main_graph(std::string_view action) const {
    if (scopes.size() > 1) fail("cannot {} inside a loop or a branch", action);
  }

  void expect_new_port(const std::string& name) const {
    expect_main_graph("add an input or an output");
    if (name.empty() || name.front() == kOwnName)
      fail("expected a name that does not start with '{}', found '{}'", kOwnName, name);
    if (ports.contains(name)) fail("the network already has an input or an output named '{}'", name);
  }
};

Network Value::network() const { return Network(state_); }

Value Value::known_as(std::optional<DType> dtype) const {
  Value known = *this;
  known.dtype_ = dtype;
  return known;
}

Network::Network(std::function<std::string()> locate) : state_(std::make_shared<NetworkState>()) {
  state_->locate = std::move(locate);
}

Value Network::input(const std::string& name, DType dtype, std::vector<ValueInfo::Dimension> shape) const {
  state_->expect_new_port(name);
  state_->ports.insert(name);
  return state_->add_input({.name = name, .dtype = dtype, .shape = std::move(shape)});
}

void Network::output(const std::string& name, const Operand& value) const {
  state_->expect_new_port(name);
  state_->add_output(name, value);
  state_->ports.insert(name);
}

Value Network::constant(const Operand& value, std::optional<DType> dtype) const {
  return state_->constant(tensor_of(value, dtype));
}

Value Network::op(std::string_view type, const Operands& inputs, const Attributes& attributes) const {
  return op(type, inputs, attributes, 1).front();
}

Values Network::op(std::string_view type, const Operands& inputs, const Attributes& attributes,
                   int outputs) const {
  if (outputs < 1) fail("expected at least one output from {}, found {}", type, outputs);
  Values results;
  for (int i = 0; i < outputs; ++i)
    results.push_back(state_->value(state_->new_name(), std::nullopt, state_->scopes.back().id));
  state_->add_node(type, inputs, attributes, results);
  return results;
}

Subgraph Network::subgraph(std::vector<ValueInfo> parameters,
                           const std::function<Operands(const Values&)>& body) const {
  state_->scopes.push_back({++state_->count, field(onnx::GraphProto::kName, "body")});
  // The network stays usable if the body throws.
  const auto close = [](NetworkState* state) { state->scopes.pop_back(); };
  const std::unique_ptr<NetworkState, decltype(close)> open(state_.get());
  Values values;
  for (ValueInfo& parameter : parameters) {
    parameter.name = open->new_name();
    values.push_back(open->add_input(parameter));
  }
  Subgraph graph;
  for (const Operand& result : body(values))
    graph.dtypes.push_back(open->add_output(open->new_name(), result));
  graph.bytes = std::move(open->scopes.back().bytes);
  return graph;
}

std::string Network::to_onnx() const {
  state_->expect_main_graph("finish the network");
  std::string model = integer_field(onnx::ModelProto::kIrVersion, kIrVersion) +
                      field(onnx::ModelProto::kProducerName, "unbent");
  for (const std::string& domain : state_->domains) {
    constexpr int kLearningOpset = 5;
    const int version = domain.empty() ? kOpset : domain == "ai.onnx.ml" ? kLearningOpset : 1;
    model +=
        field(onnx::ModelProto::kOpsetImport, field(onnx::OperatorSetIdProto::kDomain, domain) +
                                                  integer_field(onnx::OperatorSetIdProto::kVersion, version));
  }
  return model + field(onnx::ModelProto::kGraph,
                       field(onnx::GraphProto::kName, "network") + state_->scopes.front().bytes);
}

}  // namespace unbent::build
