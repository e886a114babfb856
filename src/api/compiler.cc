#include "api/compiler.h"

#include "backends/cpu/cpu_backend.h"
#include "ops/interpreter.h"
#include "passes/passes.h"

namespace unbent {
namespace {

class Interpreted final : public Executable {
 public:
  explicit Interpreted(std::unique_ptr<Graph> graph) : graph_(std::move(graph)) {}

  std::vector<Datum> run(std::span<const Datum> inputs, RunControl& control) const override {
    return ops::interpret(*graph_, inputs, control);
  }

 private:
  std::unique_ptr<Graph> graph_;
};

}  // namespace

struct Compiler::Impl {
  explicit Impl(const SessionOptions& options) : options(options), backend(options) {}

  SessionOptions options;
  cpu::CpuBackend backend;
};

Compiler::Compiler(const SessionOptions& options) : impl_(std::make_unique<Impl>(options)) {}

Compiler::~Compiler() = default;

void Compiler::rewrite(passes::Rewriter& rewriter) const {
  passes::optimise(rewriter);
  cpu::CpuBackend::optimise(rewriter);
}

std::shared_ptr<const Executable> Compiler::lower(Graph& graph) const {
  return make_executable(emit_program(graph, impl_->backend));
}

void Compiler::optimise(Graph& graph) const {
  if (passes::Rewriter rewriter(graph); !impl_->options.reference) rewrite(rewriter);
  sweep(graph);
  if (verifier_enabled()) verify(graph);
}

std::shared_ptr<const Executable> Compiler::compile(std::unique_ptr<Graph> graph) const {
  optimise(*graph);
  if (impl_->options.reference) return std::make_shared<Interpreted>(std::move(graph));
  return lower(*graph);
}

Inspection Compiler::inspect(std::unique_ptr<Graph> graph) const {
  optimise(*graph);
  Inspection inspection{.graph = to_string(*graph),
                        .target = std::string(cpu::CpuBackend::target()),
                        .threads = impl_->backend.device()->pool().size()};
  for_each_node(graph->root(), [&](const Node* node) {
    ++inspection.operator_counts[std::string(node->op->name())];
    if (node->op->name() == "Attention") ++inspection.fused_attention;
  });
  for (const Graph::Remark& remark : graph->remarks) {
    if (remark.topic == "attention") inspection.missed_attention.push_back({remark.node, remark.reason});
  }
  return inspection;
}

}  // namespace unbent
