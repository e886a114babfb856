#include "cli/trtexec/io_formats.h"

#include <fmt/format.h>
#include <unbent/tensor_file.h>

#include <algorithm>
#include <array>

#include "base/check.h"
#include "base/elements.h"
#include "base/shape.h"
#include "cli/feed.h"

namespace unbent::cli {
namespace {

using Layout = IoFormat::Layout;
using NamedType = std::pair<std::string_view, DType>;

constexpr auto kTypes = std::to_array<NamedType>({{"fp32", DType::F32},
                                                  {"fp16", DType::F16},
                                                  {"bf16", DType::BF16},
                                                  {"fp8", DType::F8E4M3FN},
                                                  {"int64", DType::I64},
                                                  {"int32", DType::I32},
                                                  {"int8", DType::I8},
                                                  {"uint8", DType::U8},
                                                  {"bool", DType::Bool}});

constexpr auto kLayouts = std::to_array<Layout>({{"chw"},
                                                 {"chw2", 2, 2},
                                                 {"chw4", 2, 4},
                                                 {"chw16", 2, 16},
                                                 {"chw32", 2, 32},
                                                 {"cdhw32", 3, 32},
                                                 {"hwc", 2, 1, true},
                                                 {"hwc8", 2, 8, true},
                                                 {"hwc16", 2, 16, true},
                                                 {"dhwc", 3, 1, true},
                                                 {"dhwc8", 3, 8, true}});

IoFormat parse_format(const std::string& text) {
  IoFormat format;
  const size_t colon = text.find(':');
  if (colon != std::string::npos) {
    const auto* type = std::ranges::find(kTypes, text.substr(0, colon), &NamedType::first);
    if (type == kTypes.end()) fail("--inputIOFormats: expected a type such as fp16, found '{}'", text);
    format.dtype = type->second;
  }
  for (const std::string& name : split(text.substr(colon + 1), '+')) {
    const auto* layout = std::ranges::find(kLayouts, name, &Layout::name);
    if (layout == kLayouts.end()) fail("--inputIOFormats: expected a layout such as chw, found '{}'", name);
    if (format.layout.name.empty() || layout->spatial_axes == 0) format.layout = *layout;
  }
  return format;
}

Tensor read_layout(const TensorFile& file, ValueInfo stored, const Layout& layout) {
  Shape shape;
  for (const ValueInfo::Dimension& size : stored.shape.value_or(std::vector<ValueInfo::Dimension>(1))) {
    if (!std::holds_alternative<int64_t>(size))
      fail("--inputIOFormats: {} needs the shape of '{}'; give it with --shapes", layout.name, stored.name);
    shape.push_back(std::get<int64_t>(size));
  }
  if (std::ssize(shape) <= layout.spatial_axes) {
    fail("--inputIOFormats: {} needs a rank of {} or more, and '{}' has {}", layout.name,
         layout.spatial_axes + 1, stored.name, shape.size());
  }
  const size_t axis = shape.size() - layout.spatial_axes - 1;
  checked_count(shape);
  const int64_t images = count_of(Extents(shape).first(axis));
  const int64_t positions = count_of(Extents(shape).subspan(axis + 1));
  const int64_t channels = round_up(shape[axis], layout.vector);
  const int64_t together = layout.channels_last ? std::max<int64_t>(channels, 1) : layout.vector;
  stored.shape = {images, channels / together, positions, together};
  const Tensor padded = std::get<Tensor>(file.read(stored))
                            .transposed(std::array{0, 1, 3, 2})
                            .reshaped({images, channels, positions});
  return Tensor::view(padded.dtype(), {images, shape[axis], positions}, padded.data(), padded.strides())
      .clone()
      .reshaped(shape);
}

}  // namespace

Datum IoFormat::read(const std::string& path, const ValueInfo& input) const {
  ValueInfo stored = input;
  if (dtype) stored.dtype = dtype;
  const TensorFile file = TensorFile::open(path);
  const bool is_laid_out = layout.spatial_axes > 0 && file.format() == TensorFile::Format::Raw;
  Datum value = is_laid_out ? read_layout(file, stored, layout) : file.read(stored);
  const auto* tensor = std::get_if<Tensor>(&value);
  if (tensor == nullptr || tensor->dtype() != dtype || !input.dtype || input.dtype == dtype) return value;
  if (input.dtype == DType::String)
    fail("--inputIOFormats: '{}' takes strings, and not {}", input.name, *dtype);
  if (dtype == DType::I8 && is_float(*input.dtype)) {
    fail("--inputIOFormats: int8 for the {} input '{}' needs a scale from TensorRT's calibration",
         *input.dtype, input.name);
  }
  return is_float(*dtype) ? from_reals(*input.dtype, tensor->shape(), to_reals(*tensor))
                          : from_integers(*input.dtype, tensor->shape(), to_integers(*tensor));
}

std::vector<IoFormat> parse_io_formats(const std::string& text) {
  std::vector<IoFormat> formats;
  if (text.empty()) return formats;
  for (const std::string& entry : split(text, ',')) formats.push_back(parse_format(entry));
  return formats;
}

}  // namespace unbent::cli
