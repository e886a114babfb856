#include "cli/serve/protocol.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/check.h"
#include "base/elements.h"
#include "base/shape.h"
#include "cli/serve/datatypes.h"

namespace unbent::cli {
namespace {

// Not the ordered kind, whose objects take quadratic time to read.
using nlohmann::json;

constexpr int kDeepestJson = kMaxRank + 4;

/// Null if the key is absent.
const json* find(const json& object, const char* key, json::value_t kind) {
  if (!object.is_object()) fail("expected an object with '{}', found {}", key, object.type_name());
  const auto member = object.find(key);
  if (member == object.end() || member->is_null()) return nullptr;
  if (member->type() != kind) {
    const char* expected = kind == json::value_t::number_unsigned ? "a count" : json(kind).type_name();
    fail("'{}': expected {}, found {}", key, expected, member->type_name());
  }
  return &*member;
}

const json& need(const json& object, const char* key, json::value_t kind) {
  const json* member = find(object, key, kind);
  if (member == nullptr) fail("'{}' is missing", key);
  return *member;
}

template <class T>
std::optional<T> parameter(const json& object, const char* key) {
  const json* parameters = find(object, "parameters", json::value_t::object);
  const json* value = parameters != nullptr ? find(*parameters, key, json(T()).type()) : nullptr;
  return value != nullptr ? std::optional(value->get<T>()) : std::nullopt;
}

/// One that was ignored might have changed the answer. Some clients spell out that they use no sequence.
void expect_parameters(const json& object, std::initializer_list<std::string_view> supported) {
  constexpr std::array<std::string_view, 4> kOffAtZero = {"sequence_id", "sequence_start", "sequence_end",
                                                          "priority"};
  const json* parameters = find(object, "parameters", json::value_t::object);
  if (parameters == nullptr) return;
  std::vector<std::string> others;
  for (const auto& entry : parameters->items()) {
    const json& value = entry.value();
    const bool is_off = std::ranges::count(kOffAtZero, entry.key()) > 0 &&
                        (value == 0 || value == false || value == json(""));
    if (!is_off && std::ranges::count(supported, entry.key()) == 0) others.push_back(entry.key());
  }
  if (!others.empty())
    fail("parameters that are not supported: '{:.200}'", fmt::to_string(fmt::join(others, "', '")));
}

std::string_view take(std::string_view& bytes, size_t count) {
  if (count > bytes.size()) fail("expected {} more bytes of binary data, found {}", count, bytes.size());
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

Tensor from_binary(DType type, const Shape& shape, std::string_view bytes) {
  if (type == DType::String) {
    std::vector<std::string> strings;
    while (!bytes.empty()) {
      uint32_t length = 0;
      std::memcpy(&length, take(bytes, sizeof length).data(), sizeof length);
      strings.emplace_back(take(bytes, length));
    }
    return Tensor::of_strings(shape, std::move(strings));
  }
  const size_t needed = static_cast<size_t>(checked_count(shape)) * size_of(type);
  if (needed != bytes.size())
    fail("expected {} bytes for {}{}, found {}", needed, type, to_string(shape), bytes.size());
  Tensor tensor(type, shape);
  std::ranges::copy(bytes, tensor.data<char>());
  if (type == DType::Bool)
    std::ranges::transform(bytes, tensor.data<bool>(), [](char byte) { return byte != 0; });
  return tensor;
}

void flatten(const json& data, std::vector<const json*>& elements) {
  if (!data.is_array()) return elements.push_back(&data);
  for (const json& part : data) flatten(part, elements);
}

bool fits(DType type, const json& element) {
  if (type == DType::String) return element.is_string();
  if (is_float(type)) return element.is_number();
  if (element.is_number_unsigned())
    return element.get<uint64_t>() <= static_cast<uint64_t>(highest_integer(type));
  if (element.is_number_integer()) return element.get<int64_t>() >= lowest_integer(type);
  return type == DType::Bool && element.is_boolean();
}

Tensor from_json(DType type, const Shape& shape, const json& data) {
  std::vector<const json*> elements;
  flatten(data, elements);
  if (std::ssize(elements) != checked_count(shape)) {
    fail("expected {} elements for shape {}, found {}", checked_count(shape), to_string(shape),
         elements.size());
  }
  Tensor tensor(type, shape);
  std::vector<std::string> strings;
  for (int64_t at = 0; at < tensor.count(); ++at) {
    const json& element = *elements[at];
    if (!fits(type, element)) fail("element {} is not {}: {:.40}", at, datatype_of(type), element.dump());
    if (type == DType::String) {
      strings.push_back(element.get<std::string>());
    } else if (is_float(type)) {
      set_real(tensor, at, element.get<double>());
    } else {
      set_integer(tensor, at,
                  element.is_boolean() ? static_cast<int64_t>(element.get<bool>()) : element.get<int64_t>());
    }
  }
  return type == DType::String ? Tensor::of_strings(shape, std::move(strings)) : tensor;
}

Tensor parse_input(const json& input, std::string_view& binary) {
  expect_parameters(input, {"binary_data_size"});
  const auto datatype = need(input, "datatype", json::value_t::string).get<std::string>();
  const auto* named = std::ranges::find(kDatatypes, datatype, &NamedType::first);
  if (named == kDatatypes.end()) fail("there is no datatype '{:.40}'", datatype);
  const json& sizes = need(input, "shape", json::value_t::array);
  if (sizes.size() > kMaxRank) fail("rank {} is past the limit of {}", sizes.size(), kMaxRank);
  Shape shape;
  for (const json& size : sizes) {
    if (!size.is_number_unsigned()) fail("'shape': expected a size, found {:.40}", size.dump());
    shape.push_back(size.get<int64_t>());
  }
  if (const auto bytes = parameter<uint64_t>(input, "binary_data_size"))
    return from_binary(named->second, shape, take(binary, *bytes));
  return from_json(named->second, shape, need(input, "data", json::value_t::array));
}

/// A text of nothing but brackets would take fifty times its size to parse.
void expect_shallow(std::string_view text) {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') in_string = !in_string;
    if (letter == '\\') ++at;
    if (in_string) continue;
    if (letter == ']' || letter == '}') --depth;
    if ((letter == '[' || letter == '{') && ++depth > kDeepestJson)
      fail("the JSON is nested past the limit of {}", kDeepestJson);
  }
}

json parse_json(std::string_view text) {
  expect_shallow(text);
  try {
    return json::parse(text);
  } catch (const json::exception& error) {
    fail("the request is not JSON: {:.200}", error.what());
  }
}

void want_all_outputs(const Signature& signature, bool binary, InferRequest& request) {
  for (const Signature::Port& output : signature.outputs()) request.outputs.push_back(output.name);
  request.binary.assign(request.outputs.size(), binary);
  request.classes.assign(request.outputs.size(), 0);
}

void choose_outputs(const json& root, const Signature& signature, InferRequest& request) {
  const bool all_binary = parameter<bool>(root, "binary_data_output").value_or(false);
  const json* outputs = find(root, "outputs", json::value_t::array);
  if (outputs == nullptr || outputs->empty()) return want_all_outputs(signature, all_binary, request);
  for (const json& output : *outputs) {
    expect_parameters(output, {"binary_data", "classification"});
    request.outputs.push_back(
        signature.output(need(output, "name", json::value_t::string).get<std::string>()).name);
    request.binary.push_back(parameter<bool>(output, "binary_data").value_or(all_binary));
    request.classes.push_back(parameter<uint64_t>(output, "classification").value_or(0));
    if (request.outputs.size() > signature.outputs().size())
      fail("expected at most {} outputs, found {}", signature.outputs().size(), outputs->size());
  }
}

/// The size of the body settles one open size. A batch axis has one row, unless nothing has set it apart.
InferRequest parse_raw_request(std::string_view body, const Signature& signature) {
  if (signature.inputs().size() != 1)
    fail("a raw binary request needs a model with 1 input, and this has {}", signature.inputs().size());
  const Signature::Port& input = signature.inputs().front();
  if (!input.dtype || !input.dims || datatype_of(input.dtype) == "INVALID")
    fail("a raw binary request needs the datatype and rank of input '{}'", input.name);
  Shape shape = *input.dims;
  if (signature.max_batch_size() > 0 || (signature.has_batch_axis() && std::ranges::count(shape, -1) > 1))
    shape[0] = 1;
  if (std::ranges::count(shape, -1) > 1)
    fail("a raw binary request settles one open size, and input '{}' has {}", input.name,
         to_string(*input.dims));
  InferRequest request;
  const auto open = std::ranges::find(shape, -1);
  if (open != shape.end()) *open = 1;
  if (input.dtype == DType::String) {
    if (checked_count(shape) != 1)
      fail("a raw binary request holds one string, and input '{}' has {}", input.name,
           to_string(*input.dims));
    request.feed[input.name] = Tensor::of_strings(shape, {std::string(body)});
  } else {
    const auto elements = static_cast<int64_t>(body.size() / size_of(*input.dtype));
    if (open != shape.end()) *open = elements / std::max<int64_t>(checked_count(shape), 1);
    request.feed[input.name] = from_binary(*input.dtype, shape, body);
  }
  want_all_outputs(signature, true, request);
  return request;
}

std::string_view string_at(const Tensor& tensor, int64_t at) {
  const std::string* text = tensor.data<const std::string*>()[at];
  return text != nullptr ? std::string_view(*text) : "";
}

void append_binary(const Tensor& tensor, std::string& out) {
  if (tensor.dtype() != DType::String) {
    out += std::string_view(tensor.data<char>(), tensor.bytes());
    return;
  }
  for (int64_t at = 0; at < tensor.count(); ++at) {
    const auto length = static_cast<uint32_t>(string_at(tensor, at).size());
    out.append(reinterpret_cast<const char*>(&length), sizeof length).append(string_at(tensor, at));
  }
}

void append_output(const std::string& name, const Tensor& tensor, bool as_binary, std::string& text,
                   std::string& binary) {
  text += fmt::format(R"({{"name":{},"datatype":"{}","shape":{},)", in_quotes(name),
                      datatype_of(tensor.dtype()), to_string(tensor.shape()));
  if (as_binary) {
    const size_t before = binary.size();
    append_binary(tensor, binary);
    text += fmt::format(R"("parameters":{{"binary_data_size":{}}}}})", binary.size() - before);
    return;
  }
  text += R"("data":[)";
  for (int64_t at = 0; at < tensor.count(); ++at)
    text.append(at == 0 ? "" : ",").append(element_text(tensor, at));
  text += "]}";
}

}  // namespace

std::string in_quotes(std::string_view text) {
  return json(text).dump(-1, ' ', false, json::error_handler_t::replace);
}

std::string element_text(const Tensor& tensor, int64_t at) {
  const DType type = tensor.dtype();
  if (type == DType::String) return in_quotes(string_at(tensor, at));
  if (type == DType::Bool) return tensor.data<bool>()[at] ? "true" : "false";
  if (type == DType::U64) return fmt::to_string(tensor.data<uint64_t>()[at]);
  if (is_integer(type)) return fmt::to_string(integer_at(tensor, at));
  const double value = real_at(tensor, at);
  if (!std::isfinite(value)) return std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
  return type == DType::F64 ? fmt::to_string(value) : fmt::to_string(static_cast<float>(value));
}

bool parse_index_request(std::string_view body) {
  if (body.empty()) return false;
  const json root = parse_json(body);
  const json* ready = find(root, "ready", json::value_t::boolean);
  return ready != nullptr && ready->get<bool>();
}

void expect_plain_change(std::string_view body) {
  // No model depends on another, so there are no dependents to unload.
  if (!body.empty()) expect_parameters(parse_json(body), {"unload_dependents"});
}

InferRequest parse_request(std::string_view body, size_t json_bytes, const Signature& signature) {
  if (json_bytes == 0) return parse_raw_request(body, signature);
  if (json_bytes > body.size())
    fail("the JSON is said to have {} bytes, and the body has {}", json_bytes, body.size());
  const json root = parse_json(take(body, json_bytes));
  expect_parameters(root, {"timeout", "binary_data_output"});
  InferRequest request;
  if (const json* id = find(root, "id", json::value_t::string)) request.id = id->get<std::string>();
  request.timeout_seconds = 1e-6 * static_cast<double>(parameter<uint64_t>(root, "timeout").value_or(0));
  for (const json& input : need(root, "inputs", json::value_t::array)) {
    const auto name = need(input, "name", json::value_t::string).get<std::string>();
    try {
      if (!request.feed.try_emplace(name, parse_input(input, body)).second) fail("it is given twice");
    } catch (const Error& error) {
      fail("input '{:.200}': {}", name, error.what());
    }
  }
  if (!body.empty()) fail("{} bytes of binary data belong to no input", body.size());
  choose_outputs(root, signature, request);
  return request;
}

InferResponse format_response(const std::string& model, int64_t version, const InferRequest& request,
                              const std::vector<Datum>& outputs) {
  std::string text =
      fmt::format(R"({{"model_name":{},"model_version":"{}",{}"outputs":[)", in_quotes(model), version,
                  request.id ? fmt::format(R"("id":{},)", in_quotes(*request.id)) : "");
  std::string binary;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (std::holds_alternative<std::monostate>(outputs[i])) continue;
    const auto* tensor = std::get_if<Tensor>(&outputs[i]);
    if (tensor == nullptr || datatype_of(tensor->dtype()) == "INVALID") {
      fail("the protocol has no datatype for output '{}'; ask for the others by name", request.outputs[i]);
    }
    if (!text.ends_with('[')) text += ',';
    append_output(request.outputs[i], *tensor, request.binary[i], text, binary);
  }
  text += "]}";
  const bool has_binary = std::ranges::count(request.binary, true) > 0;
  const size_t json_bytes = text.size();
  return {std::move(text += binary), has_binary ? std::optional(json_bytes) : std::nullopt};
}

}  // namespace unbent::cli
