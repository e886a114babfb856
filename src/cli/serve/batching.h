#pragma once

#include <unbent/session.h>

// What a model's Batching allows of one request.

namespace unbent::cli {

bool may_join_rows(const Batching& batching, const Feed& feed, const std::vector<std::string>& outputs);

/// The request's length, or 0 if it may not be padded.
int64_t paddable_length(const Batching& batching, const Feed& feed, const std::vector<std::string>& outputs);

bool is_length_axis(const Batching& batching, const std::string& input, int axis);

}  // namespace unbent::cli
