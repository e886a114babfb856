#include "cli/serve/signature.h"

#include <fmt/format.h>

#include "base/check.h"
#include "base/shape.h"
#include "cli/feed.h"
#include "cli/serve/datatypes.h"

namespace unbent::cli {
namespace {

/// Triton's, for a model that asks for batching and leaves the rest to be completed.
constexpr int64_t kDefaultBatchSize = 4;

std::optional<Shape> dims_of(const ValueInfo& value) {
  if (!value.shape) return std::nullopt;
  Shape dims;
  for (const ValueInfo::Dimension& size : *value.shape)
    dims.push_back(std::holds_alternative<int64_t>(size) ? std::get<int64_t>(size) : -1);
  return dims;
}

bool can_be_equal(const Shape& first, const Shape& second) {
  return std::ranges::equal(first, second, [](int64_t a, int64_t b) { return a == b || a < 0 || b < 0; });
}

bool starts_with_open_axis(const ValueInfo& value, size_t least_rank) {
  const Shape dims = dims_of(value).value_or(Shape());
  return dims.size() >= least_rank && dims[0] < 0;
}

bool could_batch(const Session& session, const ModelConfig& config, size_t least_rank) {
  const auto is_open = [&](const ValueInfo& value) { return starts_with_open_axis(value, least_rank); };
  return config.inputs.empty() && config.outputs.empty() && std::ranges::all_of(session.inputs(), is_open) &&
         std::ranges::all_of(session.outputs(), is_open);
}

/// The open sizes of `from` become those of `to`, in order.
Shape translate(const Shape& shape, const Shape& from, Shape to) {
  if (!can_be_equal(shape, from)) fail("expected the shape {}, found {}", to_string(from), to_string(shape));
  auto open = to.begin();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (from[axis] < 0) *(open = std::find(open, to.end(), -1)) = shape[axis];
  }
  return to;
}

/// The count of the open sizes, and the product of the others.
std::pair<size_t, int64_t> volume_of(Shape dims) {
  const size_t open = std::erase(dims, -1);
  return {open, checked_count(dims)};
}

const ModelConfig::Port* find_port(const std::vector<ModelConfig::Port>& ports, const std::string& name) {
  const auto found = std::ranges::find(ports, name, &ModelConfig::Port::name);
  return found != ports.end() ? &*found : nullptr;
}

}  // namespace

Signature::Signature(const Session& session, const ModelConfig& config)
    : max_batch_size_(config.max_batch_size == 0 && config.dynamic_batching && could_batch(session, config, 1)
                          ? kDefaultBatchSize
                          : config.max_batch_size),
      has_batch_axis_(max_batch_size_ > 0 || could_batch(session, config, 2)) {
  std::vector<ValueInfo> inputs = session.inputs();
  for (ValueInfo input : session.overridable_inputs()) {
    input.is_optional = true;
    if (find_port(config.inputs, input.name) != nullptr) inputs.push_back(input);
  }
  for (const ModelConfig::Port& port : config.inputs) index_of(inputs, port.name, "input");
  for (const ValueInfo& input : inputs)
    inputs_.push_back(make_port("input", input, find_port(config.inputs, input.name)));

  for (const ModelConfig::Port& port : config.outputs) {
    const ValueInfo& output = session.outputs()[index_of(session.outputs(), port.name, "output")];
    outputs_.push_back(make_port("output", output, &port));
  }
  if (!config.outputs.empty()) return;
  for (const ValueInfo& output : session.outputs()) outputs_.push_back(make_port("output", output, nullptr));
}

Signature::Port Signature::make_port(const char* role, const ValueInfo& value,
                                     const ModelConfig::Port* configured) const {
  Port port{configured != nullptr ? *configured : ModelConfig::Port{value.name}};
  port.is_configured = port.dims.has_value();
  port.zip_map_labels = value.labels;
  if (port.is_optional && !value.is_optional)
    fail("input '{}' is optional, but the model needs it", port.name);
  if (configured == nullptr) port.is_optional = value.is_optional;

  if (port.dtype && value.dtype && port.dtype != value.dtype) {
    fail("{} '{}': expected the model's data_type, {}, found {}", role, port.name,
         config_type_of(value.dtype), config_type_of(port.dtype));
  }
  if (!port.dtype && !value.is_sequence) port.dtype = value.dtype;

  const std::optional<Shape> declared = dims_of(value);
  if (max_batch_size_ > 0 && declared &&
      (declared->empty() || (declared->front() >= 0 && (declared->front() != 1 || max_batch_size_ > 1)))) {
    fail("{} '{}': max_batch_size needs an open first axis, and the model has {}", role, port.name,
         to_string(*declared));
  }
  if (!port.dims) {
    port.dims = declared;
    return port;
  }
  if (port.reshape && volume_of(*port.reshape) != volume_of(*port.dims))
    fail("{} '{}': dims {} cannot be reshaped to {}", role, port.name, to_string(*port.dims),
         to_string(*port.reshape));
  for (std::optional<Shape>* shape : {&port.dims, &port.reshape}) {
    if (*shape && max_batch_size_ > 0) (*shape)->insert((*shape)->begin(), -1);
  }
  const Shape shape = port.reshape.value_or(*port.dims);
  if (declared && !can_be_equal(shape, *declared)) {
    fail("{} '{}': expected the model's shape, {}, found {} from {}", role, port.name, to_string(*declared),
         to_string(shape), max_batch_size_ > 0 ? "max_batch_size and dims" : "dims");
  }
  return port;
}

const Signature::Port& Signature::output(const std::string& name) const {
  const auto found = std::ranges::find(outputs_, name, &Port::name);
  if (found != outputs_.end()) return *found;
  std::vector<std::string_view> names;
  names.reserve(outputs_.size());
  for (const Port& port : outputs_) names.push_back(port.name);
  fail("no output is named '{:.200}'; the model has '{}'", name, fmt::join(names, "', '"));
}

void Signature::adapt_inputs(Feed& feed) const {
  std::optional<int64_t> rows;
  for (const Port& port : inputs_) {
    const auto given = feed.find(port.name);
    if (given == feed.end() && port.is_configured && !port.is_optional)
      fail("input '{}' is missing", port.name);
    if (given == feed.end()) continue;
    auto& tensor = std::get<Tensor>(given->second);
    try {
      if (port.is_configured)
        tensor = tensor.reshaped(translate(tensor.shape(), *port.dims, port.reshape.value_or(*port.dims)));
      if (max_batch_size_ == 0) continue;
      if (tensor.rank() == 0 || tensor.shape()[0] > max_batch_size_) {
        fail("expected a batch of at most {}, the max_batch_size, found the shape {}", max_batch_size_,
             to_string(tensor.shape()));
      }
      if (rows && rows != tensor.shape()[0])
        fail("expected a batch of {} like the other inputs, found {}", *rows, tensor.shape()[0]);
      rows = tensor.shape()[0];
    } catch (const Error& error) {
      fail("input '{}': {}", port.name, error.what());
    }
  }
}

void Signature::adapt_output(const std::string& name, Datum& value) const {
  const Port& port = output(name);
  auto* tensor = std::get_if<Tensor>(&value);
  if (tensor == nullptr || !port.reshape || !port.dims) return;
  try {
    *tensor = tensor->reshaped(translate(tensor->shape(), *port.reshape, *port.dims));
  } catch (const Error& error) {
    fail("output '{}': {}", name, error.what());
  }
}

}  // namespace unbent::cli
