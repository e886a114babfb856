// Tells a rewrite's fault from a kernel's, by running the suspect's graph on the reference path.

#include <unbent/compare.h>

#include "bisect/bisect.h"
#include "bisect/node_runner.h"

namespace unbent::bisecting {
namespace {

std::vector<std::string> sources_of(const Graph& graph, const Node& node) {
  std::vector<std::string> names;
  names.reserve(node.sources.size());
  for (const int source : node.sources) names.push_back(graph.source_name(source));
  return names;
}

/// Makes the suspect's first so many rewrites, and runs what comes of them plainly.
class PartialCompiler final : public Compiler {
 public:
  using Watch = std::function<void(const Graph&, const ops::Moment&)>;

  PartialCompiler(const Compiler& suspect, int64_t limit, Watch watch = {})
      : Compiler({.threads = 1, .reference = true}),
        suspect_(suspect),
        limit_(limit),
        watch_(std::move(watch)) {}

  std::shared_ptr<const Executable> compile(std::unique_ptr<Graph> graph) const override {
    passes::Rewriter rewriter(*graph);
    rewriter.limit = limit_ - std::ssize(rewrites);
    rewriter.observer = [&](std::string_view name, const Node& node) {
      rewrites.push_back(
          {.kind = Fault::Kind::Rewrite, .name = std::string(name), .sources = sources_of(*graph, node)});
    };
    suspect_.rewrite(rewriter);
    sweep(*graph);
    graphs_.push_back(std::move(graph));
    return std::make_shared<Watched>(*graphs_.back(), watch_);
  }

  mutable std::vector<Fault> rewrites;

 private:
  struct Watched final : Executable {
    Watched(const Graph& graph, const Watch& watch) : graph(graph), watch(watch) {}

    std::vector<Datum> run(std::span<const Datum> inputs, RunControl& control) const override {
      return ops::interpret(graph, inputs, control, [&](const ops::Moment& moment) {
        if (watch) watch(graph, moment);
      });
    }

    const Graph& graph;
    const Watch& watch;
  };

  const Compiler& suspect_;
  int64_t limit_;
  Watch watch_;
  mutable std::vector<std::unique_ptr<Graph>> graphs_;
};

/// Runs each node's kernel beside its definition, each time that the node runs.
class KernelChecker {
 public:
  explicit KernelChecker(const Trial& trial) : trial_(trial) {}

  void check(const Graph& graph, const ops::Moment& moment) {
    const Node& node = moment.node;
    if (fault || !NodeRunner::can_run(node)) return;
    std::string mismatch;
    auto& [runner, runs] = runners_[&node];
    try {
      if (!runner) runner.emplace(graph, node, *trial_.suspect);
      RunControl control(trial_.run, trial_.options.memory_limit);
      const std::vector<Datum> found = runner->run(moment, control);
      for (size_t i = 0; i < found.size() && mismatch.empty(); ++i) {
        mismatch = compare(found[i], moment.value(node.outputs[i]), trial_.tolerance).mismatch;
      }
    } catch (const std::exception& error) {
      mismatch = error.what();
    }
    const std::string attributes = mismatch.empty() ? "" : node.op->attributes();
    const std::string name =
        std::string(node.op->name()) + (attributes.empty() ? "" : "{" + attributes + "}");
    if (!mismatch.empty()) fault = {Fault::Kind::Kernel, name, sources_of(graph, node), runs, mismatch};
    ++runs;
  }

  std::optional<Fault> fault;

 private:
  const Trial& trial_;
  std::map<const Node*, std::pair<std::optional<NodeRunner>, int64_t>> runners_;
};

}  // namespace

void blame(const onnx::Excerpts::Excerpt& excerpt, const Feed& answers, const Trial& trial, Fault& fault) {
  KernelChecker kernels(trial);
  const auto whole = std::make_shared<PartialCompiler>(
      *trial.suspect, INT64_MAX,
      [&](const Graph& graph, const ops::Moment& moment) { kernels.check(graph, moment); });
  if (!trial.check(excerpt, whole, answers) || whole->rewrites.empty()) {
    if (kernels.fault) fault = *kernels.fault;
    return;
  }
  int64_t right = 0;
  int64_t wrong = std::ssize(whole->rewrites);
  while (right + 1 < wrong) {
    const int64_t middle = (right + wrong) / 2;
    const auto partial = std::make_shared<PartialCompiler>(*trial.suspect, middle);
    (trial.check(excerpt, partial, answers) ? wrong : right) = middle;
  }
  whole->rewrites[right].mismatch = fault.mismatch;
  fault = whole->rewrites[right];
}

}  // namespace unbent::bisecting
