#include "compile/stages.h"

#include <algorithm>
#include <cstdio>

#include "compile/graph_cache.h"
#include "onnx/read/normalise.h"

namespace unbent {
namespace {

using Ending = StagePlan::Ending;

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
  all.plain_steps.insert(all.plain_steps.end(), part.plain_steps.begin(), part.plain_steps.end());
  all.fused_attention += part.fused_attention;
  if (!part.padding.empty()) all.padding += (all.padding.empty() ? "" : "; ") + part.padding;
  all.missed_attention.insert(all.missed_attention.end(), part.missed_attention.begin(),
                              part.missed_attention.end());
}

}  // namespace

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

Stages::Stages(const Stages& whole, std::span<const size_t> outputs)
    : model_(onnx::with_only_outputs(whole.model_, outputs)),
      declared_(whole.declared_),
      compiler_(whole.compiler_),
      logs_(whole.logs_),
      first_(&stage_at(model_.graph, 0)) {}

void Stages::compile_declared() {
  std::optional<ImportedStage> imported;
  try {
    imported = import_declared(Evidence::Declared);
  } catch (const Error&) {
    // The fault may lie in what was guessed, so only one that remains without guesses counts.
    import_declared(Evidence::Doubted);
  }
  if (imported) first_->variants->add({}, compile_variant(*first_, std::move(*imported)));
}

bool Stages::restore_variants() {
  const double start = now_seconds();
  std::vector<std::shared_ptr<const Variant>> variants;
  try {
    const std::vector<std::string_view> entries = split_entries(model_.engine.graphs.bytes);
    for (const std::string_view entry :
         std::span(entries).first(std::min(entries.size(), Stage::kMostVariants))) {
      ImportedStage stage = restore_variant(model_, entry);
      variants.push_back(std::make_shared<Variant>(
          Variant{.plan = std::move(stage.plan), .executable = compiler_->finish(*stage.graph)}));
    }
  } catch (const std::exception& error) {
    // It is only a cache. If the fault is the model's or the machine's, compiling meets it again.
    if (logs_) fmt::print(stderr, "unbent: the engine file's optimised graph is ignored: {}\n", error.what());
    return false;
  }
  if (variants.empty()) return false;
  if (logs_) {
    fmt::print(stderr, "unbent: took {} optimised graph{} from the engine file in {:.1f} ms\n",
               variants.size(), variants.size() == 1 ? "" : "s", 1e3 * (now_seconds() - start));
  }
  for (const std::shared_ptr<const Variant>& variant : variants)
    first_->variants->add({}, {variant->plan.guards, variant});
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

Variants::Guarded Stages::compile_variant(const Stage& stage, ImportedStage imported) {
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

  if (logs_) {
    fmt::print(stderr, "unbent: compiled variant {} of the stage at node {} of {} in {:.1f} ms; it {}\n",
               stage.variants->values().size() + 1, stage.position,
               stage.graph->role.empty() ? "the main graph" : stage.graph->role,
               1e3 * (now_seconds() - start), describe_ending(model_, *stage.graph, plan));
  }
  return {plan.guards, variant};
}

std::shared_ptr<const Variant> Stages::variant_for(Stage& stage, std::span<const Datum> inputs,
                                                   const Hints& hints) {
  return stage.variants->find_or_make({}, inputs, [&] {
    expect_files_unchanged();
    return compile_variant(stage,
                           import_stage({model_, *stage.graph, stage.position, stage.inputs, inputs, hints}));
  });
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
