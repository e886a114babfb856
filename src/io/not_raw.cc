#include "io/not_raw.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <string>

#include "io/utf8.h"

namespace unbent::files {
namespace {

using namespace std::string_view_literals;

/// The start of a file is enough to judge by.
constexpr size_t kSampleBytes = size_t{64} << 10;
constexpr size_t kLongestNumber = 32;
constexpr std::string_view kSeparators = " \t\r\n,;";
constexpr std::string_view kInNumbers = "0123456789+-.eE[]() \t\r\n,;";

struct Signature {
  size_t offset;
  std::string_view magic;
  std::string_view meaning;
};

/// None has under three bytes, which raw elements would match too often.
constexpr auto kSignatures = std::to_array<Signature>({
    {0, "\x1f\x8b\x08", "a gzip archive"},
    {4, "1AY&SY", "a bzip2 archive"},
    {0, "\xfd\x37zXZ", "an xz archive"},
    {0, "\x28\xb5\x2f\xfd", "a Zstandard archive"},
    {257, "ustar", "a tar archive"},
    {0, "\x80\x02\x63", "a pickle"},
    {0, "\x80\x02\x8a\x0a", "a pickle"},
    {0, "\x80\x03\x63", "a pickle"},
    {0, "\x80\x04\x95", "a pickle"},
    {0, "\x80\x05\x95", "a pickle"},
    {4, "\0\0\0\0{\""sv, "a safetensors file"},
    {0, "\x89HDF\r\n", "an HDF5 file"},
    {0, "MATLAB ", "a MATLAB file"},
    {0, "ARROW1", "an Arrow file"},
    {0, "PAR1\x15", "a Parquet file"},
    {0, "\x89PNG\r\n", "a PNG picture"},
    {6, "JFIF\0"sv, "a JPEG picture"},
    {6, "Exif\0"sv, "a JPEG picture"},
    {8, "WAVE", "a WAV file"},
    {0, "fLaC", "a FLAC file"},
    {0, "\x89UNBENT\n", "an engine file"},
});

bool is_high(char byte) { return static_cast<uint8_t>(byte) >= 0x80; }

bool is_control(char byte) {
  return (static_cast<uint8_t>(byte) < ' ' && kSeparators.find(byte) == std::string_view::npos) ||
         byte == 0x7F;
}

/// UTF-16, with '?' for all but ASCII; or nothing if under half of it is ASCII.
std::optional<std::string> from_utf16(std::string_view bytes, size_t low) {
  std::string text;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2)
    text += bytes[at + 1 - low] == 0 && !is_high(bytes[at + low]) ? bytes[at + low] : '?';
  return 2 * std::ranges::count(text, '?') < std::ssize(text) ? std::optional(text) : std::nullopt;
}

bool is_printable(std::string_view text) {
  if (std::ranges::any_of(text, is_control)) return false;
  // A code page's accents are few, and half of all bytes of floats are high.
  return 16 * std::ranges::count_if(text, is_high) <= std::ssize(text) || from_utf8(text);
}

/// `has_pixels` if the elements are bytes, of which a dull picture has only printable ones.
bool reads_as_text(std::string_view text, bool has_pixels) {
  if (text.empty() || !is_printable(text)) return false;
  const size_t separators =
      std::ranges::count_if(text, [](char byte) { return kSeparators.find(byte) != std::string_view::npos; });
  const bool has_only_numbers = text.find_first_not_of(kInNumbers) == std::string_view::npos &&
                                text.find_first_of("0123456789") != std::string_view::npos;
  if (has_only_numbers && (separators > 0 || (!has_pixels && text.size() <= kLongestNumber))) return true;
  if (text.ends_with('\n') && (separators < text.size() || !has_pixels)) return true;
  // Each further kind of byte makes it less than half as likely that all are printable by chance.
  std::bitset<256> kinds;
  for (const char byte : text) kinds.set(static_cast<uint8_t>(byte));
  return kinds.count() > 8 && (!has_pixels || 16 * separators >= text.size());
}

}  // namespace

bool is_text(std::string_view bytes, DType type) {
  const bool has_pixels = size_of(type) == 1 && type != DType::Bool;
  if (bytes.size() > kSampleBytes) {
    bytes = bytes.substr(0, kSampleBytes);
    while (bytes.size() > kSampleBytes / 2 && is_high(bytes.back()))
      bytes.remove_suffix(1);  // half a character
  }
  if (bytes.ends_with('\x1A')) bytes.remove_suffix(1);  // as DOS ended files
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  for (const size_t low : {0, 1}) {
    const bool is_marked = bytes.starts_with(low == 0 ? "\xFF\xFE" : "\xFE\xFF");
    // Small integers of 16 bits are the very bytes of UTF-16 that has no mark.
    if (!is_marked && size_of(type) <= 2) continue;
    const std::optional<std::string> text = from_utf16(bytes.substr(is_marked ? 2 : 0), low);
    if (text && reads_as_text(*text, false)) return true;
  }
  return reads_as_text(bytes, has_pixels);
}

std::optional<std::string_view> foreign_format(std::string_view bytes) {
  for (const auto& [offset, magic, meaning] : kSignatures) {
    if (bytes.substr(std::min(offset, bytes.size())).starts_with(magic)) return meaning;
  }
  return std::nullopt;
}

}  // namespace unbent::files
