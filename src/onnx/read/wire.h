#pragma once

#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <vector>

#include "onnx/fields.h"

// Reading protobuf fields. As in protobuf itself, a field of
// an unexpected wire type is skipped like an unknown one.

namespace unbent::onnx {

constexpr uint32_t varint_field(uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::varint);
}
constexpr uint32_t bytes_field(uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::length_delimited);
}
constexpr uint32_t float_field(uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::fixed32);
}
constexpr uint32_t double_field(uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::fixed64);
}

/// Throws protozero::exception for malformed bytes.
class Message : public protozero::pbf_reader {
 public:
  explicit Message(std::string_view bytes) : pbf_reader(bytes.data(), bytes.size()) {}

  std::string_view get_text() {
    const protozero::data_view view = get_view();
    return {view.data(), view.size()};
  }

  /// A repeated field, packed or not.
  void append_integers(std::vector<int64_t>& list) {
    if (wire_type() == protozero::pbf_wire_type::varint) return list.push_back(get_int64());
    for (const int64_t element : get_packed_int64()) list.push_back(element);
  }
};

/// The last field of bytes with this number, or nothing.
inline std::string_view text_in(std::string_view bytes, uint32_t number) {
  std::string_view text;
  for (Message message(bytes); message.next(number, protozero::pbf_wire_type::length_delimited);) {
    text = message.get_text();
  }
  return text;
}

/// Every field of bytes with this number.
inline std::vector<std::string_view> texts_in(std::string_view bytes, uint32_t number) {
  std::vector<std::string_view> texts;
  for (Message message(bytes); message.next(number, protozero::pbf_wire_type::length_delimited);) {
    texts.push_back(message.get_text());
  }
  return texts;
}

/// The last varint with this number, or `fallback`.
inline int64_t integer_in(std::string_view bytes, uint32_t number, int64_t fallback = 0) {
  for (Message message(bytes); message.next(number, protozero::pbf_wire_type::varint);) {
    fallback = message.get_int64();
  }
  return fallback;
}

}  // namespace unbent::onnx
