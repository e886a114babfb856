#include "onnx/read/declarations.h"

#include "base/check.h"
#include "onnx/read/wire.h"

namespace unbent::onnx {
namespace {

ValueInfo::Dimension read_dimension(std::string_view bytes) {
  // Some exporters write -1 for a size that varies.
  if (const int64_t size = integer_in(bytes, DimensionProto::kDimValue, -1); size >= 0) return size;
  if (const std::string_view name = text_in(bytes, DimensionProto::kDimParam); !name.empty())
    return std::string(name);
  return {};
}

/// Steps from a TypeProto of a sequence or an optional to that of its element.
bool unwrap(std::string_view& type, uint32_t field) {
  const std::string_view wrapper = text_in(type, field);
  if (!wrapper.empty()) type = text_in(wrapper, WrapperTypeProto::kElemType);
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
  if (type == AttributeType::kFloat) hold<float>(raw);
  if (type == AttributeType::kInt) hold<int64_t>(raw);
  if (type == AttributeType::kString) hold<std::string_view>(raw);
  if (type == AttributeType::kFloats) hold<std::vector<float>>(raw);
  if (type == AttributeType::kInts) hold<std::vector<int64_t>>(raw);
  if (type == AttributeType::kStrings) hold<std::vector<std::string_view>>(raw);
}

}  // namespace

ValueInfo read_value_info(std::string_view bytes) {
  ValueInfo info{.name = std::string(text_in(bytes, ValueInfoProto::kName))};
  std::string_view type = text_in(bytes, ValueInfoProto::kType);
  info.is_optional = unwrap(type, TypeProto::kOptionalType);
  info.is_sequence = unwrap(type, TypeProto::kSequenceType);
  if (const std::string_view map = text_in(type, TypeProto::kMapType);
      !map.empty() && !info.is_optional && !info.is_sequence) {
    // The nodes that read it tell which keys there are.
    const bool by_text = dtype_from_onnx(integer_in(map, MapTypeProto::kKeyType)) == DType::String;
    info.labels = Tensor::zeros(by_text ? DType::String : DType::I64, {0});
    type = text_in(map, MapTypeProto::kValueType);
  }
  const std::string_view tensor = text_in(type, TypeProto::kTensorType);
  info.dtype = dtype_from_onnx(integer_in(tensor, TensorTypeProto::kElemType));
  for (const std::string_view shape : texts_in(tensor, TensorTypeProto::kShape)) {
    info.shape.emplace();
    for (const std::string_view dimension : texts_in(shape, TensorShapeProto::kDim))
      info.shape->push_back(read_dimension(dimension));
  }
  return info;
}

RawAttribute read_attribute(std::string_view bytes) {
  using enum RawAttribute::Holds;
  RawAttribute raw;
  int64_t type = AttributeType::kUndefined;
  for (Message message(bytes); message.next();) {
    switch (const uint32_t field = message.tag_and_type()) {
      case bytes_field(AttributeProto::kName):
        raw.attribute.name = message.get_text();
        break;
      case float_field(AttributeProto::kF):
        hold<float>(raw) = message.get_float();
        break;
      case varint_field(AttributeProto::kI):
        hold<int64_t>(raw) = message.get_int64();
        break;
      case bytes_field(AttributeProto::kS):
        hold<std::string_view>(raw) = message.get_text();
        break;
      case bytes_field(AttributeProto::kT):
      case bytes_field(AttributeProto::kG):
      case bytes_field(AttributeProto::kSparseTensor):
        raw.holds = field == bytes_field(AttributeProto::kT)   ? Tensor
                    : field == bytes_field(AttributeProto::kG) ? Graph
                                                               : SparseTensor;
        raw.message = message.get_text();
        break;
      case float_field(AttributeProto::kFloats):
        hold<std::vector<float>>(raw).push_back(message.get_float());
        break;
      case bytes_field(AttributeProto::kFloats):
        for (const float element : message.get_packed_float())
          hold<std::vector<float>>(raw).push_back(element);
        break;
      case varint_field(AttributeProto::kInts):
      case bytes_field(AttributeProto::kInts):
        message.append_integers(hold<std::vector<int64_t>>(raw));
        break;
      case bytes_field(AttributeProto::kStrings):
        hold<std::vector<std::string_view>>(raw).push_back(message.get_text());
        break;
      case varint_field(AttributeProto::kType):
        type = message.get_int64();
        break;
      case bytes_field(AttributeProto::kRefAttrName):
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
