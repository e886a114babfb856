#include "backends/cpu/attention.h"

namespace unbent::cpu {
namespace {

constexpr size_t kFirstBias = ops::Attention::kFirstBias;
static_assert(ops::Attention::kMostBiases <= kernels::kMaxScoreBiases);

std::string brief(const Dim& size) { return size.is_constant() ? to_string(size) : "?"; }

}  // namespace

Strides broadcast_strides(const View& view) {
  Strides strides{};
  for (int axis = 0; axis < view.rank(); ++axis) strides[axis] = view.dim(axis) == 1 ? 0 : view.stride(axis);
  return strides;
}

struct AttentionKernel::Description {
  kernels::Attention attention;
  Strides shape, out_strides;
  std::array<Strides, kFirstBias + ops::Attention::kMostBiases> strides;
  std::array<kernels::ScoreBias, ops::Attention::kMostBiases> biases;
};

AttentionKernel::AttentionKernel(const ops::Attention& op, int rank, Lowering& with)
    : replaces_(op.replaces),
      order_(op.output_order(rank)),
      least_norm_(op.least_norm),
      soft_cap_(op.soft_cap),
      zero_rows_(op.zero_rows),
      causal_fill_(op.causal_fill),
      may_round_(with.options.precision == Precision::Fp16 && !op.reaches_jump) {
  if (op.causal_offset) causal_offset_ = with.sizes.scalar(*op.causal_offset);
}

kernels::Attention& AttentionKernel::prepare(Call& call, int64_t keys) const {
  auto& plan = call.state<Description>();
  if (call.layout_changed()) describe(call, plan);
  kernels::Attention& attention = plan.attention;
  attention.keys = keys;
  attention.q.data = call.input(0).as<float>();
  attention.scale.data = call.input(3).as<float>();
  for (size_t i = 0; i < replaces_.size(); ++i)
    plan.biases[i].values.data = call.input(kFirstBias + i).as<float>();
  attention.out = call.output().as<float>();
  if (causal_offset_) attention.causal_offset = call.size(*causal_offset_);
  attention.causal_fill = causal_fill_;
  if (may_round_) attention.shortcut = half_precision_tile(attention);
  return attention;
}

void AttentionKernel::run(Call& call) const {
  kernels::Attention& attention = prepare(call, call.input(1).dim(-2));
  attention.k.data = call.input(1).as<float>();
  attention.v.data = call.input(2).as<float>();
  kernels::attend(attention, call.pool());
}

double AttentionKernel::flops(Call& call) const {
  const kernels::Attention& a = call.state<Description>().attention;
  return 2 * static_cast<double>(count_of(a.batch) * a.queries) *
         static_cast<double>(a.keys * (a.width + a.value_width));
}

std::string AttentionKernel::name_of(const Value* q, const Dim& keys) {
  return fmt::format("attention {}x{}x{}", brief(q->dim(-2)), brief(keys), brief(q->dim(-1)));
}

void AttentionKernel::describe(const Call& call, Description& plan) const {
  const View& output = call.output();
  for (int axis = 0; axis < output.rank(); ++axis) {
    plan.shape[order_[axis]] = output.dim(axis);
    plan.out_strides[order_[axis]] = output.stride(axis);
  }
  for (size_t i = 0; i < kFirstBias + replaces_.size(); ++i)
    plan.strides[i] = broadcast_strides(call.input(i));
  const auto matrices = [&](size_t input) { return kernels::Matrices{nullptr, plan.strides[input].data()}; };
  for (size_t i = 0; i < replaces_.size(); ++i) plan.biases[i] = {matrices(kFirstBias + i), replaces_[i]};
  plan.attention = {.batch = Extents(plan.shape).first(order_.size() - 2),
                    .queries = call.input(0).dim(-2),
                    .width = call.input(0).dim(-1),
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
}

namespace {

std::optional<Lowered> lower_attention(const Node& node, Lowering& with) {
  if (node.output()->dtype() != DType::F32) return std::nullopt;
  const Value* q = node.inputs[0];
  return Lowered{.kernel = std::make_unique<AttentionKernel>(*node.as<ops::Attention>(), q->rank(), with),
                 .inputs = operands_of(node),
                 .name = AttentionKernel::name_of(q, node.inputs[1]->dim(-2))};
}

const Lowers<ops::Attention> kAttentionLowering(lower_attention);

}  // namespace
}  // namespace unbent::cpu
