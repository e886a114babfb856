#pragma once

#include "ir/builder.h"
#include "onnx/import/inputs.h"
#include "onnx/import/loop_states.h"

namespace unbent::onnx {

/// Imports the nodes of one stage, and knows the value that each of the model's names has now.
class Importer {
 public:
  Importer(const Model& model, Inputs& inputs);

  const Model& model() const { return model_; }
  Inputs& inputs() const { return inputs_; }

  /// Null for kAbsent and for an empty optional.
  Value* lookup(const Builder& b, ValueId id);
  void bind(ValueId id, Value* value);

  void import_node(Builder b, const SourceNode& node);
  /// Imports the nodes of a subgraph whose inputs are bound, and gives its outputs.
  Values import_subgraph(const Builder& b, const SourceGraph& graph);

  /// Outlives each import of a loop, so that an inner loop does not start afresh in each pass over an outer
  /// one.
  Generalisations& generalisations(const SourceNode& loop) { return generalisations_[&loop]; }

  /// For each Loop around the node that is being imported, the iterations that may follow. None is negative.
  Dims iterations_left;

 private:
  bool is_imported(const Builder& b, ValueId id) const;
  void import_static(const Builder& b, ValueId id);

  const Model& model_;
  Inputs& inputs_;
  std::vector<std::optional<Value*>> values_;
  std::map<const SourceNode*, Generalisations> generalisations_;
  /// Nodes of subgraphs that may still be imported.
  int64_t budget_;
};

/// A region under construction. It is discarded unless a node has taken it.
class Subregion {
 public:
  explicit Subregion(const Builder& outer) : b(outer.graph(), outer.graph().new_region(outer.region())) {
    b.sources = outer.sources;
  }
  ~Subregion() {
    if (b.region()->owner == nullptr) b.graph().discard(b.region());
  }
  Subregion(const Subregion&) = delete;
  Subregion& operator=(const Subregion&) = delete;

  /// Whether an expression uses a symbol that means nothing outside the region.
  bool binds(const Dim& size) const;
  /// The same with such sizes left open.
  Elements seen_outside(Elements elements) const;

  Builder b;
};

}  // namespace unbent::onnx
