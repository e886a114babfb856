// The last resort: an op's own `evaluate`, as a kernel.

#include <algorithm>

#include "backends/common/backend.h"
#include "base/allowance.h"

namespace unbent {
namespace {

class PlainKernel final : public Kernel {
 public:
  PlainKernel(const Node& node, ScalarSource& sizes) : op_(node.op) {
    for (const Value* input : node.inputs) takes_sequence_.push_back(input->is_sequence());
    Dims known = op_->sizes();
    for (const Value* output : node.outputs) {
      outputs_.push_back(output->fact);
      known.insert(known.end(), output->shape().begin(), output->shape().end());
    }
    for (const Value* input : node.inputs) {
      if (!input->fact.elements) continue;
      for (const std::optional<Dim>& size : input->fact.elements->shape) known.push_back(size.value_or(0));
    }
    for (const Dim& dim : known) note_symbols(dim, node, sizes);
  }

  void run(Call& call) const override {
    const CountedTensors counted;
    const auto* queue = dynamic_cast<const Queue*>(&call.device());
    std::vector<Datum> inputs;
    inputs.reserve(call.input_count());
    for (size_t i = 0; i < call.input_count(); ++i)
      inputs.push_back(read(call.input(i), takes_sequence_[i], queue));
    const auto size = [&](const Dim& dim) {
      return dim.evaluate([&](int id) { return symbols_.contains(id) ? call.size(symbols_.at(id)) : 0; });
    };
    const std::vector<Datum> results = op_->evaluate({inputs, outputs_, size});
    for (size_t i = 0; i < call.output_count(); ++i)
      write(results.at(i), call.output(i), call.blocks(), queue);
  }

 private:
  /// Leaves out those that the node itself binds, which have no value until it has run.
  void note_symbols(const Dim& dim, const Node& node, ScalarSource& sizes) {
    for (const int id : dim.symbols()) {
      const auto binds = [&](const Value* output) {
        return std::ranges::count(output->bindings, id, &Binding::symbol) > 0;
      };
      if (std::ranges::none_of(node.outputs, binds)) symbols_[id] = sizes.symbol(id);
    }
  }

  static Datum read(const View& view, bool is_sequence, const Queue* queue) {
    const auto on_host = [&](const View& tensor) {
      return queue != nullptr ? queue->download(tensor) : borrow(tensor);
    };
    if (!is_sequence) return on_host(view);
    Sequence sequence;
    for (int64_t i = 0; i < view.dim(0); ++i) {
      LocalView element(view.dtype(), view.block->elements[i].rank);
      BlockPool::peek(view.block, i, element);
      sequence.push_back(on_host(element));
    }
    return sequence;
  }

  /// A result with no owner is a view of an input. Any other owns its strings too.
  static Tensor detached(const Tensor& tensor) {
    const bool own = tensor.owner() && tensor.owner().use_count() == 1;
    return own ? tensor.dense() : tensor.clone();
  }

  static void write(const Datum& result, View& output, BlockPool& blocks, const Queue* queue) {
    const auto keep = [&](View& view, const Tensor& tensor) {
      queue != nullptr ? upload(*queue, blocks, tensor, view) : blocks.adopt(view, detached(tensor));
    };
    if (const auto* tensor = std::get_if<Tensor>(&result)) {
      UNBENT_CHECK(tensor->rank() == output.rank() && tensor->dtype() == output.dtype());
      keep(output, *tensor);
      return;
    }
    const auto& sequence = std::get<Sequence>(result);
    const int64_t length = std::ssize(sequence);
    output.set_dense_layout(&length);
    blocks.assign(output, blocks.new_sequence());
    for (const Tensor& tensor : sequence) {
      HeldView element(blocks, tensor.dtype(), tensor.rank());
      keep(element, tensor);
      blocks.push(output.block, element);
    }
  }

  OpPtr op_;
  std::vector<bool> takes_sequence_;
  Facts outputs_;
  std::map<int, Scalar> symbols_;
};

}  // namespace

Lowered lower_plainly(const Node& node, ScalarSource& sizes) {
  return {.kernel = std::make_unique<PlainKernel>(node, sizes),
          .inputs = operands_of(node),
          .placement = Placement::Own,
          .name = fmt::format("{}{}", node.op->name(), kPlainSuffix)};
}

}  // namespace unbent
