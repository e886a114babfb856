#include "onnx/read/tensor_proto.h"

#include <bit>
#include <charconv>

#include "base/check.h"
#include "base/shape.h"
#include "onnx/read/wire.h"

namespace unbent::onnx {
namespace {

static_assert(std::endian::native == std::endian::little);

/// For all the sparse tensors of a model, once expanded.
constexpr size_t kMaxSparseBytes = size_t{1} << 30;

struct Fields {
  std::string_view name;
  Shape shape;
  int64_t type = 0;
  /// Raw data, and the packed fields of floats and doubles, which have the same bytes.
  std::vector<std::string_view> chunks;
  std::vector<int64_t> integers;
  std::vector<std::string> strings;
  std::vector<std::string_view> external_entries;
  bool external = false;
};

Fields parse(std::string_view bytes) {
  Fields fields;
  for (Message message(bytes); message.next();) {
    switch (message.tag_and_type()) {
      case varint_field(TensorProto::kDims):
      case bytes_field(TensorProto::kDims):
        message.append_integers(fields.shape);
        break;
      case varint_field(TensorProto::kDataType):
        fields.type = message.get_int64();
        break;
      case float_field(TensorProto::kFloatData):
      case double_field(TensorProto::kDoubleData): {
        const char* start = message.data().data();
        message.skip();
        fields.chunks.emplace_back(start, message.data().data());
        break;
      }
      case bytes_field(TensorProto::kFloatData):
      case bytes_field(TensorProto::kRawData):
      case bytes_field(TensorProto::kDoubleData):
        fields.chunks.push_back(message.get_text());
        break;
      case varint_field(TensorProto::kInt32Data):
      case bytes_field(TensorProto::kInt32Data):
      case varint_field(TensorProto::kInt64Data):
      case bytes_field(TensorProto::kInt64Data):
      case varint_field(TensorProto::kUint64Data):
      case bytes_field(TensorProto::kUint64Data):
        message.append_integers(fields.integers);
        break;
      case bytes_field(TensorProto::kStringData):
        fields.strings.emplace_back(message.get_text());
        break;
      case bytes_field(TensorProto::kName):
        fields.name = message.get_text();
        break;
      case bytes_field(TensorProto::kExternalData):
        fields.external_entries.push_back(message.get_text());
        break;
      case varint_field(TensorProto::kDataLocation):
        fields.external = message.get_int64() == 1;
        break;
      default:
        message.skip();
    }
  }
  return fields;
}

size_t stored_bits(DType dtype) {
  using enum DType;
  if (dtype == U4 || dtype == I4 || dtype == F4E2M1) return 4;
  return dtype == U2 || dtype == I2 ? 2 : 8 * size_of(dtype);
}

size_t stored_bytes(DType dtype, const Shape& shape) {
  const auto count = static_cast<size_t>(checked_count(shape));
  const size_t bits = stored_bits(dtype);
  return bits < 8 ? (count * bits + 7) / 8 : count * size_of(dtype);
}

size_t parse_size(std::string_view key, std::string_view text) {
  size_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail("the {} of its external data is '{}', which is not a size", key, text);
  }
  return size;
}

SharedBytes external_data(const Fields& fields, size_t length, ModelFiles& files) {
  std::string_view location;
  size_t offset = 0;
  for (const std::string_view entry : fields.external_entries) {
    const std::string_view key = text_in(entry, StringStringEntryProto::kKey);
    const std::string_view value = text_in(entry, StringStringEntryProto::kValue);
    if (key == "location") location = value;
    if (key == "offset") offset = parse_size(key, value);
    if (key == "length") length = parse_size(key, value);
  }
  const SharedBytes& file = files.open_external(location);
  if (offset <= file.bytes.size() && length <= file.bytes.size() - offset) {
    return {file.bytes.substr(offset, length), file.owner};
  }
  if (const auto mistake = recognise_mistaken_file(file.bytes)) {
    fail("its external data file '{}' is {}", location, *mistake);
  }
  fail("its external data file '{}' is cut off: it has {} bytes, and {} are needed at offset {}", location,
       file.bytes.size(), length, offset);
}

/// What raw data would hold. Each integer holds one element, or one byte of packed ones.
SharedBytes inline_data(const Fields& fields, DType dtype, const std::shared_ptr<const void>& owner) {
  if (fields.chunks.size() == 1 && fields.integers.empty()) return {fields.chunks.front(), owner};
  if (!fields.integers.empty() && (dtype == DType::F32 || dtype == DType::F64)) {
    fail("its type is {}, but it holds integers", dtype);
  }
  std::string bytes;
  for (const std::string_view chunk : fields.chunks) bytes += chunk;
  for (const int64_t& integer : fields.integers) {
    bytes.append(reinterpret_cast<const char*>(&integer), size_of(dtype));
  }
  return share(std::move(bytes));
}

/// Gives each element a byte, with nothing but its value in it.
Tensor unpack(DType dtype, Shape shape, std::string_view bytes) {
  Tensor tensor(dtype, std::move(shape));
  const size_t bits = stored_bits(dtype);
  auto* elements = tensor.data<uint8_t>();
  for (size_t i = 0; i < tensor.bytes(); ++i) {
    const unsigned element = static_cast<uint8_t>(bytes[i * bits / 8]) >> (i * bits % 8) & ((1U << bits) - 1);
    elements[i] = dtype == DType::Bool ? element != 0 : element;
  }
  return tensor;
}

StoredTensor locate(const Fields& fields, const std::shared_ptr<const void>& owner, ModelFiles& files) {
  const std::optional<DType> dtype = dtype_from_onnx(fields.type);
  if (!dtype) fail("its element type, number {}, is not supported", fields.type);
  const size_t size = stored_bytes(*dtype, fields.shape);
  const SharedBytes data =
      fields.external ? external_data(fields, size, files) : inline_data(fields, *dtype, owner);
  if (data.bytes.size() != size) {
    fail("{}{} takes {} bytes, but its data has {}", *dtype, to_string(fields.shape), size,
         data.bytes.size());
  }
  return {*dtype, fields.shape, data};
}

Tensor assemble(const StoredTensor& stored) {
  const auto& [dtype, shape, data] = stored;
  if (stored_bits(dtype) < 8 || dtype == DType::Bool) return unpack(dtype, shape, data.bytes);
  const Tensor view = Tensor::view(dtype, shape, data.bytes.data(), {}, data.owner);
  return data.owner && data.bytes.size() >= kSmallestView ? view : view.clone();
}

/// The row-major position of an entry of a sparse tensor, whose indices are positions or coordinates.
int64_t sparse_position(const Tensor& indices, int64_t entry, const Shape& shape) {
  const Shape extents = indices.rank() == 1 ? Shape{count_of(shape)} : shape;
  const int64_t* index = indices.data<int64_t>() + entry * std::ssize(extents);
  int64_t position = 0;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (index[axis] < 0 || index[axis] >= extents[axis]) {
      fail("a sparse tensor of shape {} has the index {}", to_string(shape), index[axis]);
    }
    position = position * extents[axis] + index[axis];
  }
  return position;
}

}  // namespace

std::optional<DType> dtype_from_onnx(int64_t code) {
  const auto within = [&](DType first, DType last) {
    return code >= static_cast<int64_t>(first) && code <= static_cast<int64_t>(last);
  };
  if (within(DType::F32, DType::U64) || within(DType::BF16, DType::I2)) return static_cast<DType>(code);
  return std::nullopt;
}

Tensor TensorReader::dense(std::string_view bytes) {
  Fields fields = parse(bytes);
  try {
    if (dtype_from_onnx(fields.type) == DType::String)
      return Tensor::of_strings(fields.shape, std::move(fields.strings));
    return assemble(locate(fields, owner_, files_));
  } catch (const Error& error) {
    fail("tensor '{}': {}", fields.name, error.what());
  }
}

Tensor TensorReader::initializer(std::string_view bytes) {
  const std::map<std::string, Tensor>& supplied = files_.supplied().initializers;
  const auto found =
      supplied.empty() ? supplied.end() : supplied.find(std::string(text_in(bytes, TensorProto::kName)));
  if (found == supplied.end()) return dense(bytes);
  const auto& [name, tensor] = *found;
  const Fields fields = parse(bytes);
  const std::optional<DType> dtype = dtype_from_onnx(fields.type);
  if (!dtype) fail("tensor '{}': its element type, number {}, is not supported", name, fields.type);
  if (tensor.dtype() != dtype || tensor.shape() != fields.shape) {
    fail("supplied initializer '{}': expected {}{}, found {}{}", name, *dtype, to_string(fields.shape),
         tensor.dtype(), to_string(tensor.shape()));
  }
  if (!tensor.on_host())
    fail("supplied initializer '{}': expected a tensor on the CPU, found one on a GPU", name);
  return tensor.dense();
}

StoredTensor TensorReader::stored(std::string_view bytes) { return locate(parse(bytes), owner_, files_); }

Tensor TensorReader::sparse(std::string_view bytes) {
  Shape shape;
  for (Message message(bytes); message.next(SparseTensorProto::kDims);) {
    const uint32_t field = message.tag_and_type();
    field == varint_field(SparseTensorProto::kDims) || field == bytes_field(SparseTensorProto::kDims)
        ? message.append_integers(shape)
        : message.skip();
  }
  const Tensor values = dense(text_in(bytes, SparseTensorProto::kValues));
  const size_t element = size_of(values.dtype());
  sparse_bytes_ += static_cast<size_t>(checked_count(shape)) * element;
  if (sparse_bytes_ > kMaxSparseBytes)
    fail("the sparse tensors expand past the limit of {} bytes", kMaxSparseBytes);
  Tensor tensor = Tensor::zeros(values.dtype(), shape);
  if (values.count() == 0) return tensor;

  const Tensor indices = dense(text_in(bytes, SparseTensorProto::kIndices)).dense();
  const bool fits =
      indices.shape() == Shape{values.count()} || indices.shape() == Shape{values.count(), tensor.rank()};
  if (indices.dtype() != DType::I64 || !fits) {
    fail("a sparse tensor of rank {} with {} values cannot have indices of {}{}", tensor.rank(),
         values.count(), indices.dtype(), to_string(indices.shape()));
  }
  for (int64_t entry = 0; entry < values.count(); ++entry) {
    std::memcpy(tensor.data() + sparse_position(indices, entry, shape) * element,
                values.data() + entry * element, element);
  }
  return tensor.dtype() == DType::String ? tensor.clone() : tensor;
}

NamedTensor read_tensor_proto(std::string_view bytes) {
  try {
    ModelFiles no_files;
    return {std::string(text_in(bytes, TensorProto::kName)), TensorReader(nullptr, no_files).dense(bytes)};
  } catch (const protozero::exception&) {
    fail("not a TensorProto, or one that is cut off");
  }
}

}  // namespace unbent::onnx
