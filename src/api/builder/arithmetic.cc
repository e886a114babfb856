// Element-wise functions and reductions.

#include "api/builder/calls.h"

namespace unbent::build {
namespace {

Value binary(std::string_view type, const Operand& a, const Operand& b) {
  return call(type, matched(network_of({a, b}), {a, b})).known_as(dtype_among({a, b}));
}

Value compare(std::string_view type, const Operand& a, const Operand& b) {
  return binary(type, a, b).known_as(DType::Bool);
}

Value reduce(std::string_view type, const Operand& x, const Axes& axes, bool keepdim) {
  return call(type, {x, integers(axes)}, {{"keepdims", keepdim ? 1 : 0}});
}

}  // namespace

Value operator+(const Operand& a, const Operand& b) { return binary("Add", a, b); }
Value operator-(const Operand& a, const Operand& b) { return binary("Sub", a, b); }
Value operator*(const Operand& a, const Operand& b) { return binary("Mul", a, b); }
Value operator/(const Operand& a, const Operand& b) { return binary("Div", a, b); }
Value operator==(const Operand& a, const Operand& b) { return compare("Equal", a, b); }
Value operator!=(const Operand& a, const Operand& b) { return !compare("Equal", a, b); }
Value operator<(const Operand& a, const Operand& b) { return compare("Less", a, b); }
Value operator<=(const Operand& a, const Operand& b) { return compare("LessOrEqual", a, b); }
Value operator>(const Operand& a, const Operand& b) { return compare("Greater", a, b); }
Value operator>=(const Operand& a, const Operand& b) { return compare("GreaterOrEqual", a, b); }
Value operator&(const Operand& a, const Operand& b) { return binary("And", a, b); }
Value operator|(const Operand& a, const Operand& b) { return binary("Or", a, b); }
Value operator^(const Operand& a, const Operand& b) { return binary("Xor", a, b); }
Value operator!(const Operand& x) { return call("Not", {x}); }
Value operator-(const Operand& x) { return call("Neg", {x}); }

Value abs(const Operand& x) { return call("Abs", {x}); }
Value sqrt(const Operand& x) { return call("Sqrt", {x}); }
Value exp(const Operand& x) { return call("Exp", {x}); }
Value log(const Operand& x) { return call("Log", {x}); }
Value sin(const Operand& x) { return call("Sin", {x}); }
Value cos(const Operand& x) { return call("Cos", {x}); }
Value tanh(const Operand& x) { return call("Tanh", {x}); }
Value sigmoid(const Operand& x) { return call("Sigmoid", {x}); }
Value relu(const Operand& x) { return call("Relu", {x}); }
Value gelu(const Operand& x) { return call("Gelu", {x}); }
Value silu(const Operand& x) { return x * sigmoid(x); }
Value pow(const Operand& base, const Operand& exponent) { return binary("Pow", base, exponent); }
Value minimum(const Operand& a, const Operand& b) { return binary("Min", a, b); }
Value maximum(const Operand& a, const Operand& b) { return binary("Max", a, b); }

Value where(const Operand& condition, const Operand& if_true, const Operand& if_false) {
  const Network network = network_of({condition, if_true, if_false});
  const Operands choices = matched(network, {if_true, if_false});
  return network.op("Where", {condition, choices[0], choices[1]}).known_as(dtype_among(choices));
}

Value cast(const Operand& x, DType dtype) {
  return call("Cast", {x}, {{"to", static_cast<int>(dtype)}}).known_as(dtype);
}

Value sum(const Operand& x, const Axes& axes, bool keepdim) { return reduce("ReduceSum", x, axes, keepdim); }
Value mean(const Operand& x, const Axes& axes, bool keepdim) {
  return reduce("ReduceMean", x, axes, keepdim);
}
Value amax(const Operand& x, const Axes& axes, bool keepdim) { return reduce("ReduceMax", x, axes, keepdim); }
Value amin(const Operand& x, const Axes& axes, bool keepdim) { return reduce("ReduceMin", x, axes, keepdim); }

Value argmax(const Operand& x, int64_t axis, bool keepdim) {
  return call("ArgMax", {x}, {{"axis", axis}, {"keepdims", keepdim ? 1 : 0}}).known_as(DType::I64);
}

Value cumsum(const Operand& x, int64_t axis) { return call("CumSum", {x, axis}); }

}  // namespace unbent::build
