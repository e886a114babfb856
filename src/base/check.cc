#include "base/check.h"

namespace unbent {

void throw_error(fmt::string_view format, fmt::format_args args) { throw Error(fmt::vformat(format, args)); }

void throw_internal(const char* file, int line, const char* condition) {
  throw InternalError(fmt::format("bug in Unbent, please report it: {}:{}: {}", file, line, condition));
}

}  // namespace unbent
