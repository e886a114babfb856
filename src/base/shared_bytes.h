#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace unbent {

/// Bytes and what keeps them alive.
struct SharedBytes {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

inline SharedBytes share(std::string bytes) {
  auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {*owner, owner};
}

}  // namespace unbent
