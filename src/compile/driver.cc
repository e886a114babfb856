#include "compile/driver.h"

#include <algorithm>

#include "base/allowance.h"
#include "base/cancellation.h"
#include "base/elements.h"
#include "base/shape.h"

namespace unbent {
namespace {

using Data = std::vector<Datum>;
using Ending = StagePlan::Ending;
using From = Handover::From;
using Environment = std::map<onnx::ValueId, Datum>;

bool is_absent(const Datum& datum) { return std::holds_alternative<std::monostate>(datum); }

int64_t only_element(const Datum& datum, std::string_view what) {
  const auto* tensor = std::get_if<Tensor>(&datum);
  if (tensor == nullptr || tensor->count() != 1 || is_float(tensor->dtype()) ||
      tensor->dtype() == DType::String) {
    fail("{} must be one integer or bool", what);
  }
  return integer_at(*tensor, 0);
}

template <class T>
Tensor scalar_for(const onnx::Port& port, T value) {
  const bool is_vector = port.declared.shape && port.declared.shape->size() == 1;
  return Tensor::of<T>(is_vector ? Shape{1} : Shape{}, {value});
}

/// With no pieces, only the body's declaration tells what they would have been like.
Tensor stack(const Sequence& pieces, const ValueInfo& declared) {
  Shape shape = {std::ssize(pieces)};
  if (pieces.empty()) {
    for (const auto& dimension : declared.shape.value_or(std::vector<ValueInfo::Dimension>())) {
      shape.push_back(std::holds_alternative<int64_t>(dimension) ? std::get<int64_t>(dimension) : 0);
    }
    return {declared.dtype.value_or(DType::F32), std::move(shape)};
  }
  const Tensor& first = pieces.front();
  shape.insert(shape.end(), first.shape().begin(), first.shape().end());
  const Tensor stacked(first.dtype(), std::move(shape));
  std::byte* next = stacked.data();
  for (const Tensor& piece : pieces) {
    poll_cancellation();
    if (piece.dtype() != first.dtype() || piece.shape() != first.shape()) {
      fail("a scan output goes from {}{} to {}{}", first.dtype(), to_string(first.shape()), piece.dtype(),
           to_string(piece.shape()));
    }
    next = std::copy_n(piece.data(), piece.bytes(), next);
  }
  return stacked.dtype() == DType::String ? stacked.clone() : stacked;
}

Datum element_of(const Data& operands) {
  const auto* sequence = std::get_if<Sequence>(&operands.at(0));
  if (sequence == nullptr) return operands[0];
  const int64_t position = only_element(operands.at(1), "the position");
  const int64_t length = std::ssize(*sequence);
  if (position < -length || position >= length)
    fail("position {} is out of range for a sequence of length {}", position, length);
  return (*sequence)[position < 0 ? position + length : position];
}

class Driver {
 public:
  Driver(Stages& stages, RunControl& control, std::span<const Datum> inputs,
         std::span<const Tensor* const> buffers)
      : stages_(stages), control_(control), buffers_(buffers) {
    for (const Tensor* buffer : buffers)
      holds_input_.push_back(buffer != nullptr && count_starting_at(inputs, *buffer) > 0);
  }

  Data run(Stage& first, Data data, const Hints& first_hints) {
    // The variant before holds the hints for the next.
    std::shared_ptr<const Variant> variant;
    for (Stage* stage = &first; stage != nullptr; stage = variant->next) {
      control_.poll();
      variant = stages_.variant_for(*stage, data, variant ? variant->plan.hints : first_hints);
      const bool is_last = variant->next == nullptr && stage->graph == &stages_.model().graph;
      control_.outputs_stay = control_.options().device_outputs && is_last;
      data = run_variant(*variant, std::move(data), is_last);
      if (variant->plan.ending == Ending::Control)
        data = step_through(stage->graph->nodes[stage->position], *variant, std::move(data));
    }
    return data;
  }

 private:
  /// For the results of the last stage, among which an absent output has no place.
  std::vector<const Tensor*> buffers_for(const StagePlan& plan, const Data& arguments) const {
    std::vector<const Tensor*> buffers;
    for (size_t i = 0; i < buffers_.size(); ++i) {
      if (plan.handovers[i].from != From::Result) continue;
      // A stage that does not see the input would not know to spare it.
      const bool is_hidden = holds_input_[i] && count_starting_at(arguments, *buffers_[i]) == 0;
      buffers.push_back(is_hidden ? nullptr : buffers_[i]);
    }
    return buffers;
  }

  Data run_variant(const Variant& variant, Data inputs, bool is_last) {
    const StagePlan& plan = variant.plan;
    Data results;
    if (variant.executable) {
      Data arguments;
      arguments.reserve(plan.parameters.size());
      for (const int input : plan.parameters) {
        plan.ending == Ending::Finished ? arguments.push_back(std::move(inputs[input]))
                                        : arguments.push_back(inputs[input]);
      }
      results = variant.executable->run_into(
          arguments, is_last ? buffers_for(plan, arguments) : std::vector<const Tensor*>(), control_);
    }
    if (results.size() == plan.handovers.size()) return results;
    Data handed(plan.handovers.size());
    for (size_t i = 0; i < handed.size(); ++i) {
      const auto [id, from, index] = plan.handovers[i];
      if (from != From::Nowhere) handed[i] = std::move(from == From::Input ? inputs[index] : results[index]);
    }
    return handed;
  }

  /// Gives the inputs of the stage after the node.
  Data step_through(const onnx::SourceNode& node, const Variant& variant, Data handed) {
    Environment values = {{onnx::kAbsent, Datum()}};
    for (size_t i = 0; i < handed.size(); ++i) values[variant.plan.handovers[i].id] = std::move(handed[i]);
    Data outputs = run_control_node(node, variant, values);
    for (size_t i = 0; i < outputs.size() && i < node.outputs.size(); ++i)
      values[node.outputs[i]] = std::move(outputs[i]);
    Data next;
    for (const onnx::ValueId id : variant.next->inputs) next.push_back(std::move(values[id]));
    return next;
  }

  Data run_control_node(const onnx::SourceNode& node, const Variant& variant, const Environment& values) {
    Data operands;
    for (const onnx::ValueId id : node.inputs) operands.push_back(values.at(id));
    try {
      if (node.control == onnx::Control::Element) return {element_of(operands)};
      if (node.control == onnx::Control::Loop)
        return run_loop(node.graphs.front(), variant, values, std::move(operands));
      return run_subgraph(variant, only_element(operands.front(), "the condition") != 0 ? 0 : 1, values, {});
    } catch (const Error& error) {
      fail("node '{}': {}", variant.node_name, error.what());
    }
  }

  Data run_subgraph(const Variant& variant, size_t index, const Environment& values, Data inputs) {
    Stage& first = *variant.subgraphs[index];
    for (const onnx::ValueId id : first.graph->captures) inputs.push_back(values.at(id));
    return run(first, std::move(inputs), variant.plan.hints);
  }

  Data run_loop(const onnx::SourceGraph& body, const Variant& variant, const Environment& values,
                Data operands) {
    const int64_t trips = is_absent(operands[0]) ? INT64_MAX : only_element(operands[0], "the trip count");
    bool go = is_absent(operands[1]) || only_element(operands[1], "the condition") != 0;
    const size_t states = operands.size() - 2;
    std::vector<Sequence> scanned(body.outputs.size() - 1 - states);
    size_t scanned_bytes = 0;
    for (int64_t iteration = 0; go && iteration < trips; ++iteration) {
      operands[0] = scalar_for(body.inputs[0], iteration);
      operands[1] = scalar_for(body.inputs[1], true);
      Data results = run_subgraph(variant, 0, values, operands);
      go = only_element(results[0], "the condition") != 0;
      std::move(results.begin() + 1, results.begin() + 1 + static_cast<int64_t>(states),
                operands.begin() + 2);
      for (size_t i = 0; i < scanned.size(); ++i) {
        auto* piece = std::get_if<Tensor>(&results[1 + states + i]);
        if (piece == nullptr) fail("a scan output must be a tensor");
        scanned_bytes += footprint_of(*piece) + kBytesPerTensor;
        scanned[i].push_back(std::move(*piece));
      }
      if (scanned_bytes > control_.memory_limit())
        fail("the scan outputs pass the memory limit of {} bytes", control_.memory_limit());
    }
    operands.erase(operands.begin(), operands.begin() + 2);
    for (size_t i = 0; i < scanned.size(); ++i)
      operands.emplace_back(stack(scanned[i], body.outputs[1 + states + i].declared));
    return operands;
  }

  /// What a tensor takes besides its elements, roughly.
  static constexpr size_t kBytesPerTensor = 512;

  Stages& stages_;
  RunControl& control_;
  std::span<const Tensor* const> buffers_;
  std::vector<bool> holds_input_;
};

}  // namespace

Data run_stages(Stages& stages, Data inputs, RunControl& control, std::span<const Tensor* const> buffers) {
  for (Datum& input : inputs) stages.compiler().admit(input, control.options());
  Driver driver(stages, control, inputs, buffers);
  return driver.run(stages.first(), std::move(inputs), stages.declared());
}

}  // namespace unbent
