#include "backends/cpu/resize.h"

#include "backends/cpu/arrays.h"
#include "kernels/cpu/move/resample.h"
#include "ops/expr.h"
#include "ops/inference.h"
#include "ops/map.h"
#include "ops/movement.h"
#include "ops/window.h"
#include "passes/term.h"

namespace unbent::cpu {
namespace {

/// Inputs: x, the indices for `axis` and the next and, unless it only gathers, their float32 weights. An
/// integer result is rounded.
struct ResizePlanes final : Op {
  ResizePlanes(int axis, DType dtype) : axis(axis), dtype(dtype) {}

  std::string_view name() const override { return "ResizePlanes"; }
  void fields(Fields& f) override { f("axis", axis)("dtype", dtype); }
  bool can_fail() const override { return true; }

  Facts infer(Inference& in) const override {
    Dims shape = in[0].shape;
    for (const int i : {0, 1}) {
      shape[axis + i] = in[1 + i].shape[0];
      for (size_t side = 0; in.size() > 3 && side < 2; ++side)
        ops::agree(in, in[1 + i].shape[side], in[3 + i].shape[side], "the size of the weights");
    }
    return {ops::tensor_fact(dtype, std::move(shape))};
  }

  Values decompose(Builder& b, const Values& inputs) const override {
    ops::Expr x = ops::Expr(b, inputs[0]).to(DType::F32);
    for (const int i : {0, 1}) {
      x = inputs.size() > 3 ? x.with(b.add(ops::Resample(axis + i), {x, inputs[1 + i], inputs[3 + i]}))
                            : x.gather(inputs[1 + i], axis + i);
    }
    return {(is_integer(dtype) ? x.apply(Fn::Round) : x).to(dtype)};
  }

  int axis;
  DType dtype;
};

bool is_narrow_pixel(DType dtype) { return dtype == DType::U8 || dtype == DType::I8 || dtype == DType::F16; }

std::optional<int> resized_axis(const Node* node) {
  if (node == nullptr || node->outputs.size() != 1 || node->output()->dtype() != DType::F32)
    return std::nullopt;
  if (const auto* resample = node->as<ops::Resample>()) return resample->axis;
  const auto* gather = node->as<ops::Gather>();
  return gather != nullptr && node->inputs[1]->rank() == 1 ? std::optional(gather->axis) : std::nullopt;
}

Values join_axes(Builder& b, const Node& node) {
  const std::optional<int> second = resized_axis(&node);
  if (!second || passes::sole_user(node.inputs[0]) != &node) return {};
  const Node* before = node.inputs[0]->producer;
  const std::optional<int> first = resized_axis(before);
  if (!first || std::abs(*first - *second) != 1 || before->inputs.size() != node.inputs.size()) return {};
  Value* x = before->inputs[0];
  if (const passes::Term term(x); term.fn() == Fn::Cast && term[0].value() != nullptr &&
                                  is_narrow_pixel(term[0].dtype()) && term[0].value()->shape() == x->shape())
    x = term[0].value();
  const Values& down = *first < *second ? before->inputs : node.inputs;
  const Values& across = *first < *second ? node.inputs : before->inputs;
  Values inputs{x, down[1], across[1]};
  if (down.size() > 2) inputs.insert(inputs.end(), {down[2], across[2]});
  return {b.add(ResizePlanes(std::min(*first, *second), DType::F32), inputs)};
}

Values join_narrowing(Builder& b, const Node& node) {
  if (node.as<ops::Map>() == nullptr || node.inputs.size() != 1 || !is_narrow_pixel(node.output()->dtype()))
    return {};
  const auto* resize = node.inputs[0]->made_by<ResizePlanes>();
  const passes::Term cast(node.output());
  if (resize == nullptr || resize->dtype != DType::F32 || passes::sole_user(node.inputs[0]) != &node ||
      cast.fn() != Fn::Cast)
    return {};
  const bool rounds = is_integer(cast.dtype());
  if (rounds && cast[0].fn() != Fn::Round) return {};
  if ((rounds ? cast[0][0] : cast[0]).value() != node.inputs[0]) return {};
  return {b.add(ResizePlanes(resize->axis, cast.dtype()), node.inputs[0]->producer->inputs)};
}

std::optional<Lowered> lower_resize(const Node& node, Lowering& /*with*/) {
  const auto run = [axis = node.as<ResizePlanes>()->axis](Call& call) {
    const auto taps = [&](int i) {
      const float* weights = call.input_count() > 3 ? call.input(3 + i).as<float>() : nullptr;
      return kernels::AxisTaps(strided(call.input(1 + i)), weights, call.input(0).dim(axis + i));
    };
    resample_planes(strided(call.input(0)), taps(0), taps(1), axis, strided(call.output()), call.pool());
  };
  return Lowered{.kernel = make_kernel(run), .inputs = operands_of(node, Layout::Dense)};
}

const Lowers<ResizePlanes> kResizeLowering(lower_resize);

}  // namespace

void join_resizes(passes::Rewriter& rewriter) {
  rewriter.apply({{"join resized axes", join_axes}, {"join narrowing of a resize", join_narrowing}});
}

}  // namespace unbent::cpu
