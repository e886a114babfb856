#include "compile/stages.h"

#include <algorithm>
#include <cstdio>
#include <mutex>

#include "compile/graph_cache.h"

namespace unbent {
namespace {

using Ending = StagePlan::Ending;

/// For each stage.
constexpr size_t kMaxVariants = 32;

std::shared_ptr<const Variant> find_variant(const Stage& stage, std::span<const Datum> inputs) {
  const std::shared_ptr<const Variants> variants = variants_of(stage);
  for (const std::shared_ptr<const Variant>& variant : *variants) {
    if (variant->plan.guards.hold_for(inputs)) return variant;
  }
  return nullptr;
}

std::string describe_ending(const onnx::Model& model, const onnx::SourceGraph& graph, const StagePlan& plan) {
  if (plan.ending == Ending::Finished) return "runs to the end";
  return fmt::format("{} node '{}': {}", plan.ending == Ending::Cut ? "stops before" : "steps through",
                     model.name_of(graph.nodes[plan.end]), plan.reason);
}

void merge(Inspection& all, Inspection part) {
  all.graph += part.graph;
  std::ranges::move(part.stages, std::back_inserter(all.stages));
  for (const auto& [name, count] : part.operator_counts) all.operator_counts[name] += count;
  all.host_steps.insert(all.host_steps.end(), part.host_steps.begin(), part.host_steps.end());
  all.fused_attention += part.fused_attention;
  all.missed_attention.insert(all.missed_attention.end(), part.missed_attention.begin(),
                              part.missed_attention.end());
}

}  // namespace

std::shared_ptr<const Variants> variants_of(const Stage& stage) {
  const BriefLock lock;
  return stage.variants;
}

Stages::Stages(onnx::Model model, const SessionOptions& options)
    : Stages(std::move(model), std::make_shared<Compiler>(options), options.log_severity <= 1) {}

Stages::Stages(onnx::Model model, std::shared_ptr<const Compiler> compiler, bool logs)
    : model_(std::move(model)),
      declared_(declared_hints(model_)),
      compiler_(std::move(compiler)),
      logs_(logs),
      first_(&stage_at(model_.graph, 0)) {
  // Damaged weights are the cause of whatever else goes wrong.
  try {
    if (!restore_variants()) compile_declared();
  } catch (const Error&) {
    model_.engine.expect_intact();
    throw;
  }
  model_.engine.expect_intact();
}

void Stages::compile_declared() {
  std::optional<ImportedStage> imported;
  try {
    imported = import_declared(Evidence::Declared);
  } catch (const Error&) {
    // The fault may lie in what was guessed, so only one that remains without guesses counts.
    import_declared(Evidence::Doubted);
  }
  if (imported) add_variant(*first_, std::move(*imported));
}

bool Stages::restore_variants() {
  const double start = now_seconds();
  auto variants = std::make_shared<Variants>();
  try {
    const std::vector<std::string_view> entries = split_entries(model_.engine.graphs.bytes);
    for (const std::string_view entry : std::span(entries).first(std::min(entries.size(), kMaxVariants))) {
      ImportedStage stage = restore_variant(model_, entry);
      variants->push_back(std::make_shared<Variant>(
          Variant{.plan = std::move(stage.plan), .executable = compiler_->finish(*stage.graph)}));
    }
  } catch (const std::exception& error) {
    // It is only a cache. If the fault is the model's or the machine's, compiling meets it again.
    if (logs_) fmt::print(stderr, "unbent: the engine file's optimised graph is ignored: {}\n", error.what());
    return false;
  }
  if (variants->empty()) return false;
  if (logs_) {
    fmt::print(stderr, "unbent: took {} optimised graph{} from the engine file in {:.1f} ms\n",
               variants->size(), variants->size() == 1 ? "" : "s", 1e3 * (now_seconds() - start));
  }
  first_->variants = std::move(variants);
  return true;
}

std::optional<ImportedStage> Stages::import_declared(Evidence evidence) const {
  const std::vector<Datum> data = make_up_data(model_, first_->inputs, declared_);
  try {
    return import_stage({model_, model_.graph, 0, first_->inputs, data, declared_, evidence});
  } catch (const NeedsInputs&) {
    return std::nullopt;
  }
}

Stage& Stages::stage_at(const onnx::SourceGraph& graph, size_t position) {
  Stage stage{&graph, position};
  if (position == 0) {
    for (const onnx::Port& input : graph.inputs) stage.inputs.push_back(input.id);
    stage.inputs.insert(stage.inputs.end(), graph.captures.begin(), graph.captures.end());
  } else {
    stage.inputs = onnx::live_values(model_, graph, position);
  }
  const BriefLock lock;
  return stages_.try_emplace({&graph, position}, std::move(stage)).first->second;
}

void Stages::expect_files_unchanged() const {
  for (const MappedFile& file : model_.mapped_files) file.expect_unchanged();
}

std::shared_ptr<const Variant> Stages::add_variant(Stage& stage, ImportedStage imported) {
  const double start = now_seconds();
  const auto variant = std::make_shared<Variant>(Variant{.plan = std::move(imported.plan)});
  const StagePlan& plan = variant->plan;
  if (plan.ending != Ending::Control || !imported.graph->root()->results().empty()) {
    variant->executable = compiler_->compile(std::move(imported.graph));
  }
  if (plan.ending == Ending::Cut) variant->next = &stage_at(*stage.graph, plan.end);
  if (plan.ending == Ending::Control) {
    const onnx::SourceNode& node = stage.graph->nodes[plan.end];
    variant->next = &stage_at(*stage.graph, plan.end + 1);
    variant->node_name = model_.name_of(node);
    for (const onnx::SourceGraph& graph : node.graphs) variant->subgraphs.push_back(&stage_at(graph, 0));
  }

  const std::shared_ptr<const Variants> before = variants_of(stage);
  auto after =
      std::make_shared<Variants>(before->begin() + (before->size() < kMaxVariants ? 0 : 1), before->end());
  after->push_back(variant);
  if (logs_) {
    fmt::print(stderr, "unbent: compiled variant {} of the stage at node {} of {} in {:.1f} ms; it {}\n",
               after->size(), stage.position,
               stage.graph->role.empty() ? "the main graph" : stage.graph->role,
               1e3 * (now_seconds() - start), describe_ending(model_, *stage.graph, plan));
  }
  const BriefLock lock;
  stage.variants = std::move(after);
  return variant;
}

std::shared_ptr<const Variant> Stages::variant_for(Stage& stage, std::span<const Datum> inputs,
                                                   const Hints& hints) {
  if (auto variant = find_variant(stage, inputs)) return variant;
  const std::scoped_lock lock(compiling_);
  if (auto variant = find_variant(stage, inputs)) return variant;
  expect_files_unchanged();
  return add_variant(stage,
                     import_stage({model_, *stage.graph, stage.position, stage.inputs, inputs, hints}));
}

Inspection Stages::inspect() const {
  expect_files_unchanged();
  Inspection all = compiler_->inspect(std::make_unique<Graph>());
  all.graph.clear();
  all.stages.clear();
  StagePlan plan{.hints = declared_};
  try {
    for (onnx::ValueIds ids = first_->inputs;; ids = onnx::live_values(model_, model_.graph, plan.end)) {
      const std::vector<Datum> data = make_up_data(model_, ids, plan.hints);
      ImportedStage stage = import_stage({model_, model_.graph, plan.end, ids, data, plan.hints});
      plan = std::move(stage.plan);
      if (plan.ending != Ending::Control) merge(all, compiler_->inspect(std::move(stage.graph)));
      if (plan.ending != Ending::Finished)
        all.graph += fmt::format("# This stage {}\n", describe_ending(model_, model_.graph, plan));
      if (plan.ending != Ending::Cut) break;
    }
  } catch (const Error& error) {
    all.graph +=
        fmt::format("# The rest is compiled for the inputs of a run. With made-up ones: {}\n", error.what());
  }
  return all;
}

}  // namespace unbent
