#pragma once

#include <unbent/dtype.h>

#include <optional>
#include <string_view>

// Raw elements have no mark of their own, so they are known only by not being something else.

namespace unbent::files {

/// Whether the bytes are text in ASCII, UTF-8, UTF-16 or a code page, and not elements of this type that
/// happen to be printable, as the float 0.7 is "333?".
bool is_text(std::string_view bytes, DType type);

/// What the bytes are, such as "a WAV file", if they start like a format that people keep arrays in.
std::optional<std::string_view> foreign_format(std::string_view bytes);

}  // namespace unbent::files
