#include "base/check.h"

#include <fmt/format.h>

// Our formatters build on this one, which the light <fmt/core.h> only declares.
template auto fmt::formatter<fmt::string_view>::format(const fmt::string_view&, fmt::format_context&) const
    -> fmt::appender;

namespace unbent {

void throw_error(fmt::string_view format, fmt::format_args args) { throw Error(fmt::vformat(format, args)); }

void throw_internal(const char* file, int line, const char* condition) {
  throw InternalError(fmt::format("bug in Unbent, please report it: {}:{}: {}", file, line, condition));
}

}  // namespace unbent
