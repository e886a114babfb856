#pragma once

#include <unbent/error.h>

#include <cstdio>
#include <fstream>
#include <nlohmann/json.hpp>

namespace unbent::cli {

using Json = nlohmann::ordered_json;

/// Names come from the model and need not be UTF-8, so bad bytes are replaced.
inline std::string to_text(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

inline void print_json(const Json& value) { std::puts(to_text(value, 2).c_str()); }

inline void write_json(const std::string& path, const Json& value) {
  std::ofstream file(path);
  file << to_text(value) << '\n' << std::flush;
  if (!file) throw Error("cannot write '" + path + "'");
}

}  // namespace unbent::cli
