#include "ops/attention.h"

#include "backends/cpu/lowering.h"
#include "kernels/cpu/attention/rotary.h"

namespace unbent::cpu {
namespace {

using Strides = std::array<int64_t, kMaxRank>;

Strides broadcast_strides(const View& view) {
  Strides strides{};
  for (int axis = 0; axis < view.rank(); ++axis) strides[axis] = view.dim(axis) == 1 ? 0 : view.stride(axis);
  return strides;
}

std::string brief(const Dim& size) { return size.is_constant() ? to_string(size) : "?"; }

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const ops::Attention& op, int rank, Lowering& with)
      : replaces_(op.replaces),
        order_(op.output_order(rank)),
        least_norm_(op.least_norm),
        soft_cap_(op.soft_cap),
        zero_rows_(op.zero_rows),
        causal_fill_(op.causal_fill),
        may_round_(with.options.precision == Precision::Fp16 && !op.reaches_jump) {
    if (op.causal_offset) causal_offset_ = with.sizes.scalar(*op.causal_offset);
  }

  void run(Call& call) const override {
    auto& plan = call.state<Description>();
    if (call.layout_changed()) describe(call, plan);
    kernels::Attention& attention = plan.attention;
    attention.q.data = call.input(0).as<float>();
    attention.k.data = call.input(1).as<float>();
    attention.v.data = call.input(2).as<float>();
    attention.scale.data = call.input(3).as<float>();
    for (size_t i = 0; i < replaces_.size(); ++i)
      plan.biases[i].values.data = call.input(kFirstBias + i).as<float>();
    attention.out = call.output().as<float>();
    if (causal_offset_) attention.causal_offset = call.size(*causal_offset_);
    attention.causal_fill = causal_fill_;
    kernels::attend(attention, call.pool());
  }

  double flops(Call& call) const override {
    const kernels::Attention& a = call.state<Description>().attention;
    return 2 * static_cast<double>(count_of(a.batch) * a.queries) *
           static_cast<double>(a.keys * (a.width + a.value_width));
  }

 private:
  static constexpr size_t kFirstBias = ops::Attention::kFirstBias;
  static_assert(ops::Attention::kMostBiases <= kernels::kMaxScoreBiases);

  struct Description {
    kernels::Attention attention;
    Strides shape, out_strides;
    std::array<Strides, kFirstBias + ops::Attention::kMostBiases> strides;
    std::array<kernels::ScoreBias, ops::Attention::kMostBiases> biases;
  };

  void describe(const Call& call, Description& plan) const {
    const View& output = call.output();
    for (int axis = 0; axis < output.rank(); ++axis) {
      plan.shape[order_[axis]] = output.dim(axis);
      plan.out_strides[order_[axis]] = output.stride(axis);
    }
    for (size_t i = 0; i < call.input_count(); ++i) plan.strides[i] = broadcast_strides(call.input(i));
    const auto matrices = [&](size_t input) {
      return kernels::Matrices{nullptr, plan.strides[input].data()};
    };
    for (size_t i = 0; i < replaces_.size(); ++i) plan.biases[i] = {matrices(kFirstBias + i), replaces_[i]};
    plan.attention = {.batch = Extents(plan.shape).first(order_.size() - 2),
                      .queries = call.input(0).dim(-2),
                      .keys = call.input(1).dim(-2),
                      .width = call.input(1).dim(-1),
                      .value_width = output.dim(-1),
                      .q = matrices(0),
                      .k = matrices(1),
                      .v = matrices(2),
                      .out_strides = plan.out_strides.data(),
                      .scale = matrices(3),
                      .least_norm = least_norm_,
                      .soft_cap = soft_cap_,
                      .biases = std::span(plan.biases).first(replaces_.size()),
                      .zero_empty_rows = zero_rows_ != ops::ZeroRows::None,
                      .zero_nan_rows = zero_rows_ == ops::ZeroRows::AnyNan};
    if (may_round_) plan.attention.shortcut = half_precision_tile(plan.attention);
  }

  std::vector<bool> replaces_;
  std::vector<int> order_;
  std::optional<float> least_norm_;
  std::optional<float> soft_cap_;
  ops::ZeroRows zero_rows_;
  float causal_fill_;
  bool may_round_;
  std::optional<Scalar> causal_offset_;
};

std::optional<Lowered> lower_attention(const Node& node, Lowering& with) {
  if (node.output()->dtype() != DType::F32) return std::nullopt;
  const Value* q = node.inputs[0];
  return Lowered{.kernel = std::make_unique<AttentionKernel>(*node.as<ops::Attention>(), q->rank(), with),
                 .inputs = operands_of(node),
                 .name = fmt::format("attention {}x{}x{}", brief(q->dim(-2)), brief(node.inputs[1]->dim(-2)),
                                     brief(q->dim(-1)))};
}

std::optional<Lowered> lower_rotary(const Node& node, Lowering& /*with*/) {
  if (node.output()->dtype() != DType::F32 || node.output()->rank() < 2) return std::nullopt;
  const auto run = [interleaved = node.as<ops::Rotary>()->interleaved](Call& call) {
    std::array<Strides, 3> strides;
    const auto operand = [&](size_t input) {
      strides[input] = broadcast_strides(call.input(input));
      return kernels::Matrices{call.input(input).as<float>(), strides[input].data()};
    };
    kernels::rotate({call.input(0).shape(), call.input(1).dim(-1), interleaved, operand(0), operand(1),
                     operand(2), call.output().as<float>()},
                    call.pool());
  };
  return Lowered{.kernel = make_kernel(run), .inputs = operands_of(node), .name = "rotary"};
}

const Lowers<ops::Attention> kAttentionLowering(lower_attention);
const Lowers<ops::Rotary> kRotaryLowering(lower_rotary);

}  // namespace
}  // namespace unbent::cpu
