#pragma once

#include "compile/guards.h"
#include "onnx/import/inputs.h"

namespace unbent {

/// What values are expected to be like, by their declarations or by the stage that made them. A hint
/// says which sizes to fix and which to share a symbol; it is followed only where the data agree.
using Hints = std::map<onnx::ValueId, Fact>;

/// Ends an import that has no real inputs: it needs to know something about them.
struct NeedsInputs {};

enum class Evidence : uint8_t {
  /// The data are those of a run.
  Actual,
  /// The data are made up from the hints, and only their forms and sizes are to be used.
  Declared,
  /// As Declared, but a size may be 0, and sizes with one name may differ.
  Doubted,
};

/// What a variant of a stage is made from.
struct StageRequest {
  const onnx::Model& model;
  const onnx::SourceGraph& graph;
  /// Of the first node.
  size_t position;
  std::span<const onnx::ValueId> ids;
  /// One for each of `ids`. An overridable input is absent if it keeps its default.
  std::span<const Datum> data;
  const Hints& hints;
  Evidence evidence = Evidence::Actual;
};

/// Turns the inputs of a stage into parameters of its graph, and records all that is assumed of them.
class StageInputs final : public onnx::Inputs {
 public:
  /// Inputs among `pinned` that are small become constants.
  StageInputs(const StageRequest& request, Graph& graph, onnx::ValueIds pinned);

  int find(onnx::ValueId id) const override;
  Value* import(int input) override;
  int64_t concrete(const Dim& size) override;
  Tensor concrete(Value* value) override;
  bool presume(const Dim& truth) override;

  /// The input that each parameter of the graph takes.
  const std::vector<int>& parameters() const { return parameters_; }
  const Guards& guards() const { return guards_; }

 private:
  void expect_actual() const;
  Tensor pin(int input);
  Dim generalise(const Place& place, const std::optional<Dim>& hint, Bounds bounds);
  Dim import_size(const Place& place, const std::optional<Dim>& hint);
  Value* import_tensor(int input, const Fact* hint);
  Value* import_sequence(int input, const Form& form, const Fact* hint);
  Value* add_parameter(int input, Fact fact);
  int input_of(const Value* value) const;
  bool is_computed(const Dim& size);
  int64_t guard(const Dim& expression, int64_t value);

  const StageRequest& request_;
  Graph& graph_;
  onnx::ValueIds pinned_;
  std::map<onnx::ValueId, int> positions_;
  std::vector<int> parameters_;
  std::map<const Value*, int> inputs_of_parameters_;
  /// By hint and number.
  std::multimap<std::pair<Digest, int64_t>, Dim> shared_;
  /// The values of the expressions among the guards.
  std::map<Digest, int64_t> guarded_;
  Guards guards_;
};

}  // namespace unbent
