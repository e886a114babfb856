#include "onnx/write/writer.h"

#include <protozero/pbf_writer.hpp>

#include "base/check.h"
#include "base/elements.h"

namespace unbent::onnx {
namespace {

std::string packed(std::string_view elements, size_t bits) {
  std::vector<uint8_t> bytes((elements.size() * bits + 7) / 8);
  for (size_t i = 0; i < elements.size(); ++i) {
    bytes[i * bits / 8] |= (static_cast<uint8_t>(elements[i]) & ((1 << bits) - 1)) << (i * bits % 8);
  }
  return {bytes.begin(), bytes.end()};
}

std::string write_shape(const std::vector<ValueInfo::Dimension>& shape) {
  std::string bytes;
  for (const ValueInfo::Dimension& dimension : shape) {
    const auto* size = std::get_if<int64_t>(&dimension);
    const auto* name = std::get_if<std::string>(&dimension);
    bytes += field(TensorShapeProto::kDim, size != nullptr   ? integer_field(DimensionProto::kDimValue, *size)
                                           : name != nullptr ? field(DimensionProto::kDimParam, *name)
                                                             : "");
  }
  return bytes;
}

}  // namespace

std::string field(uint32_t number, std::string_view bytes) {
  if (bytes.size() > INT32_MAX) fail("expected a model of at most 2 GiB, found {} bytes", bytes.size());
  std::string written;
  protozero::pbf_writer(written).add_bytes(number, bytes.data(), bytes.size());
  return written;
}

std::string integer_field(uint32_t number, int64_t value) {
  std::string written;
  protozero::pbf_writer(written).add_int64(number, value);
  return written;
}

std::string real_field(uint32_t number, float value) {
  std::string written;
  protozero::pbf_writer(written).add_float(number, value);
  return written;
}

std::string write_tensor(std::string_view name, const Tensor& tensor) {
  std::string bytes;
  for (const int64_t size : tensor.shape()) bytes += integer_field(TensorProto::kDims, size);
  bytes += integer_field(TensorProto::kDataType, static_cast<int>(tensor.dtype())) +
           field(TensorProto::kName, name);
  const Tensor dense = tensor.dense();
  if (dense.dtype() == DType::String) {
    for (const std::string* text : std::span(dense.data<const std::string*>(), dense.count()))
      bytes += field(TensorProto::kStringData, text != nullptr ? *text : "");
    return bytes;
  }
  const std::string_view elements(dense.data<char>(), dense.bytes());
  const int bits = bits_of(dense.dtype());
  return bytes + (bits == 2 || bits == 4 ? field(TensorProto::kRawData, packed(elements, bits))
                                         : field(TensorProto::kRawData, elements));
}

std::string write_value_info(const ValueInfo& value) {
  if (!value.dtype) return field(ValueInfoProto::kName, value.name);
  std::string type =
      field(TypeProto::kTensorType,
            integer_field(TensorTypeProto::kElemType, static_cast<int>(*value.dtype)) +
                (value.shape ? field(TensorTypeProto::kShape, write_shape(*value.shape)) : ""));
  if (value.is_sequence) type = field(TypeProto::kSequenceType, field(WrapperTypeProto::kElemType, type));
  if (value.is_optional) type = field(TypeProto::kOptionalType, field(WrapperTypeProto::kElemType, type));
  return field(ValueInfoProto::kName, value.name) + field(ValueInfoProto::kType, type);
}

}  // namespace unbent::onnx
