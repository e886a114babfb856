#pragma once

#include "generate/ports.h"

// The model that a generator runs, made of the one in the file. Both share their weights.

namespace unbent::generation {

/// A merged decoder with the branch for runs that have a cache, or that have none, in place of its If. Any
/// other model as it is.
onnx::Model with_branch(const onnx::Model& model, const Ports& ports, bool uses_cache);

/// The model with only the inputs that it reads, and these outputs: the last position's logits as float32
/// [batch, vocabulary], and then each cache, except an Encoder's where it `uses_cache`.
onnx::Model step_model(onnx::Model model, const Ports& ports, bool uses_cache);

}  // namespace unbent::generation
