#pragma once

#include <optional>
#include <string>

namespace unbent::cli {

/// Unpacks a body of gzip or deflate; nothing if it grows past `most_bytes`. Throws Error if it is damaged.
std::optional<std::string> inflate_body(std::string_view packed, size_t most_bytes);

}  // namespace unbent::cli
