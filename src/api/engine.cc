#include <unbent/engine.h>

#include <cstdio>

#include "api/session_impl.h"
#include "base/cancellation.h"
#include "base/platform/float_mode.h"
#include "compile/graph_cache.h"
#include "engine/repack.h"
#include "engine/stored/archive.h"
#include "io/file_uses.h"
#include "passes/passes.h"

namespace unbent {

class EngineBuilder {
 public:
  /// The variants that the session has compiled, as far as they can be stored.
  static std::string cache_of(const Session& session, bool logs) {
    const DefaultFloatMode mode;
    const Stages& stages = session.impl_->stages;
    std::vector<std::string> entries;
    for (const std::shared_ptr<const Variant>& variant : stages.first().variants->values()) {
      try {
        entries.push_back(entry_for(stages, variant->plan));
      } catch (const ops::Unstorable& obstacle) {
        if (logs) fmt::print(stderr, "unbent: an optimised graph is not stored: {}\n", obstacle.what());
      }
    }
    return join_entries(entries);
  }

 private:
  /// Lowering uses a graph up, so it is made again.
  static std::string entry_for(const Stages& stages, const StagePlan& plan) {
    expect_storable(plan);
    stages.expect_files_unchanged();
    const onnx::Model& model = stages.model();
    const std::vector<Datum> data = make_up_sample(model, plan.sample.value_or(InputShapes()));
    const ImportedStage stage =
        import_stage({model, model.graph, 0, stages.first().inputs, data, stages.declared(), plan.evidence});
    passes::Rewriter rewriter(*stage.graph);
    passes::optimise(rewriter);
    std::string entry = store_variant(model, stage);
    // Loading would ignore an entry that it cannot read, and no test would notice.
    if (verifier_enabled()) restore_variant(model, entry);
    return entry;
  }
};

void build_engine(const std::string& model_path, const std::string& engine_path,
                  const SessionOptions& options, const std::function<void(const Session&)>& exercise,
                  const std::map<std::string, std::string>& properties) {
  if (!options.weights.empty())
    fail("an engine file takes the weights from the model's files: supply no others when you build it");
  files::FileUses uses;
  uses.uses_options(options);
  uses.builds_engine(model_path, engine_path);
  uses.expect_no_clash();
  SessionOptions building = options;
  if (!building.timings) building.timings = std::make_shared<std::string>();
  const Session session = Session::from_file(model_path, building);
  if (exercise) exercise(session);
  // A graph may hold what a plugin made of constants, and a later session may not name that plugin.
  std::string graphs =
      options.plugins.empty() ? EngineBuilder::cache_of(session, options.log_severity <= 1) : "";
  poll_cancellation();
  write_engine_file(model_path, engine_path,
                    {.fp16 = session.precision() == Precision::Fp16,
                     .timings = *building.timings,
                     .graphs = share(std::move(graphs))},
                    properties);
}

}  // namespace unbent
