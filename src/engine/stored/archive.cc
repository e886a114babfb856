#include "engine/stored/archive.h"

#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>

namespace unbent::ops {
namespace {

using Kind = Dim::Kind;

/// The tag of a symbol also serves for any size that has been written before.
constexpr Kind kKnown = Kind::Symbol;

Dim combine(Kind kind, const Dim& a, const Dim& b) {
  switch (kind) {
    case Kind::Sum:
      return a + b;
    case Kind::Product:
      return a * b;
    case Kind::FloorDiv:
      return floor_div(a, b);
    case Kind::Mod:
      return mod(a, b);
    case Kind::Min:
      return min(a, b);
    case Kind::Max:
      return max(a, b);
    case Kind::Less:
      return less(a, b);
    default:
      return equal(a, b);
  }
}

}  // namespace

void Encoder::introduce(int symbol) { symbols_[symbol] = size_count_++; }

void Encoder::put(int64_t number) {
  protozero::add_varint_to_buffer(&bytes, protozero::encode_zigzag64(number));
}

void Encoder::put(std::string_view text) {
  put(text.size());
  bytes += text;
}

void Encoder::put(const Dim& size) {
  if (size.is_constant()) return (*this)(Kind::Constant, size.value());
  if (size.kind() == Kind::Symbol) {
    if (!symbols_.contains(size.symbol_id())) throw Unstorable("a size is used where it has no value");
    return (*this)(kKnown, symbols_.at(size.symbol_id()));
  }
  if (const auto known = sizes_.find(size.digest()); known != sizes_.end())
    return (*this)(kKnown, known->second);
  (*this)(size.kind(), size.operands().size());
  for (const Dim& operand : size.operands()) put(operand);
  sizes_[size.digest()] = size_count_++;
}

void Decoder::get(int64_t& number) {
  const char* next = bytes_.data();
  try {
    number = protozero::decode_zigzag64(protozero::decode_varint(&next, next + bytes_.size()));
  } catch (const protozero::exception&) {
    fail("it is cut off");
  }
  bytes_.remove_prefix(next - bytes_.data());
}

int64_t Decoder::read_within(int64_t low, int64_t high) {
  const auto number = read<int64_t>();
  if (number < low || number > high) fail("expected {} to {}, found {}", low, high, number);
  return number;
}

void Decoder::get(std::string_view& text) {
  const size_t length = read_count();
  if (length > bytes_.size()) fail("it is cut off");
  text = bytes_.substr(0, length);
  bytes_.remove_prefix(length);
}

void Decoder::get(DType& dtype) {
  dtype = static_cast<DType>(read_within(static_cast<int>(DType::F32), static_cast<int>(DType::I2)));
  if (dtype > DType::U64 && dtype < DType::BF16) fail("there is no dtype {}", static_cast<int>(dtype));
}

Dim Decoder::read_size(int depth) {
  if (depth > kMaxDimDepth) fail("a size nests too deeply");
  const auto kind = static_cast<Kind>(read_within(0, static_cast<int>(Kind::Select)));
  if (kind == Kind::Constant) return read<int64_t>();
  if (kind == kKnown) return sizes_[read_within(0, std::ssize(sizes_) - 1)];
  const int64_t least = kind == Kind::Select ? 3 : 2;
  const bool is_list = kind == Kind::Sum || kind == Kind::Product;
  Dims operands;
  for (int64_t left = read_within(least, is_list ? INT64_MAX : least); left > 0; --left)
    operands.push_back(read_size(depth + 1));
  if (kind == Kind::Select)
    return sizes_.emplace_back(select(negate(equal(operands[0], 0)), operands[1], operands[2]));
  Dim size = operands[0];
  for (const Dim& operand : std::span(operands).subspan(1)) size = combine(kind, size, operand);
  return sizes_.emplace_back(std::move(size));
}

}  // namespace unbent::ops
