#include "backends/cpu/lowerings.h"

#include <algorithm>

#include "backends/common/backend.h"

namespace unbent::cpu {
namespace {

const std::map<std::string_view, Lower> kLowerings = {
    // Products and windows.
    {"Conv", lower_conv},
    {"ConvTranspose", lower_conv},
    {"FusedConv", lower_conv},
    {"Linear", lower_linear},
    {"MatMul", lower_matmul},
    {"Pool", lower_pool},

    // Element-wise work and reductions.
    {"Map", lower_map},
    {"Iota", lower_iota},
    {"SizeTensor", lower_size_tensor},
    {"Reduce", lower_reduce},
    {"ArgReduce", lower_arg_reduce},
    {"PrefixScan", lower_prefix_scan},
    {"TopK", lower_top_k},
    {"Softmax", lower_softmax},
    {"Norm", lower_norm},

    // Data movement.
    {"Concat", lower_concat},
    {"Pad", lower_pad},
    {"Gather", lower_gather},
    {"GatherRows", lower_gather_rows},
    {"GatherElements", lower_gather_elements},
    {"GatherND", lower_gather_nd},
    {"ScatterElements", lower_scatter_elements},
    {"ScatterND", lower_scatter_nd},
    {"Resample", lower_resample},
    {"NonZero", lower_non_zero},
    {"MaskedSelect", lower_masked_select},
    {"MaskedScatter", lower_masked_scatter},

    // Attention and recurrence.
    {"Arrange", lower_arrange},
    {"Attention", lower_attention},
    {"Recurrent", lower_recurrent},
    {"Rotary", lower_rotary},

    // Quantised products.
    {"IntegerProduct", lower_integer_product},
    {"NarrowLinear", lower_narrow_linear},

    // Plugins.
    {"Custom", lower_custom},
};

bool is_numeric_tensor(const Value* value) {
  return value->dtype() != DType::String && !value->is_sequence();
}

}  // namespace

Lowered lower(const Node& node, Lowering& with) {
  const auto found = kLowerings.find(node.op->name());
  if (found != kLowerings.end() && std::ranges::all_of(node.inputs, is_numeric_tensor) &&
      std::ranges::all_of(node.outputs, is_numeric_tensor)) {
    if (std::optional<Lowered> lowered = found->second(node, with)) return std::move(*lowered);
  }
  return lower_plainly(node, with.sizes);
}

}  // namespace unbent::cpu
