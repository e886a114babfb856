#pragma once

#include <optional>
#include <string>

namespace unbent::files {

/// Throws Error for a number that is no code point.
std::string to_utf8(std::u32string_view points);

/// Nothing if the bytes are not UTF-8.
std::optional<std::u32string> from_utf8(std::string_view bytes);

}  // namespace unbent::files
