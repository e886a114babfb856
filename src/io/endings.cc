#include "io/endings.h"

#include <algorithm>
#include <array>

#include "base/check.h"

namespace unbent::files {
namespace {

using Format = TensorFile::Format;

/// An archive under one of these would mislead whatever opens it.
constexpr std::array kOtherEndings = {".csv", ".tsv", ".txt",         ".json", ".pbtxt", ".pt",
                                      ".pth", ".pkl", ".safetensors", ".h5",   ".hdf5",  ".mat",
                                      ".wav", ".png", ".jpg",         ".jpeg", ".onnx",  ".unbent"};

std::string ending_of(const std::string& path) {
  std::string ending = path.substr(std::min(path.rfind('.'), path.size()));
  std::ranges::transform(ending, ending.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return ending;
}

}  // namespace

std::optional<Format> format_named_by(const std::string& path) {
  const std::string ending = ending_of(path);
  if (ending == ".npz") return Format::Npz;
  if (ending == ".npy") return Format::Npy;
  if (ending == ".pb") return Format::TensorProto;
  if (ending == ".bin" || ending == ".raw") return Format::Raw;
  return std::nullopt;
}

Format format_to_save(const std::string& path, size_t values) {
  const std::string ending = ending_of(path);
  if (std::ranges::find(kOtherEndings, ending) != kOtherEndings.end())
    fail("cannot write '{}': tensors are saved as .npz, .npy, .pb or .bin, and not as {}", path, ending);
  const Format format = format_named_by(path).value_or(Format::Npz);
  if (format != Format::Npz && values != 1)
    fail("cannot write '{}': a {} file holds one tensor, and there are {}; choose one, or use .npz", path,
         ending, values);
  return format;
}

}  // namespace unbent::files
