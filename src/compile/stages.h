#pragma once

#include "compile/compiler.h"
#include "compile/guarded_cache.h"
#include "compile/stage.h"

namespace unbent {

struct Stage;

/// A stage, compiled for the inputs that its guards admit.
struct Variant {
  StagePlan plan;
  /// Null if there is nothing to compute.
  std::shared_ptr<const Executable> executable;
  /// Null if the graph is finished.
  Stage* next = nullptr;
  /// For a node that runs on its own: its name, and the first stage of each of its graphs.
  std::string node_name;
  std::vector<Stage*> subgraphs;
};

using Variants = GuardedCache<const Variant>;

struct Stage {
  static constexpr size_t kMostVariants = 32;

  const onnx::SourceGraph* graph = nullptr;
  size_t position = 0;
  /// At position 0, the graph's inputs and then its captures; elsewhere the live values.
  onnx::ValueIds inputs;
  std::unique_ptr<Variants> variants = std::make_unique<Variants>(kMostVariants);
};

/// The stages of a model and a bounded cache of their variants. Safe to share between threads, and to
/// use on both sides of a fork.
class Stages {
 public:
  /// Throws Error for what is wrong with the model whatever its inputs, and compiles the variants
  /// that an engine file holds, or else the first if declarations alone tell what it must be.
  Stages(onnx::Model model, const SessionOptions& options);
  Stages(onnx::Model model, std::shared_ptr<const Compiler> compiler, bool logs);
  /// For the same model with only the outputs at these positions. It shares the compiler, and so the weights,
  /// and compiles nothing until it runs.
  Stages(const Stages& whole, std::span<const size_t> outputs);

  const onnx::Model& model() const { return model_; }
  Stage& first() const { return *first_; }
  const Compiler& compiler() const { return *compiler_; }
  const Hints& declared() const { return declared_; }

  /// A variant that takes these inputs, compiled now if there is none.
  std::shared_ptr<const Variant> variant_for(Stage& stage, std::span<const Datum> inputs, const Hints& hints);

  /// Throws Error if the model's files have changed, as they must not before anything is compiled.
  void expect_files_unchanged() const;

  /// Shows the main graph's stages as they are compiled for sizes that are neither 1 nor equal by chance.
  Inspection inspect() const;

 private:
  Stage& stage_at(const onnx::SourceGraph& graph, size_t position);
  bool restore_variants();
  void compile_declared();
  std::optional<ImportedStage> import_declared(Evidence evidence) const;
  Variants::Guarded compile_variant(const Stage& stage, ImportedStage imported);

  onnx::Model model_;
  Hints declared_;
  std::shared_ptr<const Compiler> compiler_;
  bool logs_;
  std::map<std::pair<const onnx::SourceGraph*, size_t>, Stage> stages_;
  Stage* first_;
};

}  // namespace unbent
