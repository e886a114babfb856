#pragma once

#include "passes/rewriter.h"

namespace unbent::cuda {

/// A Map some of whose operands are rows of tables, as embeddings are.
///
/// Inputs: the formula's operands, with each table whole as [rows, width]; then for each table its indices,
/// in the rank of the result and with a last size of 1.
struct LookupMap final : Op {
  struct Table {
    void fields(Fields& f) { f("", operand).aside(site); }

    int operand = 0;
    /// The name of the Gather, for an index out of range.
    std::string site;
  };

  std::string_view name() const override { return "Map"; }
  void fields(Fields& f) override { f("formula", formula)("tables", tables)("shape", shape); }
  Facts infer(Inference& /*in*/) const override { return {{.dtype = formula.back().dtype, .shape = shape}}; }
  bool may_fold() const override { return false; }
  bool can_fail() const override { return true; }

  Formula formula;
  std::vector<Table> tables;
  Dims shape;
};

/// Makes a view of each Gather of consecutive rows, and has Maps do the other Gathers of rows that they read.
void fuse_lookups(passes::Rewriter& rewriter);

}  // namespace unbent::cuda
