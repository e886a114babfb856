#pragma once

#include <string>

#include "base/function_ref.h"

// A message whose numbers only a run tells has a blank, "{}", for each. "{{" stands for "{".

namespace unbent {

/// With `text_of` each of the first `count` blanks in its place.
std::string fill_blanks(std::string_view message, size_t count, FunctionRef<std::string(size_t)> text_of);

/// A message that reads as `text`, and has no blanks.
std::string escape_blanks(std::string_view text);

}  // namespace unbent
