#pragma once

#include <unbent/tensor.h>

namespace unbent::cli {

/// Triton's classification: the `count` highest elements as strings of VALUE:INDEX[:LABEL], for each row if
/// there is a batch axis, and else of the whole tensor.
Tensor classify(const Tensor& scores, uint64_t count, bool has_batch_axis,
                const std::vector<std::string>& labels);

}  // namespace unbent::cli
