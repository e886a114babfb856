#include "compile/feed.h"

#include <unbent/error_kinds.h>

#include <algorithm>

#include "base/check.h"
#include "base/shape.h"

namespace unbent {
namespace {

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw InvalidArgument(fmt::format(format, std::forward<Args>(args)...));
}

void append_quoted(std::string& list, const std::string& name) {
  list += fmt::format("{}'{}'", list.empty() ? "" : ", ", name);
}

std::string to_string(const std::vector<ValueInfo::Dimension>& shape) {
  std::string text;
  for (const ValueInfo::Dimension& dimension : shape) {
    const auto* size = std::get_if<int64_t>(&dimension);
    const auto* name = std::get_if<std::string>(&dimension);
    text += (text.empty() ? "" : ", ") + (size != nullptr   ? std::to_string(*size)
                                          : name != nullptr ? *name
                                                            : "?");
  }
  return "[" + text + "]";
}

bool fits(const ValueInfo::Dimension& dimension, int64_t size) {
  const auto* fixed = std::get_if<int64_t>(&dimension);
  return fixed == nullptr || *fixed == size;
}

void admit_tensor(const ValueInfo& declared, Tensor& tensor) {
  if (declared.dtype && tensor.dtype() != declared.dtype) {
    refuse("input '{}': expected dtype {}, found {}", declared.name, *declared.dtype, tensor.dtype());
  }
  // Files often declare the shape of one element of a sequence whose elements differ.
  if (declared.shape && !declared.is_sequence && !std::ranges::equal(*declared.shape, tensor.shape(), fits)) {
    refuse("input '{}': expected shape {}, found {}", declared.name, to_string(*declared.shape),
           unbent::to_string(tensor.shape()));
  }
  if (reinterpret_cast<uintptr_t>(tensor.data()) % size_of(tensor.dtype()) != 0) tensor = tensor.clone();
}

void admit(const ValueInfo& declared, Datum& datum) {
  if (auto* sequence = std::get_if<Sequence>(&datum); sequence != nullptr && declared.is_sequence) {
    for (Tensor& element : *sequence) admit_tensor(declared, element);
  } else if (auto* tensor = std::get_if<Tensor>(&datum); tensor != nullptr && !declared.is_sequence) {
    admit_tensor(declared, *tensor);
  } else {
    refuse("input '{}': expected a {}, found a {}", declared.name,
           declared.is_sequence ? "sequence" : "tensor", declared.is_sequence ? "tensor" : "sequence");
  }
}

void expect_known_names(const onnx::Model& model, const Feed& feed, bool lacks_inputs) {
  const std::vector<onnx::Port>& inputs = model.graph.inputs;
  for (const auto& entry : feed) {
    if (std::ranges::any_of(inputs,
                            [&](const onnx::Port& port) { return port.declared.name == entry.first; }))
      continue;
    std::string known;
    for (const onnx::Port& port : inputs) {
      if (!model.values[port.id].overridable) append_quoted(known, port.declared.name);
    }
    const std::string message =
        fmt::format("the model has no input '{}'; it takes {}", entry.first, known.empty() ? "none" : known);
    if (lacks_inputs) throw MissingInput(message);
    throw InvalidArgument(message);
  }
}

}  // namespace

std::vector<Datum> order_feed(const onnx::Model& model, const Feed& feed) {
  std::vector<Datum> data(model.graph.inputs.size());
  size_t matched = 0;
  std::string missing;
  for (size_t i = 0; i < data.size(); ++i) {
    const auto& [id, declared] = model.graph.inputs[i];
    if (const auto found = feed.find(declared.name); found != feed.end()) {
      data[i] = found->second;
      ++matched;
    }
    if (!std::holds_alternative<std::monostate>(data[i])) {
      admit(declared, data[i]);
    } else if (!declared.is_optional && !model.values[id].overridable) {
      append_quoted(missing, declared.name);
    }
  }
  if (matched != feed.size()) expect_known_names(model, feed, !missing.empty());
  if (!missing.empty()) throw MissingInput("missing input " + missing);
  return data;
}

std::vector<size_t> find_outputs(const std::vector<ValueInfo>& outputs,
                                 const std::vector<std::string>& names) {
  std::vector<size_t> positions;
  for (const std::string& name : names) {
    positions.push_back(std::ranges::find(outputs, name, &ValueInfo::name) - outputs.begin());
    if (positions.back() < outputs.size()) continue;
    std::string known;
    for (const ValueInfo& output : outputs) append_quoted(known, output.name);
    refuse("the model has no output '{}'; it gives {}", name, known);
  }
  return positions;
}

}  // namespace unbent
