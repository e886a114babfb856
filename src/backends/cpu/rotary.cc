#include "backends/cpu/rotary.h"

#include "backends/cpu/arrays.h"
#include "kernels/cpu/attention/rotary.h"
#include "kernels/cpu/target.h"
#include "ops/attention.h"
#include "ops/build.h"
#include "ops/movement.h"
#include "ops/views.h"
#include "passes/term.h"

namespace unbent::cpu {
namespace {

/// Its inputs are the arrays of a kernels::Rotation.
struct JoinedRotary final : Op {
  explicit JoinedRotary(bool interleaved) : interleaved(interleaved) {}

  std::string_view name() const override { return "JoinedRotary"; }
  void fields(Fields& f) override { f("interleaved", interleaved); }
  Facts infer(Inference& in) const override { return {{.dtype = in[0].dtype, .shape = in[0].shape}}; }
  bool may_fold() const override { return false; }
  bool can_fail() const override { return true; }

  bool interleaved;
};

std::optional<JoinedRotary> rotary_of(const Node* node) {
  if (node == nullptr) return std::nullopt;
  if (const auto* joined = node->as<JoinedRotary>()) return *joined;
  const auto* rotary = node->as<ops::Rotary>();
  if (rotary == nullptr || node->output()->dtype() != DType::F32) return std::nullopt;
  return JoinedRotary(rotary->interleaved);
}

/// The value before any reshapes and a widening from float16, if nothing else uses it or those.
Value* as_stored(Value* value) {
  if (passes::sole_user(value) == nullptr) return value;
  if (value->made_by<ops::Reshape>() != nullptr) return as_stored(value->producer->inputs[0]);
  const passes::Term term(value);
  const bool widens = term.fn() == Fn::Cast && term.dtype() == DType::F32 && term[0].dtype() == DType::F16 &&
                      term[0].value() != nullptr && term[0].value()->shape() == value->shape();
  return widens ? as_stored(term[0].value()) : value;
}

/// The Gather whose rows are these angles, and serve nothing else.
const Node* lookup_of(Value* angles) {
  const Value* rows = as_stored(angles);
  const auto* gather = rows->made_by<ops::Gather>();
  if (gather == nullptr || gather->axis != 0 || passes::sole_user(rows) == nullptr ||
      rows->region != angles->region)
    return nullptr;
  const Value* table = rows->producer->inputs[0];
  return table->rank() == 2 && table->dim(1) == angles->dim(-1) ? rows->producer : nullptr;
}

Values join_lookups(Builder& b, const Node& node) {
  const std::optional<JoinedRotary> rotary = rotary_of(&node);
  if (!rotary || node.inputs.size() > 3 || node.inputs[1]->shape() != node.inputs[2]->shape()) return {};
  const Node* cosines = lookup_of(node.inputs[1]);
  const Node* sines = lookup_of(node.inputs[2]);
  if (cosines == nullptr || sines == nullptr || cosines->inputs[1] != sines->inputs[1] ||
      cosines->inputs[0]->shape() != sines->inputs[0]->shape() ||
      cosines->output()->dtype() != sines->output()->dtype())
    return {};
  Dims shape = node.inputs[1]->shape();
  shape.back() = 1;
  return {b.add(*rotary, {node.inputs[0], cosines->inputs[0], sines->inputs[0],
                          ops::reshape(b, cosines->inputs[1], shape)})};
}

Values join_casts(Builder& b, const Node& node) {
  if (node.inputs.size() != 1 || node.outputs.size() != 1 || node.output()->dtype() != DType::F16) return {};
  const passes::Term cast(node.output());
  const Node* producer = node.inputs[0]->producer;
  const std::optional<JoinedRotary> rotary = rotary_of(producer);
  if (!rotary || (cast.fn() != Fn::Cast && cast.fn() != Fn::CastUnsaturated) ||
      cast[0].value() != node.inputs[0] || passes::sole_user(node.inputs[0]) != &node)
    return {};
  Values inputs = producer->inputs;
  Value* x = as_stored(inputs[0]);
  if (x->dtype() != DType::F16) return {};
  inputs[0] = ops::reshape(b, x, inputs[0]->shape());
  return {b.add(*rotary, inputs)};
}

std::optional<Lowered> lower_rotary(const Node& node, Lowering& /*with*/) {
  const std::optional<JoinedRotary> rotary = rotary_of(&node);
  if (!rotary) return std::nullopt;
  const auto run = [interleaved = rotary->interleaved](Call& call) {
    const auto positions = call.input_count() > 3 ? std::optional(strided(call.input(3))) : std::nullopt;
    kernels::rotate({interleaved, strided(call.input(0)), strided(call.input(1)), strided(call.input(2)),
                     positions, call.output().data},
                    call.pool());
  };
  return Lowered{.kernel = make_kernel(run), .inputs = operands_of(node), .name = "rotary"};
}

const Lowers<ops::Rotary, JoinedRotary> kRotaryLowering(lower_rotary);

}  // namespace

void join_rotaries(passes::Rewriter& rewriter) {
  // There, Highway's conversions of float16 lose infinities and NaNs.
  if (kernels::active_target().vectors == kernels::Vectors::Baseline) return;
  rewriter.apply({{"join lookups of angles", join_lookups}, {"join casts of a rotary", join_casts}});
}

}  // namespace unbent::cpu
