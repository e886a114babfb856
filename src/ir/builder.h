#pragma once

#include "ir/graph.h"

namespace unbent {

/// Adds nodes at one place in a graph. It infers their facts, folds constants and sizes, and reuses
/// an equal node where there is one, so an op may leave no new node at all.
class Builder {
 public:
  /// Adds at the end of `region`.
  Builder(Graph& graph, Region* region) : Builder(graph, region->yield) {}
  Builder(Graph& graph, Node* before) : graph_(graph), before_(before) {}

  Graph& graph() const { return graph_; }
  Region* region() const { return before_->parent; }
  Node* position() const { return before_; }

  Values add_all(OpPtr op, const Values& inputs);

  /// The first output.
  template <class T>
  Value* add(T op, const Values& inputs) {
    return add_all(std::make_shared<const T>(std::move(op)), inputs).front();
  }

  Value* constant(Tensor tensor) { return graph_.constant(std::move(tensor)); }

  /// A tensor of int64, int32 or bool that holds `contents`.
  Value* size_tensor(Dims contents, Dims shape, DType dtype = DType::I64);

  /// The elements of a tensor for which `can_have_contents` holds, read at run time if need be.
  Dims contents_of(Value* value);

  /// As `Inference::require`.
  void require(const Dim& condition, std::string_view message, Dims sizes = {});

  /// An earlier node with this op and these inputs, or null.
  Node* find_equal(const Op& op, const Values& inputs);

  /// Given to each new node.
  Sources sources;
  /// Whether to fold constants however large.
  bool fold_everything = false;

 private:
  Values fold(const Op& op, const Values& inputs, const Facts& facts, const Digest& key);

  Graph& graph_;
  Node* before_;
};

}  // namespace unbent
