#include "backends/cuda/row_pass.h"

namespace unbent::cuda {

RowPass& RowPass::read(const View& x) {
  form.x = element_of(x.dtype());
  rows.x = x.data;
  rows.x_rows = x.row_count();
  rows.x_stride = x.row_stride();
  return *this;
}

RowPass& RowPass::write(const View& out) {
  form.out = element_of(out.dtype());
  rows.out = out.data;
  rows.out_stride = out.dim(-1);
  return *this;
}

RowsForm RowPass::packed_form(bool may_pack) const {
  RowsForm packed = form;
  const bool packs =
      may_pack && rows.length % (4 * rows.segments) == 0 && is_aligned(rows.x, rows.x_stride, form.x, 4) &&
      is_aligned(rows.out, rows.out_stride, form.out, 4) && is_aligned(rows.residual, 0, kFloat, 4);
  packed.pack = packs ? 4 : 1;
  packed.packs_scale = packs && rows.scale_stride == 1 && is_aligned(rows.scale, 0, kFloat, 4);
  packed.packs_bias = packs && rows.bias_stride == 1 && is_aligned(rows.bias, 0, kFloat, 4);
  return packed;
}

void RowPass::run(const Call& call) const {
  const RowsForm packed = packed_form();
  launch(call, {"rows", "rows", "RowsForm", "Rows"}, packed, for_threads(rows.count * packed.lanes()), rows);
}

LoweredRows::LoweredRows(const RowOp& op, const Dim& length, std::span<Value* const> operands,
                         std::vector<KernelInput>& inputs)
    : form_{.length = known(length),
            .kind = op.norm ? 1 + static_cast<i32>(*op.norm) : 0,
            .map = static_cast<i32>(op.map),
            .segments = op.map != RowOp::Map::None ? known(operands[op.norm ? 2 : 0]->dim(1)) : 1,
            .has_residual = op.has_residual},
      epsilon_(op.epsilon),
      first_input_(inputs.size()) {
  static_assert(RowsForm::kL2 == 1 + static_cast<int>(ops::NormKind::L2));
  static_assert(RowsForm::kMapsLast == static_cast<int>(RowOp::Map::Last));
  for (size_t i = 0; i < operands.size(); ++i)
    inputs.push_back({operands[i], op.norm && i < 2 ? Layout::Any : Layout::Dense});
}

RowPass LoweredRows::bind(const Call& call, int64_t count, int64_t length) const {
  RowPass pass{form_, {.count = count, .length = length, .segments = 1, .epsilon = epsilon_}};
  Rows& rows = pass.rows;
  size_t next = first_input_;
  if (pass.has_norm()) {
    const auto stride = [](const View& view) { return view.dim(-1) == 1 ? 0 : view.stride(-1); };
    rows.scale = call.input(next).as<float>();
    rows.scale_stride = stride(call.input(next++));
    rows.bias = call.input(next).as<float>();
    rows.bias_stride = stride(call.input(next++));
  }
  if (pass.has_map()) {
    rows.segments = call.input(next).dim(1);
    rows.map = call.input(next++).as<i64>();
    rows.fill = call.input(next++).data;
  }
  if (form_.has_residual != 0) rows.residual = call.input(next).as<float>();
  return pass;
}

Lowered lower_row_op(const Node& node, Lowering& /*with*/) {
  const auto& op = *node.as<RowOp>();
  Lowered lowered{.inputs = {{node.inputs[0], Layout::Rows}}, .name = op.norm ? "norm" : "gather_rows"};
  lowered.kernel = make_kernel([rows = LoweredRows(op, op.shape.back(), std::span(node.inputs).subspan(1),
                                                   lowered.inputs)](Call& call) {
    const View& out = call.output();
    if (out.count() > 0)
      rows.bind(call, out.row_count(), out.dim(-1)).read(call.input(0)).write(out).run(call);
  });
  return lowered;
}

}  // namespace unbent::cuda
