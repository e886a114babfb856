#pragma once

#include "ops/norms.h"
#include "passes/rewriter.h"

namespace unbent::cuda {

/// One pass over float32 rows: a Norm of the last axis, a GatherRows, or both, and then a residual.
///
/// Inputs: x; if it has a norm, its scale and bias, which are the same for every row; if it has a map,
/// the indices and the fill; and the residual, with as many elements as the result, if it has one.
struct RowOp final : Op {
  enum class Map : uint8_t { None, First, Last };
  friend constexpr auto names_of(Map /*any*/) { return name_list("", "gather_first", "gather_last"); }

  std::string_view name() const override { return "Rows"; }
  void fields(Fields& f) override {
    f("shape", shape)("map", map)("norm", norm)("epsilon", epsilon, 0)("residual", has_residual);
  }
  Facts infer(Inference& /*in*/) const override { return {{.dtype = DType::F32, .shape = shape}}; }
  bool may_fold() const override { return false; }

  Dims shape;
  std::optional<ops::NormKind> norm;
  float epsilon = 0;
  /// Whether rows are gathered before the norm, or after it: then there is one segment.
  Map map = Map::None;
  bool has_residual = false;
};

/// Makes RowOps, and joins those that follow one another.
void fuse_rows(passes::Rewriter& rewriter);

}  // namespace unbent::cuda
