#include "cli/serve/inflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <memory>

#include "base/check.h"

namespace unbent::cli {

std::optional<std::string> inflate_body(std::string_view packed, size_t most_bytes) {
  constexpr int kEitherHeader = MAX_WBITS + 32;
  z_stream stream{};
  if (inflateInit2(&stream, kEitherHeader) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> owner(&stream, inflateEnd);
  std::string body;
  std::array<char, size_t{64} << 10> piece{};
  for (int status = Z_OK; status != Z_STREAM_END || !packed.empty();) {
    if (status == Z_STREAM_END) inflateReset(&stream);  // gzip files may be joined
    const auto offered = static_cast<uInt>(std::min(packed.size(), piece.size()));
    stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END)
      fail("the body is cut off, or not in the encoding that its headers state");
    packed.remove_prefix(offered - stream.avail_in);
    body.append(piece.data(), piece.size() - stream.avail_out);
    if (body.size() > most_bytes) return std::nullopt;
  }
  return body;
}

}  // namespace unbent::cli
