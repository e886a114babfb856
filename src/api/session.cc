#include <unbent/session.h>

#include "api/session_impl.h"
#include "base/platform/float_mode.h"
#include "compile/batching.h"
#include "compile/driver.h"
#include "compile/feed.h"
#include "compile/output_facts.h"
#include "compile/request.h"
#include "onnx/read/reader.h"

namespace unbent {
namespace {

/// Adds what an engine file was built with, and takes out of it what does not apply.
SessionOptions with_settings(SessionOptions options, EngineSettings& engine) {
  // A plugin may give another meaning to an operator that the cached graph has long dissolved.
  if (options.reference || !options.plugins.empty()) engine.graphs = {};
  // It holds what was computed from the weights, too.
  if (!options.weights.initializers.empty()) engine.graphs = {};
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

Session Session::Impl::open(onnx::Model model, const SessionOptions& options) {
  const SessionOptions effective = with_settings(options, model.engine);
  return Session(std::make_shared<Impl>(std::move(model), effective));
}

std::shared_ptr<Stages> Session::Impl::stages_for(const std::vector<size_t>& subset) {
  if (subset.empty()) return nullptr;
  return subsets.find_or_make(
      subset, {}, [&]() -> Subsets::Guarded { return {{}, std::make_shared<Stages>(stages, subset)}; });
}

Session Session::from_file(const std::string& path, const SessionOptions& options) {
  const DefaultFloatMode mode;
  return Impl::open(onnx::read_model_file(path, options), options);
}

Session Session::from_bytes(std::string bytes, const SessionOptions& options) {
  const DefaultFloatMode mode;
  return Impl::open(onnx::read_model_bytes(share(std::move(bytes)), options), options);
}

Session Session::from_borrowed_bytes(std::string_view bytes, const SessionOptions& options) {
  const DefaultFloatMode mode;
  // With no owner at all, the reader would copy each tensor.
  const SharedBytes borrowed{bytes, std::make_shared<std::string_view>(bytes)};
  return Impl::open(onnx::read_model_bytes(borrowed, options), options);
}

const std::vector<ValueInfo>& Session::inputs() const { return impl_->inputs; }
const std::vector<ValueInfo>& Session::overridable_inputs() const { return impl_->overridable_inputs; }
const std::vector<ValueInfo>& Session::outputs() const { return impl_->outputs; }
const ModelMetadata& Session::metadata() const { return impl_->stages.model().metadata; }
Precision Session::precision() const { return impl_->precision; }

std::vector<ValueInfo> Session::infer_outputs() const {
  const DefaultFloatMode mode;
  return unbent::infer_outputs(impl_->stages);
}

Inspection Session::inspect() const {
  const DefaultFloatMode mode;
  Inspection inspection = impl_->stages.inspect();
  inspection.batching = prove_batching(impl_->stages);
  return inspection;
}

Stream Session::stream(const std::map<std::string, int>& time_axes) const {
  return stream::open({impl_, &impl_->stream_plans}, time_axes, impl_->memory_limit);
}

std::vector<Datum> Session::run(const Feed& feed, const std::vector<std::string>& names,
                                const RunOptions& options) const {
  return run_into(feed, names, {}, options);
}

std::vector<Datum> Session::run_into(const Feed& feed, const std::vector<std::string>& names,
                                     const Buffers& buffers, const RunOptions& options) const {
  const DefaultFloatMode mode;
  const OutputRequest request(impl_->outputs, names, buffers, impl_->stages.compiler().device());
  std::vector<Datum> outputs;
  with_control(options, impl_->memory_limit, [&](RunControl& control) {
    std::vector<Datum> inputs = order_feed(impl_->stages.model(), feed);
    const std::shared_ptr<Stages> part = impl_->stages_for(request.subset());
    const std::vector<const Tensor*> direct = request.direct_buffers(inputs);
    outputs = run_stages(part ? *part : impl_->stages, std::move(inputs), control, direct);
  });
  return request.answer(std::move(outputs), options.stream);
}

}  // namespace unbent
