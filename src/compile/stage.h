#pragma once

#include "compile/stage_inputs.h"

// A stage is the nodes of a graph from some position on, as far as they can be imported together.

namespace unbent {

/// Where a stage gets a value that it hands on.
struct Handover {
  enum class From : uint8_t { Nowhere, Input, Result };

  onnx::ValueId id = onnx::kAbsent;
  From from = From::Nowhere;
  int index = 0;
};

/// The shape of each input of a stage, or none for one that is absent.
using InputShapes = std::vector<std::optional<Shape>>;

/// All that a variant of a stage is, besides its graph.
struct StagePlan {
  enum class Ending : uint8_t {
    /// It hands over the graph's outputs, in order.
    Finished,
    /// It hands over the values that are live at `end`, where the next stage begins.
    Cut,
    /// It hands over those and the inputs of the node at `end`, its first, which must be run on its own.
    Control,
  };

  Guards guards;
  /// The input that each parameter of the graph takes.
  std::vector<int> parameters;
  Ending ending = Ending::Finished;
  size_t end = 0;
  /// Why the node at `end` could not be imported.
  std::string reason;
  std::vector<Handover> handovers;
  Hints hints;
  /// What it was imported for, if those inputs were all tensors or absent.
  std::optional<InputShapes> sample;
  Evidence evidence = Evidence::Actual;
};

struct ImportedStage {
  std::unique_ptr<Graph> graph;
  StagePlan plan;
};

/// Throws Error for a node that cannot take such inputs, and NeedsInputs if they are not actual.
ImportedStage import_stage(const StageRequest& request);

/// What the main graph's inputs are declared to be. An input of undeclared rank has no hint.
Hints declared_hints(const onnx::Model& model);

/// Zeros, which take no memory, in the shapes of the hints. A value with no hint is absent.
std::vector<Datum> make_up_data(const onnx::Model& model, std::span<const onnx::ValueId> ids,
                                const Hints& hints);
/// The same for the main graph's inputs, in these shapes.
std::vector<Datum> make_up_sample(const onnx::Model& model, const InputShapes& shapes);

}  // namespace unbent
