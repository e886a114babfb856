#include <unbent/compare.h>
#include <unbent/tensor_file.h>

#include <algorithm>

#include "base/check.h"
#include "base/platform/atomic_file.h"
#include "base/platform/mapped_file.h"
#include "base/shape.h"
#include "io/endings.h"
#include "io/not_raw.h"
#include "io/npy.h"
#include "io/zip.h"
#include "onnx/read/tensor_proto.h"
#include "onnx/read/wire.h"
#include "onnx/write/writer.h"

namespace unbent {
namespace {

using Format = TensorFile::Format;

constexpr std::string_view kNpyEnding = ".npy";

std::string element_name(const std::string& sequence, size_t index) {
  return fmt::format("{}[{}]", sequence, index);
}

Tensor read_npy_bytes(std::string_view bytes, std::optional<DType> opaque) {
  const auto take = [&bytes](void* to, size_t count) {
    std::memcpy(to, bytes.data(), count);
    bytes.remove_prefix(count);
  };
  return files::read_npy(take, bytes.size(), opaque);
}

/// Protobuf has no mark, but writers keep the fields in order: sizes, type, perhaps a name, and then the
/// elements. Their length tells a file that is cut off; the rarer layouts are known by parsing whole.
bool is_tensor_proto(std::string_view bytes) {
  using onnx::bytes_field, onnx::varint_field;
  try {
    onnx::Message message(bytes);
    Shape shape;
    while (message.next() && message.tag() == onnx::TensorProto::kDims && shape.size() <= kMaxRank) {
      if (message.tag_and_type() != varint_field(onnx::TensorProto::kDims) &&
          message.tag_and_type() != bytes_field(onnx::TensorProto::kDims))
        return false;
      message.append_integers(shape);
    }
    if (!message || message.tag_and_type() != varint_field(onnx::TensorProto::kDataType)) return false;
    const std::optional<DType> type = onnx::dtype_from_onnx(message.get_int64());
    if (!type) return false;
    if (message.next() && message.tag_and_type() == bytes_field(onnx::TensorProto::kName)) {
      message.skip();
      message.next();
    }
    if (message && (message.tag_and_type() == bytes_field(onnx::TensorProto::kRawData) ||
                    message.tag_and_type() == bytes_field(onnx::TensorProto::kFloatData))) {
      const char* length = message.data().data();
      if (protozero::decode_varint(&length, bytes.end()) == checked_count(shape) * size_of(*type))
        return true;
    }
    onnx::read_tensor_proto(bytes);
    return true;
  } catch (const protozero::exception&) {
    return false;
  } catch (const Error&) {
    return false;
  }
}

Format format_of(std::string_view bytes) {
  if (bytes.starts_with("\x93NUMPY")) return Format::Npy;
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6")) return Format::Npz;
  return is_tensor_proto(bytes) ? Format::TensorProto : Format::Raw;
}

/// Whether the shape has no open size, and these bytes fill it.
bool fills_exactly(std::string_view bytes, const ValueInfo& wanted) {
  if (!wanted.dtype || !wanted.shape) return false;
  Shape shape;
  for (const ValueInfo::Dimension& dimension : *wanted.shape) {
    if (!std::holds_alternative<int64_t>(dimension)) return false;
    shape.push_back(std::get<int64_t>(dimension));
  }
  return checked_count(shape) * size_of(*wanted.dtype) == bytes.size();
}

/// For a file with no mark of ours. An open size would take any bytes, so a file that starts or is named like
/// another format is raw only if it fits exactly. Else the reader that it is named for says what is wrong.
Format format_of_unmarked(std::string_view bytes, Format named, const ValueInfo& wanted) {
  const bool is_text = files::is_text(bytes, wanted.dtype.value_or(DType::F32));
  if (!is_text && fills_exactly(bytes, wanted)) return Format::Raw;
  if (named != Format::Raw) return named;
  if (const auto other = is_text ? "text" : files::foreign_format(bytes))
    fail("this is {}, and not a .npy, .npz, TensorProto or raw file; save the array with numpy.save", *other);
  return Format::Raw;
}

Shape raw_shape(const ValueInfo& wanted, size_t elements) {
  if (!wanted.shape) fail("raw elements need a shape, and '{}' declares none", wanted.name);
  Shape shape;
  std::optional<size_t> open;
  for (const ValueInfo::Dimension& dimension : *wanted.shape) {
    const int64_t* size = std::get_if<int64_t>(&dimension);
    if (size == nullptr && open)
      fail("raw elements need a shape, and that of '{}' has several open sizes", wanted.name);
    if (size == nullptr) open = shape.size();
    shape.push_back(size != nullptr ? *size : 1);
  }
  if (open) shape[*open] = static_cast<int64_t>(elements) / std::max<int64_t>(checked_count(shape), 1);
  return shape;
}

Tensor read_raw(std::string_view bytes, const ValueInfo& wanted) {
  if (!wanted.dtype || wanted.dtype == DType::String)
    fail("raw elements need a numeric type, and '{}' has none", wanted.name);
  const DType type = *wanted.dtype;
  const Shape shape = raw_shape(wanted, bytes.size() / size_of(type));
  const size_t needed = static_cast<size_t>(checked_count(shape)) * size_of(type);
  if (needed != bytes.size()) {
    fail("expected {} bytes of raw {}{} for '{}', found {}", needed, type, to_string(shape), wanted.name,
         bytes.size());
  }
  Tensor tensor(type, shape);
  std::ranges::copy(bytes, tensor.data<char>());
  files::normalize_elements(tensor);
  return tensor;
}

}  // namespace

struct TensorFile::Impl {
  std::string_view bytes;
  Format format;
  std::string label;
  std::shared_ptr<const void> owner;
  std::optional<files::ZipReader> archive;
  std::vector<std::string> names;
  std::map<std::string, size_t> entries;
  Tensor proto;
  /// What the path suggests; nothing if the caller has stated the format.
  std::optional<Format> named;

  void open() {
    if (format == Format::TensorProto) {
      auto [name, tensor] = onnx::read_tensor_proto(bytes);
      names = {name};
      proto = std::move(tensor);
    } else if (format == Format::Npz) {
      names = archive.emplace(bytes).names();
      if (std::ranges::any_of(names, [](const std::string& name) { return name.ends_with("/data.pkl"); }))
        fail("this is a file of torch.save; save the array with numpy.save");
    }
    for (size_t index = 0; index < names.size(); ++index) {
      std::string& name = names[index];
      if (archive && name.ends_with(kNpyEnding)) name.resize(name.size() - kNpyEnding.size());
      entries[name] = index;
    }
  }

  Tensor read_entry(const std::string& name, std::optional<DType> opaque) const {
    const auto entry = entries.find(name);
    if (!archive || entry == entries.end()) fail("there is no array '{}'", name);
    Tensor tensor;
    try {
      archive->read(entry->second, [&](files::ReadBytes read, size_t size) {
        tensor = files::read_npy(read, size, opaque);
      });
    } catch (const Error& error) {
      fail("array '{}': {}", name, error.what());
    }
    return tensor;
  }

  Datum read_archive(const ValueInfo& wanted) const {
    if (entries.contains(wanted.name)) return read_entry(wanted.name, wanted.dtype);
    Sequence sequence;
    while (entries.contains(element_name(wanted.name, sequence.size()))) {
      sequence.push_back(read_entry(element_name(wanted.name, sequence.size()), wanted.dtype));
    }
    if (sequence.empty()) fail("there is no array '{}'", wanted.name);
    return sequence;
  }
};

TensorFile TensorFile::open(const std::string& path) {
  const MappedFile mapped(path);
  TensorFile file(mapped.bytes(), format_of(mapped.bytes()), path);
  file.impl_->named = files::format_named_by(path).value_or(Format::Raw);
  file.impl_->owner = mapped.owner();
  return file;
}

TensorFile::TensorFile(std::string_view bytes, Format format, std::string label)
    : impl_(std::make_shared<Impl>(Impl{bytes, format, std::move(label)})) {
  try {
    impl_->open();
  } catch (const Error& error) {
    fail("{}: {}", impl_->label, error.what());
  }
}

TensorFile::Format TensorFile::format() const { return impl_->format; }

const std::vector<std::string>& TensorFile::names() const { return impl_->names; }

bool TensorFile::contains(const std::string& name) const {
  return impl_->entries.contains(name) || (impl_->archive && impl_->entries.contains(element_name(name, 0)));
}

Datum TensorFile::read(const ValueInfo& wanted) const {
  try {
    switch (impl_->format) {
      case Format::Npz:
        return impl_->read_archive(wanted);
      case Format::Npy:
        return read_npy_bytes(impl_->bytes, wanted.dtype);
      case Format::TensorProto:
        return impl_->proto;
      default:
        if (!impl_->named) return read_raw(impl_->bytes, wanted);
    }
    switch (format_of_unmarked(impl_->bytes, *impl_->named, wanted)) {
      case Format::Npz:
        fail("this is not a .npz file");
      case Format::Npy:
        return read_npy_bytes(impl_->bytes, wanted.dtype);
      case Format::TensorProto:
        return onnx::read_tensor_proto(impl_->bytes).tensor;
      default:
        return read_raw(impl_->bytes, wanted);
    }
  } catch (const Error& error) {
    fail("{}: {}", impl_->label, error.what());
  }
}

void save_npz(const std::string& path, const std::map<std::string, Datum>& values) {
  std::map<std::string, std::string> entries;
  const auto add = [&](const std::string& name, const Tensor& tensor) {
    if (!entries.try_emplace(name + std::string(kNpyEnding), files::write_npy(tensor)).second) {
      fail("cannot write '{}': two arrays would be named '{}'", path, name);
    }
  };
  for (const auto& [name, value] : values) {
    if (const auto* tensor = std::get_if<Tensor>(&value)) add(name, *tensor);
    if (const auto* sequence = std::get_if<Sequence>(&value)) {
      for (size_t index = 0; index < sequence->size(); ++index)
        add(element_name(name, index), (*sequence)[index]);
    }
  }
  files::write_zip(path, entries);
}

void save_tensors(const std::string& path, const std::map<std::string, Datum>& values) {
  const Format format = files::format_to_save(path, values.size());
  if (format == Format::Npz) return save_npz(path, values);
  const auto& [name, value] = *values.begin();
  const auto* tensor = std::get_if<Tensor>(&value);
  if (tensor == nullptr || (format == Format::Raw && tensor->dtype() == DType::String))
    fail("cannot write '{}': '{}' is {}; use .npz", path, name, describe(value));
  const Tensor dense = tensor->dense();
  AtomicFile file(path, "the tensor file");
  if (format == Format::Raw) {
    file.write_at(0, {dense.data<char>(), dense.bytes()});
  } else {
    file.write_at(0, format == Format::Npy ? files::write_npy(dense) : onnx::write_tensor(name, dense));
  }
  file.commit();
}

}  // namespace unbent
