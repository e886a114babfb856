// Which nodes have a kernel on the GPU.

#include <algorithm>
#include <typeindex>

#include "backends/common/window.h"
#include "backends/cuda/appends.h"
#include "backends/cuda/attention_op.h"
#include "backends/cuda/layer_op.h"
#include "backends/cuda/lookups.h"
#include "backends/cuda/lowering.h"
#include "backends/cuda/weights.h"
#include "ir/core_ops.h"
#include "ops/custom.h"
#include "ops/linear.h"
#include "ops/map.h"
#include "ops/masks.h"
#include "ops/matmul.h"
#include "ops/movement.h"

namespace unbent::cuda {
namespace {

bool always(const Node& /*node*/) { return true; }
bool is_float32(const Node& node) { return node.output()->dtype() == DType::F32; }
bool is_computable(const Node& node) { return !type_name(node.output()->dtype()).empty(); }

bool takes_map(const Node& node) {
  // What fits in the 4 KB of a kernel's parameters.
  constexpr size_t kMostInputs = 48;
  static_assert(sizeof(Arrays<kMostInputs + 1>) <= 4096);
  const Formula& formula = node.as<ops::Map>()->formula;
  const auto is_known = [&](const Step& step) {
    // Rounding through float32 would round twice.
    const bool to_half =
        step.fn != Fn::Bitcast && arity(step.fn) == 1 && is_float(step.dtype) && size_of(step.dtype) == 2;
    return !type_name(step.dtype).empty() && !(to_half && formula[step.args[0]].dtype == DType::F64);
  };
  return node.inputs.size() <= kMostInputs && std::ranges::all_of(formula, is_known);
}

bool takes_scatter(const Node& node) { return node.op->moves(0) || is_computable(node); }

bool takes_window(const Node& node) {
  constexpr int kMostSpatialAxes = 3;
  // A convolution's window is part of its form.
  const auto is_small = [](int64_t size) { return size <= UINT16_MAX; };
  if (node.outputs.size() != 1 || node.output()->rank() > 2 + kMostSpatialAxes) return false;
  if (node.as<ops::Pool>() != nullptr) return is_float32(node);
  const ops::Window window = as_fused(node).window;
  return std::ranges::all_of(window.size, is_small) && std::ranges::all_of(window.strides, is_small) &&
         std::ranges::all_of(window.dilations, is_small) &&
         (node.as<ops::FusedConv>() != nullptr ? has_packable_constants(node)
                                               : is_float32(node) || node.output()->dtype() == DType::I32);
}

bool takes_custom(const Node& node) { return node.as<ops::Custom>()->kernel.definition->run_cuda != nullptr; }

std::type_index type_of(const Node& node) {
  const Op& op = *node.op;
  return typeid(op);
}

struct Choice {
  bool (*takes)(const Node& node);
  Lowered (*lower)(const Node& node, Lowering& with);
};

const std::map<std::type_index, Choice> kChoices = {
    {typeid(ops::Map), {takes_map, lower_map}},
    {typeid(LookupMap), {always, lower_map}},
    {typeid(ops::Iota), {always, lower_iota}},
    {typeid(SizeTensor), {always, lower_size_tensor}},
    {typeid(ops::Reduce), {is_computable, lower_reduce}},
    {typeid(ops::ArgReduce), {is_computable, lower_arg_reduce}},
    {typeid(ops::PrefixScan), {is_computable, lower_prefix_scan}},
    {typeid(ops::Softmax), {is_float32, lower_softmax}},
    {typeid(RowOp), {always, lower_row_op}},

    {typeid(ops::Concat), {always, lower_concat}},
    {typeid(Appends), {always, lower_appends}},
    {typeid(ops::Pad), {always, lower_pad}},
    {typeid(ops::Gather), {always, lower_gather}},
    {typeid(ops::GatherRows), {always, lower_gather_rows}},
    {typeid(ops::GatherElements), {always, lower_gather_elements}},
    {typeid(ops::GatherND), {always, lower_gather_nd}},
    {typeid(ops::ScatterElements), {takes_scatter, lower_scatter_elements}},
    {typeid(ops::ScatterND), {takes_scatter, lower_scatter_nd}},
    {typeid(ops::NonZero), {always, lower_non_zero}},
    {typeid(ops::MaskedSelect), {always, lower_masked_select}},
    {typeid(ops::MaskedScatter), {always, lower_masked_scatter}},

    {typeid(LayerOp), {always, lower_layer}},
    {typeid(ops::MatMul), {is_computable, lower_matmul}},
    {typeid(ops::Conv), {takes_window, lower_conv}},
    {typeid(ops::ConvTranspose), {takes_window, lower_conv}},
    {typeid(ops::FusedConv), {takes_window, lower_conv}},
    {typeid(ops::Pool), {takes_window, lower_pool}},
    {typeid(ops::Resample), {is_float32, lower_resample}},
    {typeid(AttentionOp), {always, lower_attention}},
    {typeid(ops::Custom), {takes_custom, lower_custom}},
};

}  // namespace

bool has_kernel(const Node& node) {
  const auto found = kChoices.find(type_of(node));
  const bool takes_any_rank = node.as<ops::Concat>() != nullptr || node.as<ops::Pad>() != nullptr ||
                              node.as<Appends>() != nullptr || node.as<RowOp>() != nullptr ||
                              node.as<LayerOp>() != nullptr;
  const auto fits = [&](const Value* value) {
    return !value->is_sequence() && (takes_any_rank || value->rank() <= kMaxAxes);
  };
  return found != kChoices.end() && std::ranges::all_of(node.inputs, fits) &&
         std::ranges::all_of(node.outputs, fits) && found->second.takes(node);
}

Lowered lower(const Node& node, Lowering& with) { return kChoices.at(type_of(node)).lower(node, with); }

std::string site_of(const Graph& graph, const Node& node) {
  return node.sources.empty() ? std::string(node.op->name()) : graph.source_name(node.sources.front());
}

std::string_view type_name(DType dtype) {
  using enum DType;
  constexpr std::pair<DType, std::string_view> kNames[] = {
      {F32, "float"}, {F64, "double"}, {F16, "Half"}, {BF16, "BrainFloat"}, {Bool, "bool"},
      {I8, "i8"},     {I16, "i16"},    {I32, "i32"},  {I64, "i64"},         {U8, "u8"},
      {U16, "u16"},   {U32, "u32"},    {U64, "u64"}};
  const auto* found = std::ranges::find(kNames, dtype, &std::pair<DType, std::string_view>::first);
  return found != std::end(kNames) ? found->second : "";
}

}  // namespace unbent::cuda
