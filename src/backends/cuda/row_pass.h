#pragma once

#include "backends/cuda/lowering.h"
#include "backends/cuda/row_op.h"
#include "backends/cuda/specialised.h"

namespace unbent::cuda {

/// The work of a RowOp, for a launch of its own or as part of a product's.
struct RowPass {
  /// A plain copy, which has yet to be told what it reads and writes.
  static RowPass plain(int64_t count, i32 length) {
    return {{.length = length, .segments = 1}, {.count = count, .length = length, .segments = 1}};
  }

  bool has_norm() const { return form.kind != RowsForm::kCopy; }
  bool has_map() const { return form.map != RowsForm::kUnmapped; }

  /// These views have rows.
  RowPass& read(const View& x);
  RowPass& write(const View& out);

  /// The form with the widest pack that the operands allow, if `may_pack`.
  RowsForm packed_form(bool may_pack = true) const;
  void run(const Call& call) const;

  RowsForm form;
  Rows rows;
};

class LoweredRows {
 public:
  /// Adds the op's `operands`, which are all its inputs but x, to the inputs of the Call.
  LoweredRows(const RowOp& op, const Dim& length, std::span<Value* const> operands,
              std::vector<KernelInput>& inputs);

  RowPass bind(const Call& call, int64_t count, int64_t length) const;

 private:
  RowsForm form_;
  float epsilon_;
  size_t first_input_;
};

}  // namespace unbent::cuda
