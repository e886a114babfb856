#pragma once

#include "ir/graph.h"

namespace unbent {

/// Names the values that nodes compute from constants alone, so that equal names, in any graphs of one
/// session, mean equal values.
class ConstantDigests {
 public:
  /// Call it on such nodes in order, while the graph still has its constants.
  void add(const Node& node);
  /// Nothing for a value that depends on a symbol, whose name means nothing in another graph.
  std::optional<std::string> of(const Value* value) const;

 private:
  bool describe(const Node& node, std::string& text);
  bool describe(const Values& values, std::string& text);
  bool name(const Values& values, std::string_view text);

  std::map<const Value*, std::string> digests_;
};

}  // namespace unbent
