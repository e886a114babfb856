#include "compile/compiler.h"

#include <unbent/device.h>

#include <algorithm>
#include <set>

#include "backends/cpu/cpu_backend.h"
#include "base/allowance.h"
#include "compile/cuda_module.h"
#include "compile/describe.h"
#include "ir/core_ops.h"
#include "ops/attention.h"
#include "ops/interpreter.h"
#include "ops/matmul.h"
#include "ops/norms.h"
#include "ops/packed_rows.h"
#include "passes/padding/padding.h"
#include "passes/passes.h"

namespace unbent {
namespace {

class Interpreted final : public Executable {
 public:
  explicit Interpreted(std::unique_ptr<Graph> graph) : graph_(std::move(graph)) {}

  std::vector<Datum> run(std::span<const Datum> inputs, RunControl& control) const override {
    const MemoryAllowance allowance(MemoryAllowance::Counts::Tensors, control.memory_limit(),
                                    [] { return size_t{0}; });
    const ScopedLimits limits(allowance);
    return ops::interpret(*graph_, inputs, control);
  }

 private:
  std::unique_ptr<Graph> graph_;
};

void settle(Graph& graph) {
  sweep(graph);
  if (verifier_enabled()) verify(graph);
}

bool holds_strings(const Graph& graph) {
  const auto any_in = [](const Values& values) {
    return std::ranges::count(values, DType::String, &Value::dtype) > 0;
  };
  bool found = any_in(graph.root()->params) || any_in(graph.root()->results());
  for_each_node(graph.root(),
                [&](const Node* node) { found |= any_in(node->inputs) || any_in(node->outputs); });
  return found;
}

std::vector<std::string> types_of(const Values& values) {
  std::vector<std::string> types;
  for (const Value* value : values) types.push_back(to_string(value->fact));
  return types;
}

std::vector<Inspection::HostStep> host_steps(const Graph& graph, const Accelerator& accelerator) {
  if (holds_strings(graph)) return {{.node = "all", .op = "a graph with strings"}};
  std::vector<Inspection::HostStep> steps;
  for_each_node(graph.root(), [&](const Node* node) {
    if (!accelerator.needs_host(*node)) return;
    steps.push_back({node->sources.empty() ? "" : graph.source_name(node->sources.front()),
                     std::string(node->op->name()), types_of(node->inputs), types_of(node->outputs)});
  });
  return steps;
}

/// Whether it is the softmax of a quantised attention, in one kernel with its product.
bool is_chained_attention(const Node& node) {
  const Node* owner = node.parent->owner;
  if (node.as<ops::Softmax>() == nullptr || owner == nullptr || owner->as<Group>() == nullptr) return false;
  for (const Node* earlier = node.parent->first; earlier != &node; earlier = earlier->next) {
    if (earlier->as<ops::ByteMatMul>() != nullptr) return true;
  }
  return false;
}

std::vector<Inspection::HostStep> plain_steps(const Program& program) {
  std::vector<Inspection::HostStep> steps;
  for (const Program::Step& step : program.steps) {
    if (!step.name.ends_with(kPlainSuffix)) continue;
    steps.push_back({step.sources.empty() ? "" : program.sources[step.sources.front()],
                     step.name.substr(0, step.name.size() - kPlainSuffix.size())});
  }
  return steps;
}

}  // namespace

struct Compiler::Impl {
  explicit Impl(const SessionOptions& options)
      : options(options), backend(options), accelerator(open_accelerator(options)) {}

  bool accelerates(const Graph& graph) const { return accelerator && !holds_strings(graph); }

  SessionOptions options;
  cpu::CpuBackend backend;
  /// Null unless the session is on a GPU.
  std::unique_ptr<Accelerator> accelerator;
};

Compiler::Compiler(const SessionOptions& options) : impl_(std::make_unique<Impl>(options)) {
  if (options.reference && options.skip_padding)
    fail("skip_padding needs fused attention, and the reference path fuses none");
}

Compiler::~Compiler() = default;

void Compiler::rewrite(passes::Rewriter& rewriter) const {
  passes::optimise(rewriter);
  rewrite_for_device(rewriter);
}

void Compiler::rewrite_for_device(passes::Rewriter& rewriter) const {
  if (impl_->options.skip_padding) passes::zero_padding(rewriter);
  impl_->accelerates(rewriter.graph()) ? impl_->accelerator->optimise(rewriter)
                                       : cpu::CpuBackend::optimise(rewriter);
}

std::shared_ptr<const Executable> Compiler::lower(Graph& graph) const {
  return make_executable(impl_->accelerates(graph) ? impl_->accelerator->emit(graph)
                                                   : emit_program(graph, impl_->backend));
}

int Compiler::device() const { return impl_->options.device; }

void Compiler::admit(Datum& input, const RunOptions& options) const {
  if (auto* sequence = std::get_if<Sequence>(&input)) {
    for (Tensor& element : *sequence) {
      if (!element.on_host()) fail("expected the elements of a sequence on the host, found one on a GPU");
      impl_->backend.make_booleans_plain(element);
    }
  }
  auto* tensor = std::get_if<Tensor>(&input);
  if (tensor == nullptr) return;
  if (tensor->on_host()) return impl_->backend.make_booleans_plain(*tensor);
  if (const int device = impl_->options.device; tensor->device() != device) {
    fail("expected a tensor on the host{}, found one on cuda:{}",
         device == kHost ? "" : fmt::format(" or on cuda:{}", device), tensor->device());
  }
  if (tensor->dtype() == DType::String) fail("expected strings on the host, found them on a GPU");
  // Guards may read the elements of a small tensor.
  if (tensor->count() > kMaxContents) return;
  const Tensor on_device = std::exchange(*tensor, Tensor(tensor->dtype(), tensor->shape()));
  copy_tensor(on_device, *tensor, options.stream);
}

void Compiler::optimise(Graph& graph) const {
  if (passes::Rewriter rewriter(graph); !impl_->options.reference) rewrite(rewriter);
  settle(graph);
}

std::shared_ptr<const Executable> Compiler::compile(std::unique_ptr<Graph> graph) const {
  optimise(*graph);
  if (impl_->options.reference) return std::make_shared<Interpreted>(std::move(graph));
  return lower(*graph);
}

std::shared_ptr<const Executable> Compiler::finish(Graph& graph) const {
  passes::Rewriter rewriter(graph);
  rewrite_for_device(rewriter);
  settle(graph);
  return lower(graph);
}

Inspection Compiler::inspect(std::unique_ptr<Graph> graph) const {
  optimise(*graph);
  Inspection inspection{.graph = to_string(*graph),
                        .stages = {describe(*graph, *graph->root())},
                        .target = std::string(cpu::CpuBackend::target()),
                        .threads = impl_->backend.device()->pool().size()};
  std::set<std::string> chained;
  for_each_node(graph->root(), [&](const Node* node) {
    ++inspection.operator_counts[std::string(node->op->name())];
    if (node->op->name() == ops::Attention().name()) ++inspection.fused_attention;
    if (node->as<ops::PackedAttention>() != nullptr) {
      ++inspection.fused_attention;
      inspection.padding = "masked rows are skipped";
    }
    if (!is_chained_attention(*node)) return;
    ++inspection.fused_attention;
    for (const int source : node->sources) chained.insert(graph->source_name(source));
  });
  for (const Graph::Remark& remark : graph->remarks) {
    if (remark.topic == "attention" && !chained.contains(remark.node))
      inspection.missed_attention.push_back({remark.node, remark.reason});
    if (remark.topic == passes::kPaddingTopic && inspection.padding.empty())
      inspection.padding = "masked rows are computed, since " + remark.reason;
  }
  if (impl_->accelerator) {
    inspection.target = impl_->accelerator->target();
    inspection.host_steps = host_steps(*graph, *impl_->accelerator);
  } else if (!impl_->options.reference) {
    inspection.plain_steps = plain_steps(emit_program(*graph, impl_->backend));
  }
  return inspection;
}

}  // namespace unbent
