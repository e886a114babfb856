#include "ops/attention.h"

#include "backends/cuda/lowering.h"

namespace unbent::cuda {
namespace {

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const ops::Attention& op, int rank, Lowering& with)
      : order_(op.output_order(rank)),
        tiles_(with.rounding == Rounding::Half ? Builtin::AttendHalfTiles : Builtin::AttendTiles) {
    static_assert(Attention::kOperands == 1 + ops::Attention::kFirstBias + ops::Attention::kMostBiases);
    if (op.causal_offset) causal_offset_ = with.sizes.scalar(*op.causal_offset);
    stated_.is_causal = op.causal_offset.has_value();
    stated_.causal_fill = op.causal_fill;
    for (const bool replaces : op.replaces)
      stated_.replacing |= static_cast<i32>(replaces) << stated_.biases++;
    stated_.is_cosine = op.least_norm.has_value();
    stated_.soft_cap = op.soft_cap.value_or(0);
    stated_.least_norm = op.least_norm.value_or(0);
    stated_.zeroes_empty_rows = op.zero_rows != ops::ZeroRows::None;
    stated_.zeroes_nan_rows = op.zero_rows == ops::ZeroRows::AnyNan;
  }

  void run(Call& call) const override {
    constexpr int64_t kFewQueries = 4;
    if (call.output().count() == 0) return;
    const Attention a = describe(call);
    const int64_t width = std::max(a.width, a.value_width);
    const int64_t entries = a.batch.space.count;
    if (a.queries <= kFewQueries)
      return stream_of(call).launch(for_width(Builtin::AttendOneQuery, width), entries * a.queries, a);
    stream_of(call).launch(for_width(tiles_, width), entries * ceil_div(a.queries, Attention::kTileQueries),
                           a);
  }

  double flops(Call& call) const override {
    const Attention a = describe(call);
    return 2 * static_cast<double>(a.batch.space.count * a.queries) *
           static_cast<double>(a.keys * (a.width + a.value_width));
  }

 private:
  Attention describe(const Call& call) const {
    const View& out = call.output();
    const size_t rows = order_.size() - 2;
    Strides shape;
    Strided operands[Attention::kOperands] = {{out.data}};
    for (int axis = 0; axis < out.rank(); ++axis) {
      shape[order_[axis]] = out.dim(axis);
      operands[Attention::kOut].strides[order_[axis]] = out.stride(axis);
    }
    for (size_t i = 0; i < call.input_count(); ++i) operands[i + 1] = strided(call.input(i));
    Attention a = stated_;
    a.batch = walk_of(Extents(shape).first(rows), operands);
    for (size_t i = 0; i <= call.input_count(); ++i) {
      a.matrices[i] = {operands[i].strides[rows], operands[i].strides[rows + 1],
                       floats_of(i == 0 ? out : call.input(i - 1)).is_half};
    }
    a.queries = call.input(0).dim(-2);
    a.keys = call.input(1).dim(-2);
    a.width = call.input(1).dim(-1);
    a.value_width = out.dim(-1);
    if (causal_offset_) a.causal_offset = call.size(*causal_offset_);
    return a;
  }

  std::vector<int> order_;
  Builtin tiles_;
  std::optional<Scalar> causal_offset_;
  Attention stated_{};
};

}  // namespace

Lowered lower_attention(const Node& node, Lowering& with) {
  const Value* q = node.inputs[0];
  return {.kernel = std::make_unique<AttentionKernel>(*node.as<ops::Attention>(), q->rank(), with),
          .inputs = operands_of(node),
          .name = fmt::format("attention {}x{}x{}", to_string(q->dim(-2)), to_string(node.inputs[1]->dim(-2)),
                              to_string(q->dim(-1)))};
}

}  // namespace unbent::cuda
