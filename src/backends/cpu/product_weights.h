#pragma once

#include "backends/cpu/epilogue.h"
#include "kernels/cpu/product/formats/half.h"

// From an op's weight format to a kernel's. A new format has a `can_pack` and a `pack` in product_weights.cc.

namespace unbent::cpu {

kernels::StridedMatrix floats_of(const Tensor& matrix);
kernels::ByteMatrix bytes_of(const Tensor& matrix);
kernels::HalfColumns halves_of(const Tensor& matrix);

/// Whether it is a constant that is neither empty nor broadcast. Broadcast weights could be far larger than
/// the model, once packed.
bool is_stored_whole(const Value* weights);

/// Whether the product engine takes this FusedProduct by itself. Float32 convolutions have more methods.
bool can_pack_weights(const Node& node);

/// Floats take in the epilogue's scales. Integers cannot.
std::shared_ptr<const kernels::PackedWeights> pack_weights(const Node& node, const LoweredEpilogue& epilogue,
                                                           Lowering& with);

}  // namespace unbent::cpu
