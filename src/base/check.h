#pragma once

#include <fmt/core.h>
#include <unbent/dtype.h>
#include <unbent/error.h>

namespace unbent {

[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args args);
[[noreturn]] void throw_internal(const char* file, int line, const char* condition);

/// Throws Error: the user's model, file or input is at fault.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(format, fmt::make_format_args(args...));
}

}  // namespace unbent

/// An invariant of our own. On in every build.
#define UNBENT_CHECK(condition) \
  ((condition) ? static_cast<void>(0) : ::unbent::throw_internal(__FILE__, __LINE__, #condition))

template <>
struct fmt::formatter<unbent::DType> : fmt::formatter<fmt::string_view> {
  auto format(unbent::DType type, format_context& context) const {
    return formatter<fmt::string_view>::format(unbent::name_of(type), context);
  }
};
