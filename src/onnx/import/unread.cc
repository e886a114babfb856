#include "onnx/import/unread.h"

#include <algorithm>

#include "base/check.h"

namespace unbent::onnx {
namespace {

constexpr std::string_view kEvery = "*";
constexpr std::string_view kMicrosoft = "com.microsoft";

/// Attributes that change no answer. Names are separated by spaces.
struct Harmless {
  std::string_view operators;
  std::string_view attributes;
  std::string_view domain;
  int last_opset = INT32_MAX;
  /// For a switch of something that is not supported.
  bool only_if_zero = false;
};

constexpr Harmless kHarmless[] = {
    // Hints.
    {.operators = kEvery, .attributes = "consumed_inputs", .last_opset = 5},
    {"LinearAttention", "chunk_size"},
    {"GatedDeltaNet LinearAttention", "chunk_size", kMicrosoft},
    {"MRotaryEmbedding RotaryEmbedding", "is_packed_batching", kMicrosoft},
    {"MatMulBnb4", "training_mode", kMicrosoft},
    {"StringNormalizer", "locale"},
    {"TreeEnsemble", "nodes_hitrates", "ai.onnx.ml"},
    {"TreeEnsembleClassifier TreeEnsembleRegressor", "nodes_hitrates nodes_hitrates_as_tensor", "ai.onnx.ml"},
    // What the inputs and outputs tell anyway.
    {"Gemm", "broadcast"},
    {"GRU LSTM RNN", "hidden_size output_sequence"},
    {"Optional", "type"},
    {"AttnLSTM DynamicQuantizeLSTM", "hidden_size", kMicrosoft},
    {"DecoderMaskedMultiHeadAttention", "output_qk past_present_share_buffer", kMicrosoft},
    {"WordConvEmbedding", "char_embedding_size conv_window_size embedding_size", kMicrosoft},
    {"EmbedLayerNormalization", "mask_index_type", kMicrosoft},
    // Leave to do less than is always done: to sort, and to compute in float32.
    {"TopK", "sorted"},
    {"GroupNormalization Range", "stash_type"},
    // For training, which these opsets cannot ask of an engine.
    {.operators = "BatchNormalization Dropout", .attributes = "is_test", .last_opset = 6},
    {.operators = "Dropout", .attributes = "ratio", .last_opset = 11},
    // ONNX Runtime ignores them: the first two operators' schemas allow any attribute.
    {"LayerNormalization SimplifiedLayerNormalization", kEvery},
    {"RotaryEmbedding", "scale", kMicrosoft},
    {"LinearClassifier", "multi_class", "ai.onnx.ml"},
    {"SVMRegressor", "post_transform", "ai.onnx.ml"},
    // Details of inputs, outputs and switches that are refused.
    {"Attention", "rotary_embedding_dim", kMicrosoft},
    {"GroupQueryAttention", "qk_output", kMicrosoft},
    {"MaxpoolWithMask", "storage_order", kMicrosoft},
    {"VarlenCausalConvWithState", "delta_offset group_size", kMicrosoft},
    // Switches that are off.
    {"Attention QAttention", "do_rotary past_present_share_buffer", kMicrosoft, INT32_MAX, true},
    {"CausalConvWithState", "input_channel_offset input_channels state_length", kMicrosoft, INT32_MAX, true},
    {"CausalConvWithState", "state_update_capacity", kMicrosoft, INT32_MAX, true},
    {"MoE QMoE", "swiglu_limit_after_activation use_sparse_mixer", kMicrosoft, INT32_MAX, true},
    {"MatMulNBits", "weight_prepacked", kMicrosoft, INT32_MAX, true},
};

bool lists(std::string_view names, std::string_view name) {
  if (names == kEvery) return true;
  while (!names.empty()) {
    const std::string_view first = names.substr(0, names.find(' '));
    if (first == name) return true;
    names.remove_prefix(std::min(names.size(), first.size() + 1));
  }
  return false;
}

void expect_harmless(const SourceNode& node, const Attribute& attribute) {
  // ONNX leaves these names to tools, for their own notes.
  if (attribute.name.starts_with("__")) return;
  const auto* entry = std::ranges::find_if(kHarmless, [&](const Harmless& each) {
    return each.domain == node.domain && node.opset <= each.last_opset &&
           lists(each.operators, node.op_type) && lists(each.attributes, attribute.name);
  });
  if (entry == std::end(kHarmless))
    fail("attribute '{}' is not supported in opset {}, and could change the answer", attribute.name,
         node.opset);
  const auto* number = std::get_if<int64_t>(&attribute.content);
  if (entry->only_if_zero && (number == nullptr || *number != 0))
    fail("attribute '{}' is not supported unless it is 0", attribute.name);
}

}  // namespace

void refuse_unread(const Model& model, const SourceNode& node, const Reads& reads) {
  for (int index = 0; index < std::ssize(node.inputs); ++index) {
    if (node.inputs[index] != kAbsent && (index >= reads.inputs || index == reads.skipped_input)) {
      fail("input {} ('{}') is not supported, and could change the answer", index,
           model.values[node.inputs[index]].name);
    }
  }
  for (const Attribute& attribute : node.attributes) {
    if (!lists(reads.attributes, attribute.name)) {
      expect_harmless(node, attribute);
    } else if (node.find(attribute.name) != &attribute) {
      fail("attribute '{}' is given twice", attribute.name);
    }
  }
}

}  // namespace unbent::onnx
