#pragma once

#include "ir/graph.h"
#include "onnx/model.h"

namespace unbent::onnx {

/// Ends an import: it needs to know something that only running the graph so far would tell.
struct Undecidable {
  std::string reason;
};

/// A stage ends where a size nests deeper than this, since the next one knows it as a plain symbol.
inline constexpr int kDeepestInStage = kMaxDimDepth * 4 / 5;

/// What an importer may ask about the inputs of the graph that it builds. Whoever answers must record what
/// the answers assume.
class Inputs {
 public:
  virtual ~Inputs() = default;

  /// The position of a value among the inputs, or -1.
  virtual int find(ValueId id) const = 0;
  /// Null for an absent optional. Call it once for each input.
  virtual Value* import(int input) = 0;

  /// Both throw Undecidable for what depends on computed data.
  virtual int64_t concrete(const Dim& size) = 0;
  virtual Tensor concrete(Value* value) = 0;
  /// As `Context::presume`.
  virtual bool presume(const Dim& truth) = 0;
};

}  // namespace unbent::onnx
