#pragma once

#include <memory>

#include "ir/graph.h"

// Proves that a feed's answer is the same in a batch as alone: see docs/batching.md.

namespace unbent::passes::batching {

/// What is taken for granted of a padded feed's floats, for the caller to check.
inline constexpr double kLargestInput = 1e6;

/// Brings an imported graph into the forms that the proof knows best.
void prepare(Graph& graph);

struct Verdict {
  enum class Kind : uint8_t {
    Same,
    MayDiffer,
    /// It is made by an op that cannot be followed.
    Unknown,
  };

  Kind kind = Kind::Same;
  /// Unless it is the same: a clause about the node that is the cause.
  std::string reason;
  std::vector<int> length_axes;
};

class Prover {
 public:
  /// Every parameter has `rows` as its first size. Without a `length`, nothing is padded.
  Prover(const Graph& graph, const Dim& rows, const std::optional<Dim>& length);
  ~Prover();

  /// For each result, if these parameters are all ones but for their padding.
  std::vector<Verdict> prove(const Values& masks);

  /// Truths about the parameters' sizes. The verdicts so far count only for feeds and batches that meet them.
  const Dims& conditions() const;

 private:
  std::unique_ptr<class Walk> walk_;
};

}  // namespace unbent::passes::batching
