#include "onnx/import/context.h"

#include "base/elements.h"
#include "base/shape.h"
#include "onnx/import/importer.h"
#include "onnx/read/tensor_proto.h"
#include "ops/build.h"

namespace unbent::onnx {
namespace {

/// Null if the attribute is missing.
template <class T>
const T* find_attribute(const SourceNode& node, std::string_view name, std::string_view kind) {
  const Attribute* attribute = node.find(name);
  if (attribute == nullptr) return nullptr;
  const T* content = std::get_if<T>(&attribute->content);
  if (content == nullptr) fail("attribute '{}' must be {}", name, kind);
  return content;
}

template <class T>
const T& required(const SourceNode& node, std::string_view name, std::string_view kind) {
  const T* content = find_attribute<T>(node, name, kind);
  if (content == nullptr) fail("attribute '{}' is missing", name);
  return *content;
}

template <class T>
const std::vector<T>& list(const SourceNode& node, std::string_view name, std::string_view kind) {
  static const std::vector<T> empty;
  const auto* content = find_attribute<std::vector<T>>(node, name, kind);
  return content != nullptr ? *content : empty;
}

void expect_integers(const Value* value) {
  if (value->is_sequence() || (!is_integer(value->dtype()) && value->dtype() != DType::Bool)) {
    fail("expected a tensor of integers, found {}", to_string(value->fact));
  }
}

}  // namespace

std::string_view Context::op_type() const { return node_.op_type; }
int Context::opset() const { return node_.opset; }

size_t Context::input_count() const { return node_.inputs.size(); }
bool Context::has_input(size_t index) const { return any_input(index) != nullptr; }

Value* Context::any_input(size_t index) const {
  return index < node_.inputs.size() ? importer_.lookup(b, node_.inputs[index]) : nullptr;
}

Value* Context::optional_input(size_t index) const {
  Value* value = any_input(index);
  if (value != nullptr && value->is_sequence()) fail("input {} must be a tensor, but is a sequence", index);
  return value;
}

Value* Context::input(size_t index) const {
  Value* value = optional_input(index);
  if (value == nullptr) fail("input {} is missing", index);
  return value;
}

Values Context::inputs() const {
  Values values = {input(0)};
  for (size_t index = 1; index < input_count(); ++index) values.push_back(input(index));
  return values;
}

Value* Context::sequence(size_t index) const {
  Value* value = any_input(index);
  if (value == nullptr || !value->is_sequence()) fail("input {} must be a sequence", index);
  return value;
}

Dims Context::sizes(Value* value) const {
  if (value->fact.contents) return *value->fact.contents;
  expect_integers(value);
  Shape shape;
  for (const Dim& size : value->shape()) shape.push_back(concrete(size));
  const int64_t count = checked_count(shape);
  if (count == 0) return {};
  if (value->constant() != nullptr || count > kMaxContents) {
    const std::vector<int64_t> elements = to_integers(concrete(value));
    return {elements.begin(), elements.end()};
  }
  value = ops::reshape(b, value, {shape.begin(), shape.end()});
  return b.contents_of(can_have_contents(value->dtype(), value->shape()) ? value
                                                                         : ops::cast(b, value, DType::I64));
}

Dim Context::size(Value* value) const {
  expect_integers(value);
  if (const Dim count = product(value->shape()); count != 1) {
    b.require(equal(count, 1), "expected one element, found {}", {count});
    value = ops::reshape(b, value, {});
  }
  return sizes(value).front();
}

Tensor Context::concrete(Value* value) const {
  if (value->is_sequence()) fail("expected a tensor, found a sequence");
  return importer_.inputs().concrete(value);
}

std::vector<int64_t> Context::concrete_integers(size_t input) const {
  expect_integers(this->input(input));
  return to_integers(concrete(this->input(input)));
}

int64_t Context::concrete(const Dim& size) const { return importer_.inputs().concrete(size); }
bool Context::presume(const Dim& truth) const { return importer_.inputs().presume(truth); }
bool Context::decide(const Dim& truth) const { return concrete(truth) != 0; }

bool Context::has(std::string_view name) const { return node_.find(name) != nullptr; }
int64_t Context::integer(std::string_view name) const { return required<int64_t>(node_, name, "an integer"); }
int64_t Context::integer(std::string_view name, int64_t fallback) const {
  return has(name) ? integer(name) : fallback;
}
float Context::real(std::string_view name) const { return required<float>(node_, name, "a float"); }
float Context::real(std::string_view name, float fallback) const { return has(name) ? real(name) : fallback; }
std::string_view Context::text(std::string_view name) const {
  return required<std::string_view>(node_, name, "a string");
}
std::string_view Context::text(std::string_view name, std::string_view fallback) const {
  return has(name) ? text(name) : fallback;
}

DType Context::dtype(std::string_view name) const {
  const std::optional<DType> dtype = dtype_from_onnx(integer(name));
  if (!dtype) fail("attribute '{}' names type number {}, which is not supported", name, integer(name));
  return *dtype;
}

DType Context::dtype(std::string_view name, DType fallback) const {
  return has(name) ? dtype(name) : fallback;
}
const Tensor& Context::tensor(std::string_view name) const {
  return *required<TensorPtr>(node_, name, "a tensor");
}
const std::vector<int64_t>& Context::integers(std::string_view name) const {
  return list<int64_t>(node_, name, "a list of integers");
}
const std::vector<float>& Context::reals(std::string_view name) const {
  return list<float>(node_, name, "a list of floats");
}
const std::vector<std::string_view>& Context::texts(std::string_view name) const {
  return list<std::string_view>(node_, name, "a list of strings");
}

size_t Context::output_count() const { return node_.outputs.size(); }

bool Context::wants(size_t output) const {
  return output < output_count() && node_.outputs[output] != kAbsent &&
         importer_.model().values[node_.outputs[output]].used;
}

void Context::set_output(size_t output, Value* value) {
  if (wants(output)) importer_.bind(node_.outputs[output], value);
}

void Context::set_outputs(const Values& values) {
  for (size_t output = 0; output < values.size(); ++output) set_output(output, values[output]);
}

}  // namespace unbent::onnx
