#include "onnx/import/operators/families.h"

#include <unordered_map>

namespace unbent::onnx {
namespace {

// clang-format off
constexpr Operators (*kFamilies[])() = {
    activation_operators,
    arithmetic_operators,
    attention_operators,
    cast_operators,
    convolution_operators,
    detection_operators,
    einsum_operators,
    expert_operators,
    generator_operators,
    gguf_block_operators,
    gram_hash_operators,
    hyper_connection_operators,
    indexing_operators,
    learning_feature_operators,
    learning_linear_operators,
    learning_tree_operators,
    linear_attention_operators,
    loss_operators,
    microsoft_attention_operators,
    microsoft_tensor_operators,
    normalisation_operators,
    optional_operators,
    packing_operators,
    pool_operators,
    product_operators,
    quantisation_operators,
    quantised_block_operators,
    quantised_product_operators,
    random_operators,
    recurrent_operators,
    reduction_operators,
    resize_operators,
    sampling_operators,
    sequence_operators,
    shape_operators,
    signal_operators,
    slice_operators,
    string_operators,
    token_operators,
    withdrawn_operators,
};
// clang-format on

auto index_by_name() {
  std::unordered_multimap<std::string_view, const Operator*> index;
  for (const auto family : kFamilies) {
    for (const Operator& entry : family()) index.emplace(entry.name, &entry);
  }
  return index;
}

}  // namespace

const Operator* find_operator(std::string_view domain, std::string_view name, int opset) {
  static const auto index = index_by_name();
  const Operator* best = nullptr;
  for (auto [at, end] = index.equal_range(name); at != end; ++at) {
    const Operator* entry = at->second;
    if (entry->domain != domain || entry->first_opset > opset) continue;
    if (best == nullptr || entry->first_opset > best->first_opset) best = entry;
  }
  return best;
}

}  // namespace unbent::onnx
