#include "io/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "base/check.h"
#include "base/elements.h"
#include "base/platform/machine.h"
#include "base/shape.h"
#include "io/npy_header.h"
#include "io/utf8.h"

namespace unbent::files {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kLongestHeader = 1 << 16;
constexpr int64_t kHeaderAlignment = 64;

constexpr std::array kNumpyTypes = {DType::F16, DType::F32, DType::F64, DType::I8,  DType::I16, DType::I32,
                                    DType::I64, DType::U8,  DType::U16, DType::U32, DType::U64, DType::Bool};

char kind_of(DType type) {
  if (std::ranges::find(kNumpyTypes, type) == kNumpyTypes.end()) return 'V';
  return is_float(type) ? 'f' : is_signed_integer(type) ? 'i' : is_unsigned_integer(type) ? 'u' : 'b';
}

DType number_type(const NpyHeader& header, std::optional<DType> opaque) {
  for (const DType type : kNumpyTypes) {
    if (kind_of(type) == header.kind && size_of(type) == header.element_bytes) return type;
  }
  // ml_dtypes describes float8_e5m2 as a float of one byte, and its other types as opaque.
  if (header.kind == 'f' && header.element_bytes == 1) return DType::F8E5M2;
  if (header.kind == 'V' && opaque && *opaque != DType::String && kind_of(*opaque) == 'V' &&
      size_of(*opaque) == header.element_bytes) {
    return *opaque;
  }
  fail("NumPy's type '{}{}' has no counterpart here", header.kind, header.element_bytes);
}

void swap_bytes(void* data, size_t bytes, size_t word) {
  auto* first = static_cast<std::byte*>(data);
  for (size_t at = 0; at < bytes; at += word) std::reverse(first + at, first + at + word);
}

Tensor read_numbers(ReadBytes read, const NpyHeader& header, DType type) {
  Tensor tensor(type, header.shape);
  read(tensor.data(), tensor.bytes());
  if (header.big_endian) swap_bytes(tensor.data(), tensor.bytes(), header.element_bytes);
  normalize_elements(tensor);
  return tensor;
}

/// NumPy pads each string with zeros to the length of the longest.
template <class Text>
Text read_padded(ReadBytes read, const NpyHeader& header) {
  constexpr size_t kUnit = sizeof(typename Text::value_type);
  Text text(header.element_bytes / kUnit, 0);
  read(text.data(), header.element_bytes);
  if (header.big_endian) swap_bytes(text.data(), header.element_bytes, kUnit);
  while (!text.empty() && text.back() == 0) text.pop_back();
  return text;
}

Tensor read_strings(ReadBytes read, const NpyHeader& header) {
  const auto count = static_cast<size_t>(checked_count(header.shape));
  if (header.element_bytes == 0) fail("strings of width 0 are not valid in a .npy file");
  if (count > usable_memory() / (header.element_bytes + 2 * sizeof(std::string))) {
    fail("out of memory: the array has {} strings", count);
  }
  std::vector<std::string> strings;
  while (strings.size() < count) {
    strings.push_back(header.kind == 'U' ? to_utf8(read_padded<std::u32string>(read, header))
                                         : read_padded<std::string>(read, header));
  }
  return Tensor::of_strings(header.shape, std::move(strings));
}

NpyHeader read_header(ReadBytes read) {
  std::array<char, kMagic.size() + 2> start{};
  read(start.data(), start.size());
  if (std::string_view(start.data(), kMagic.size()) != kMagic) fail("this is not a .npy file");
  const int version = static_cast<uint8_t>(start[kMagic.size()]);
  if (version < 1 || version > 3) fail("expected .npy version 1 to 3, found {}", version);
  uint32_t length = 0;
  read(&length, version == 1 ? 2 : 4);
  if (length > kLongestHeader)
    fail("a .npy header of {} bytes is past the limit of {}", length, kLongestHeader);
  std::string text(length, ' ');
  read(text.data(), length);
  return parse_npy_header(text);
}

std::string start_file(char kind, size_t element_bytes, const Shape& shape) {
  std::string text = to_text({.kind = kind, .element_bytes = element_bytes, .shape = shape});
  const auto prefix = static_cast<int64_t>(kMagic.size() + 4);
  text.resize(round_up(prefix + std::ssize(text) + 1, kHeaderAlignment) - prefix, ' ');
  text.back() = '\n';
  const std::string version_and_length{1, 0, static_cast<char>(text.size()),
                                       static_cast<char>(text.size() >> 8U)};
  return std::string(kMagic) + version_and_length + text;
}

template <class Text>
std::string write_padded(char kind, const Shape& shape, std::vector<Text> texts) {
  size_t length = 1;
  for (const Text& text : texts) length = std::max(length, text.size());
  const size_t element_bytes = length * sizeof(typename Text::value_type);
  std::string file = start_file(kind, element_bytes, shape);
  for (Text& text : texts) {
    text.resize(length);
    file.append(reinterpret_cast<const char*>(text.data()), element_bytes);
  }
  return file;
}

/// As text if every string is UTF-8, and else as bytes.
std::string write_strings(const Tensor& dense) {
  std::vector<std::string> bytes;
  std::vector<std::u32string> texts;
  for (const std::string* element : std::span(dense.data<const std::string*>(), dense.count())) {
    bytes.push_back(element != nullptr ? *element : "");
    if (std::optional<std::u32string> text = from_utf8(bytes.back())) texts.push_back(std::move(*text));
  }
  return texts.size() == bytes.size() ? write_padded('U', dense.shape(), std::move(texts))
                                      : write_padded('S', dense.shape(), std::move(bytes));
}

}  // namespace

Tensor read_npy(ReadBytes read, size_t size, std::optional<DType> opaque) {
  const auto read_within = [&](void* to, size_t bytes) {
    if (bytes > size) fail("the .npy data is cut off: {} bytes are needed and {} are left", bytes, size);
    size -= bytes;
    if (bytes > 0) read(to, bytes);
  };
  NpyHeader header = read_header(read_within);
  size_t needed = 0;
  if (__builtin_mul_overflow(checked_count(header.shape), header.element_bytes, &needed) || needed > size) {
    fail("the .npy data is cut off: shape {} with elements of {} bytes is more than its {} bytes",
         to_string(header.shape), header.element_bytes, size);
  }
  if (header.fortran_order) std::ranges::reverse(header.shape);
  Tensor stored = header.kind == 'U' || header.kind == 'S'
                      ? read_strings(read_within, header)
                      : read_numbers(read_within, header, number_type(header, opaque));
  if (!header.fortran_order) return stored;
  std::vector<int> order(header.shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  return stored.transposed(order).dense();
}

std::string write_npy(const Tensor& tensor) {
  const Tensor dense = tensor.dense();
  if (dense.dtype() == DType::String) return write_strings(dense);
  std::string file = start_file(kind_of(dense.dtype()), size_of(dense.dtype()), dense.shape());
  if (dense.count() > 0) file.append(dense.data<char>(), dense.bytes());
  return file;
}

void normalize_elements(const Tensor& dense) {
  const DType type = dense.dtype();
  if (size_of(type) != 1 || bits_of(type) == 8) return;
  const unsigned mask = (1U << bits_of(type)) - 1;
  for (uint8_t& byte : std::span(dense.data<uint8_t>(), dense.bytes())) {
    byte = type == DType::Bool ? static_cast<unsigned>(byte != 0) : byte & mask;
  }
}

}  // namespace unbent::files
