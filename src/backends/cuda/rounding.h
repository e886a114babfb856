#pragma once

#include "passes/jumps.h"
#include "passes/variance.h"

namespace unbent::cuda {

/// How operands are rounded. Sums are float32 in any case.
enum class Rounding : int64_t { None, Tf32, Half };

constexpr auto names_of(Rounding /*any*/) { return name_list("", "tf32", "fp16"); }

/// Applies docs/shortcuts.md to the products and attentions of a graph, as it is now.
class Roundings {
 public:
  /// `asked` is the session's.
  Roundings(const Graph& graph, Rounding asked) : asked_(asked), variance_(graph), jumps_(graph) {}

  /// For a node of a portable op, which has a kernel.
  Rounding of(const Node& node) const;

  const passes::Variance& variance() const { return variance_; }

 private:
  Rounding of_product(const Node& node) const;

  Rounding asked_;
  passes::Variance variance_;
  passes::Jumps jumps_;
};

}  // namespace unbent::cuda
