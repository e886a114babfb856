#pragma once

#include <cstddef>
#include <memory>

namespace unbent {

inline constexpr size_t kHugePage = size_t{2} << 20;

/// Memory that starts a huge page, asks for such pages, and goes back to the system when it is freed.
std::shared_ptr<std::byte> map_huge(size_t bytes);

}  // namespace unbent
