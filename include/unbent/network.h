#pragma once

#include <unbent/session.h>

#include <concepts>

// Networks written in code. <unbent/functional.h> has the operators and layers.

namespace unbent::build {

class Network;
struct NetworkState;

/// A tensor or sequence that a network computes. Copies are cheap.
class Value {
 public:
  Network network() const;
  /// Unknown for what `Network::op` gives, and for what is made from that.
  std::optional<DType> dtype() const { return dtype_; }
  /// The same value, with the caller's word for its dtype.
  Value known_as(std::optional<DType> dtype) const;

 private:
  friend struct NetworkState;
  Value() = default;

  std::shared_ptr<NetworkState> state_;
  std::string name_;
  std::optional<DType> dtype_;
  /// The graph that makes it.
  int scope_ = 0;
};

using Values = std::vector<Value>;

/// A value, a constant tensor, a number, or by default nothing: an input that is left out.
struct Operand {
  Operand() = default;
  Operand(Value value) : held(std::move(value)) {}
  Operand(Tensor constant) : held(std::move(constant)) {}
  Operand(double number) : held(number) {}
  template <std::integral T>
  Operand(T number) : held(static_cast<std::conditional_t<std::is_same_v<T, bool>, bool, int64_t>>(number)) {}

  bool is_absent() const { return held.index() == 0; }

  std::variant<std::monostate, Value, Tensor, bool, int64_t, double> held;
};

using Operands = std::vector<Operand>;

/// The body of a control-flow operator, from `Network::subgraph`.
struct Subgraph {
  std::string bytes;
  /// Of each result.
  std::vector<std::optional<DType>> dtypes;
};

using Attribute = std::variant<int64_t, double, std::string, Tensor, Subgraph, std::vector<int64_t>,
                               std::vector<double>, std::vector<std::string>>;
using Attributes = std::vector<std::pair<std::string, Attribute>>;

/// Records operators as an ONNX model of opset 23. Shapes are checked when a Session loads that model.
/// Copies add to the same network; one thread at a time may use it. Every function throws Error for misuse.
class Network {
 public:
  /// If given, `locate` is asked at each node for the place in the caller's code, to name the node by.
  explicit Network(std::function<std::string()> locate = {});

  /// Each size is a number, a name or `{}`; the last two may differ from run to run.
  Value input(const std::string& name, DType dtype, std::vector<ValueInfo::Dimension> shape) const;
  void output(const std::string& name, const Operand& value) const;

  /// A tensor's elements are copied. A number becomes a scalar of `dtype`, which must be able to hold it: by
  /// default bool, int64 or float32.
  Value constant(const Operand& value, std::optional<DType> dtype = {}) const;

  /// Any operator, as "Relu" or "com.microsoft::FastGelu". Numbers among the inputs become constants.
  Value op(std::string_view type, const Operands& inputs, const Attributes& attributes = {}) const;
  Values op(std::string_view type, const Operands& inputs, const Attributes& attributes, int outputs) const;

  /// Calls `body` once, with a value for each of `parameters`, which need no names and may leave their types
  /// open. It may use values from outside, but what it makes can leave only as its results.
  Subgraph subgraph(std::vector<ValueInfo> parameters,
                    const std::function<Operands(const Values&)>& body) const;

  /// For `Session::from_bytes`, or to be written to a .onnx file.
  std::string to_onnx() const;

 private:
  friend class Value;
  explicit Network(std::shared_ptr<NetworkState> state) : state_(std::move(state)) {}

  std::shared_ptr<NetworkState> state_;
};

}  // namespace unbent::build
