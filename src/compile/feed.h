#pragma once

#include <unbent/session.h>

#include "onnx/model.h"

namespace unbent {

/// The feed's values in the order of the model's inputs, aligned, with what it may leave out absent.
/// Throws Error, naming the input, for one that is missing, unknown or unlike its declaration.
std::vector<Datum> order_feed(const onnx::Model& model, const Feed& feed);

/// The position of each name among the outputs. Throws Error for one that is not there.
std::vector<size_t> find_outputs(const std::vector<ValueInfo>& outputs,
                                 const std::vector<std::string>& names);

}  // namespace unbent
