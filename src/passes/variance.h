#pragma once

#include "ir/graph.h"

namespace unbent::passes {

/// Tells the values that change with a run's data from those that constants and the sizes of the
/// inputs decide, which are computed only once for each shape.
class Variance {
 public:
  /// Of the graph as it is now. Values that are added later count as varying.
  explicit Variance(const Graph& graph);

  bool varies(const Value* value) const {
    return value->constant() == nullptr && (value->id >= std::ssize(fixed_) || !fixed_[value->id]);
  }

 private:
  std::vector<bool> fixed_;
};

}  // namespace unbent::passes
