#pragma once

#include "ops/norms.h"
#include "passes/rewriter.h"

namespace unbent::cuda {

/// One pass over rows: a Norm of the last axis, a GatherRows, both or neither, and then a residual. Bytes are
/// only gathered.
///
/// Inputs: x; if it has a norm, its scale and bias, which are the same for every row; if it has a map,
/// the indices and the fill; and the residual, with as many elements as the result, if it has one.
struct RowOp final : Op {
  enum class Map : uint8_t { None, First, Last };
  friend constexpr auto names_of(Map /*any*/) { return name_list("", "gather_first", "gather_last"); }

  std::string_view name() const override { return "Rows"; }
  void fields(Fields& f) override {
    f("shape", shape)("map", map)("norm", norm)("epsilon", epsilon, 0)("residual", has_residual)("", dtype,
                                                                                                 DType::F32);
  }
  Facts infer(Inference& /*in*/) const override { return {{.dtype = dtype, .shape = shape}}; }
  bool may_fold() const override { return false; }
  Sensitivity sensitivity(const Values& /*inputs*/, size_t input) const override {
    return norm && input == 0 ? Sensitivity::Hides : Sensitivity::Passes;
  }

  /// Its inputs but x.
  size_t operand_count() const {
    return (norm ? 2 : 0) + (map != Map::None ? 2 : 0) + (has_residual ? 1 : 0);
  }

  DType dtype = DType::F32;
  Dims shape;
  std::optional<ops::NormKind> norm;
  float epsilon = 0;
  /// Whether rows are gathered before the norm, or after it: then there is one segment.
  Map map = Map::None;
  bool has_residual = false;
};

/// The node that makes these same rows, maybe under other leading sizes, for `user` alone; or null.
const Node* sole_source(const Value* value, const Node& user);

/// Whether the node is a Map that adds its two inputs.
bool is_plain_sum(const Node& node);

/// Makes RowOps, and joins those that follow one another.
void fuse_rows(passes::Rewriter& rewriter);

}  // namespace unbent::cuda
