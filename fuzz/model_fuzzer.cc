// Most changes to a protobuf's bytes break its framing and go no further than the reader, so most
// mutations here change one field and frame the message anew.
#include <array>
#include <protozero/pbf_writer.hpp>
#include <random>

#include "onnx/read/wire.h"
#include "targets.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace {

using protozero::pbf_wire_type;

struct Field {
  uint32_t number = 0;
  pbf_wire_type type = pbf_wire_type::varint;
  int64_t integer = 0;
  std::string bytes;
  /// Takes the place of `bytes` if they are a message.
  std::vector<Field> fields;
};

using Fields = std::vector<Field>;

/// Nothing if the bytes are not a message.
Fields parse(std::string_view bytes, int depth) {
  // No field of ONNX has a higher number, and most text would need one.
  constexpr uint32_t kHighestNumber = 26;
  constexpr int kDeepest = 24;
  Fields fields;
  try {
    for (unbent::onnx::Message message(bytes); message.next();) {
      Field& field = fields.emplace_back(Field{message.tag(), message.wire_type()});
      if (field.number > kHighestNumber || field.type == pbf_wire_type::fixed64 || depth > kDeepest)
        return {};
      if (field.type == pbf_wire_type::varint) field.integer = message.get_int64();
      if (field.type == pbf_wire_type::fixed32) field.integer = message.get_fixed32();
      if (field.type != pbf_wire_type::length_delimited) continue;
      field.bytes = message.get_text();
      field.fields = parse(field.bytes, depth + 1);
    }
  } catch (const protozero::exception&) {
    return {};
  }
  return fields;
}

std::string serialise(const Fields& fields) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const Field& field : fields) {
    if (field.type == pbf_wire_type::varint) writer.add_int64(field.number, field.integer);
    if (field.type == pbf_wire_type::fixed32) writer.add_fixed32(field.number, field.integer);
    if (field.type != pbf_wire_type::length_delimited) continue;
    writer.add_bytes(field.number, field.fields.empty() ? field.bytes : serialise(field.fields));
  }
  return bytes;
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : dice_(seed) {}

  size_t below(size_t count) { return dice_() % count; }

  /// Changes one field of `message`, perhaps into one from `donor`.
  void mutate(Fields& message, Fields donor) {
    const Places places = places_in(message);
    const Places offers = places_in(donor);
    const auto [list, index] = places[below(places.size())];
    Field& field = (*list)[index];
    const size_t choice = below(16);
    if (choice == 0) {
      list->erase(list->begin() + index);
    } else if (choice == 1) {
      list->insert(list->begin() + index, Field(field));
    } else if (field.type != pbf_wire_type::length_delimited) {
      field.integer = interesting_integer(field.integer);
    } else if (choice < 8 && field.fields.empty()) {
      mutate_bytes(field.bytes);
    } else {
      // A field with the same number, or a neighbouring one as inputs and outputs have, often fits.
      for (size_t tries = 0; tries < offers.size(); ++tries) {
        const auto [from, at] = offers[below(offers.size())];
        Field offer = (*from)[at];
        if (offer.type != field.type || offer.fields.empty() != field.fields.empty()) continue;
        if (offer.number != field.number && offer.number + field.number != 3) continue;
        offer.number = field.number;
        choice < 14 ? void(field = offer) : void(list->insert(list->begin() + index, offer));
        break;
      }
    }
  }

 private:
  using Places = std::vector<std::pair<Fields*, int64_t>>;

  static Places places_in(Fields& message) {
    Places places;
    for (std::vector<Fields*> lists = {&message}; !lists.empty();) {
      Fields* list = lists.back();
      lists.pop_back();
      for (int64_t index = 0; index < std::ssize(*list); ++index) {
        places.emplace_back(list, index);
        lists.push_back(&(*list)[index].fields);
      }
    }
    return places;
  }

  int64_t interesting_integer(int64_t old) {
    constexpr std::array<int64_t, 10> kEdges = {
        INT64_MIN, INT64_MAX,        INT32_MIN,        INT32_MAX,  int64_t{1} << 32,
        1 << 16,   int64_t{1} << 62, int64_t{1} << 40, 0x7fc00000, 0xff800000};
    const size_t choice = below(8);
    if (choice < 2) return kEdges[below(kEdges.size())];
    if (choice < 4) return old ^ int64_t { 1 } << below(3);
    return choice < 7 ? static_cast<int64_t>(below(7)) - 2 : static_cast<int64_t>(below(28));
  }

  void mutate_bytes(std::string& bytes) {
    const size_t size = bytes.size();
    if (size > 0 && size % sizeof(int64_t) == 0) {
      const int64_t element = interesting_integer(0);
      std::memcpy(&bytes[below(size / sizeof element) * sizeof element], &element, sizeof element);
      return;
    }
    bytes.resize(size + 8);
    bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  }

  std::mt19937_64 dice_;
};

Fields parse(const uint8_t* data, size_t size) {
  return parse({reinterpret_cast<const char*>(data), size}, 0);
}

/// The size written, or 0 if the message does not fit.
size_t write(const Fields& message, uint8_t* out, size_t max_size) {
  const std::string bytes = serialise(message);
  return bytes.size() > max_size ? 0 : bytes.copy(reinterpret_cast<char*>(out), max_size);
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  Mutator mutator(seed);
  Fields message = parse(data, size);
  if (message.empty() || mutator.below(16) == 0) return LLVMFuzzerMutate(data, size, max_size);
  mutator.mutate(message, message);
  return write(message, data, max_size);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* other,
                                            size_t other_size, uint8_t* out, size_t max_size, unsigned seed) {
  Fields message = parse(data, size);
  if (message.empty()) return 0;
  Mutator(seed).mutate(message, parse(other, other_size));
  return write(message, out, max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  unbent::fuzz::try_model({reinterpret_cast<const char*>(data), size});
  return 0;
}
