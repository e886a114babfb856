#include <unbent/session.h>

#include <algorithm>

#include "api/session_impl.h"
#include "base/platform/float_mode.h"
#include "compile/driver.h"
#include "compile/feed.h"
#include "onnx/read/reader.h"

namespace unbent {
namespace {

Datum deep_copy(Datum datum) {
  if (auto* tensor = std::get_if<Tensor>(&datum)) *tensor = tensor->clone();
  if (auto* sequence = std::get_if<Sequence>(&datum)) {
    for (Tensor& element : *sequence) element = element.clone();
  }
  return datum;
}

/// Adds what an engine file was built with, and takes out of it what does not apply.
SessionOptions with_settings(SessionOptions options, EngineSettings& engine) {
  // A plugin may give another meaning to an operator that the cached graph has long dissolved.
  if (options.reference || !options.plugins.empty()) engine.graphs = {};
  if (engine.fp16) options.precision = Precision::Fp16;
  if (engine.timings.empty()) return options;
  if (!options.timings) options.timings = std::make_shared<std::string>();
  if (options.timings->empty()) *options.timings = engine.timings;
  return options;
}

}  // namespace

Session::Impl::Impl(onnx::Model model, const SessionOptions& options)
    : stages(std::move(model), options), memory_limit(options.memory_limit), precision(options.precision) {
  for (const auto& [id, declared] : stages.model().graph.inputs) {
    (stages.model().values[id].overridable ? overridable_inputs : inputs).push_back(declared);
  }
  for (const onnx::Port& output : stages.model().graph.outputs) outputs.push_back(output.declared);
}

Session Session::from_file(const std::string& path, const SessionOptions& options) {
  const DefaultFloatMode mode;
  onnx::Model model = onnx::read_model_file(path, onnx::Plugins(options.plugins));
  const SessionOptions effective = with_settings(options, model.engine);
  return Session(std::make_shared<Impl>(std::move(model), effective));
}

Session Session::from_bytes(std::string bytes, const SessionOptions& options) {
  const DefaultFloatMode mode;
  onnx::Model model = onnx::read_model_bytes(std::move(bytes), onnx::Plugins(options.plugins));
  const SessionOptions effective = with_settings(options, model.engine);
  return Session(std::make_shared<Impl>(std::move(model), effective));
}

const std::vector<ValueInfo>& Session::inputs() const { return impl_->inputs; }
const std::vector<ValueInfo>& Session::overridable_inputs() const { return impl_->overridable_inputs; }
const std::vector<ValueInfo>& Session::outputs() const { return impl_->outputs; }
const ModelMetadata& Session::metadata() const { return impl_->stages.model().metadata; }
Precision Session::precision() const { return impl_->precision; }

Inspection Session::inspect() const {
  const DefaultFloatMode mode;
  return impl_->stages.inspect();
}

Stream Session::stream(const std::map<std::string, int>& time_axes) const {
  return stream::open({impl_, &impl_->stream_plans}, time_axes, impl_->memory_limit);
}

std::vector<Datum> Session::run(const Feed& feed, const std::vector<std::string>& names,
                                const RunOptions& options) const {
  const DefaultFloatMode mode;
  const std::vector<size_t> positions = find_outputs(impl_->outputs, names);
  std::vector<Datum> outputs;
  with_control(options, impl_->memory_limit, [&](RunControl& control) {
    outputs = run_stages(impl_->stages, order_feed(impl_->stages.model(), feed), control);
  });
  if (names.empty()) return outputs;
  std::vector<Datum> selected;
  for (auto position = positions.begin(); position != positions.end(); ++position) {
    const bool asked_again = std::find(position + 1, positions.end(), *position) != positions.end();
    selected.push_back(asked_again ? deep_copy(outputs[*position]) : std::move(outputs[*position]));
  }
  return selected;
}

}  // namespace unbent
