#include "io/utf8.h"

#include <bit>

#include "base/check.h"

namespace unbent::files {
namespace {

bool is_code_point(char32_t point) { return point < 0xD800 || (point > 0xDFFF && point <= 0x10FFFF); }

int continuation_bytes(char32_t point) {
  return point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
}

}  // namespace

std::string to_utf8(std::u32string_view points) {
  std::string bytes;
  for (const char32_t point : points) {
    if (!is_code_point(point)) fail("{:#x} is not a Unicode character", static_cast<uint32_t>(point));
    int rest = continuation_bytes(point);
    bytes += static_cast<char>((rest == 0 ? 0U : 0xFF80U >> rest) | point >> (6 * rest));
    while (rest-- > 0) bytes += static_cast<char>(0x80U | ((point >> (6 * rest)) & 0x3FU));
  }
  return bytes;
}

std::optional<std::u32string> from_utf8(std::string_view bytes) {
  std::u32string points;
  for (size_t at = 0; at < bytes.size();) {
    const auto lead = static_cast<uint8_t>(bytes[at++]);
    const int ones = std::countl_one(lead);
    if (ones == 1 || ones > 4) return std::nullopt;
    const int rest = ones == 0 ? 0 : ones - 1;
    char32_t point = lead & (0x7FU >> ones);
    for (int i = 0; i < rest; ++i, ++at) {
      if (at == bytes.size() || std::countl_one(static_cast<uint8_t>(bytes[at])) != 1) return std::nullopt;
      point = point << 6U | (static_cast<uint8_t>(bytes[at]) & 0x3FU);
    }
    if (!is_code_point(point) || continuation_bytes(point) != rest) return std::nullopt;
    points += point;
  }
  return points;
}

}  // namespace unbent::files
