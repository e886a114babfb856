#include "onnx/read/declarations.h"

#include "base/check.h"
#include "onnx/read/wire.h"

namespace unbent::onnx {
namespace {

/// AttributeProto.AttributeType.
enum AttributeType : uint8_t { kUntyped, kFloat, kInt, kString, kFloats = 6, kInts, kStrings };

ValueInfo::Dimension read_dimension(std::string_view bytes) {
  // Some exporters write -1 for a size that varies.
  if (const int64_t size = integer_in(bytes, 1, -1); size >= 0) return size;
  if (const std::string_view name = text_in(bytes, 2); !name.empty()) return std::string(name);
  return {};
}

/// Steps from a TypeProto of a sequence or an optional to that of its element.
bool unwrap(std::string_view& type, uint32_t field) {
  const std::string_view wrapper = text_in(type, field);
  if (!wrapper.empty()) type = text_in(wrapper, 1);
  return !wrapper.empty();
}

template <class T>
TensorPtr make_tensor(Shape shape, const std::vector<T>& elements) {
  if constexpr (std::is_same_v<T, std::string_view>) {
    return std::make_shared<Tensor>(Tensor::of_strings(std::move(shape), {elements.begin(), elements.end()}));
  } else {
    return std::make_shared<Tensor>(Tensor::of(std::move(shape), elements));
  }
}

/// Null unless the attribute holds one T or a list of them.
template <class T>
TensorPtr tensor_of(const Attribute& attribute) {
  if (const T* one = std::get_if<T>(&attribute.content)) return make_tensor<T>({}, {*one});
  const auto* list = std::get_if<std::vector<T>>(&attribute.content);
  return list != nullptr ? make_tensor({std::ssize(*list)}, *list) : nullptr;
}

/// The attribute's content as a T, which starts as the default value.
template <class T>
T& hold(RawAttribute& raw) {
  Attribute::Content& content = raw.attribute.content;
  return std::holds_alternative<T>(content) ? std::get<T>(content) : content.emplace<T>();
}

/// Writers leave out a field that has its default value, such as an empty list.
void hold_default(RawAttribute& raw, int64_t type) {
  if (type == kFloat) hold<float>(raw);
  if (type == kInt) hold<int64_t>(raw);
  if (type == kString) hold<std::string_view>(raw);
  if (type == kFloats) hold<std::vector<float>>(raw);
  if (type == kInts) hold<std::vector<int64_t>>(raw);
  if (type == kStrings) hold<std::vector<std::string_view>>(raw);
}

}  // namespace

ValueInfo read_value_info(std::string_view bytes) {
  ValueInfo info{.name = std::string(text_in(bytes, 1))};
  std::string_view type = text_in(bytes, 2);
  info.is_optional = unwrap(type, 9);
  info.is_sequence = unwrap(type, 4);
  const std::string_view tensor = text_in(type, 1);
  info.dtype = dtype_from_onnx(integer_in(tensor, 1));
  for (const std::string_view shape : texts_in(tensor, 2)) {
    info.shape.emplace();
    for (const std::string_view dimension : texts_in(shape, 1))
      info.shape->push_back(read_dimension(dimension));
  }
  return info;
}

RawAttribute read_attribute(std::string_view bytes) {
  using enum RawAttribute::Holds;
  RawAttribute raw;
  int64_t type = kUntyped;
  for (Message message(bytes); message.next();) {
    switch (const uint32_t field = message.tag_and_type()) {
      case bytes_field(1):
        raw.attribute.name = message.get_text();
        break;
      case float_field(2):
        hold<float>(raw) = message.get_float();
        break;
      case varint_field(3):
        hold<int64_t>(raw) = message.get_int64();
        break;
      case bytes_field(4):
        hold<std::string_view>(raw) = message.get_text();
        break;
      case bytes_field(5):
      case bytes_field(6):
      case bytes_field(22):
        raw.holds = field == bytes_field(5) ? Tensor : field == bytes_field(6) ? Graph : SparseTensor;
        raw.message = message.get_text();
        break;
      case float_field(7):
        hold<std::vector<float>>(raw).push_back(message.get_float());
        break;
      case bytes_field(7):
        for (const float element : message.get_packed_float())
          hold<std::vector<float>>(raw).push_back(element);
        break;
      case varint_field(8):
      case bytes_field(8):
        message.append_integers(hold<std::vector<int64_t>>(raw));
        break;
      case bytes_field(9):
        hold<std::vector<std::string_view>>(raw).push_back(message.get_text());
        break;
      case varint_field(20):
        type = message.get_int64();
        break;
      case bytes_field(21):
        raw.reference = message.get_text();
        break;
      default:
        message.skip();
    }
  }
  hold_default(raw, type);
  raw.size = bytes.size() - raw.message.size();
  return raw;
}

TensorPtr constant_from(const Attribute& attribute) {
  if (const auto* tensor = std::get_if<TensorPtr>(&attribute.content)) return *tensor;
  for (const auto convert : {tensor_of<int64_t>, tensor_of<float>, tensor_of<std::string_view>}) {
    if (TensorPtr tensor = convert(attribute)) return tensor;
  }
  fail("attribute '{}' holds no value", attribute.name);
}

}  // namespace unbent::onnx
