#pragma once

#include "onnx/import/context.h"

// Each family's file defines the function that gives its table; families.cc lists them.

namespace unbent::onnx {

/// Null if the operator is not supported at this opset.
const Operator* find_operator(std::string_view domain, std::string_view name, int opset);

Operators activation_operators();
Operators arithmetic_operators();
Operators attention_operators();
Operators cast_operators();
Operators convolution_operators();
Operators detection_operators();
Operators einsum_operators();
Operators expert_operators();
Operators generator_operators();
Operators gguf_block_operators();
Operators gram_hash_operators();
Operators hyper_connection_operators();
Operators indexing_operators();
Operators learning_feature_operators();
Operators learning_linear_operators();
Operators learning_tree_operators();
Operators linear_attention_operators();
Operators loss_operators();
Operators microsoft_attention_operators();
Operators microsoft_tensor_operators();
Operators normalisation_operators();
Operators optional_operators();
Operators packing_operators();
Operators pool_operators();
Operators product_operators();
Operators quantisation_operators();
Operators quantised_block_operators();
Operators quantised_product_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resize_operators();
Operators sampling_operators();
Operators sequence_operators();
Operators shape_operators();
Operators signal_operators();
Operators slice_operators();
Operators string_operators();
Operators token_operators();
Operators withdrawn_operators();

}  // namespace unbent::onnx
