#include "onnx/read/model_files.h"

#include <unbent/error_kinds.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/check.h"
#include "engine/file/engine_file.h"

namespace unbent::onnx {
namespace {

using namespace std::string_view_literals;

/// A copy holds no descriptor open, and outlives changes to its file.
constexpr size_t kLargestCopiedFile = size_t{1} << 20;

struct Signature {
  size_t offset;
  std::string_view magic;
  std::string_view meaning;
};

constexpr std::array kSignatures = {
    Signature{0, "version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"},
    Signature{0, "PK\x03\x04",
              "a zip archive, such as a PyTorch checkpoint; export it with torch.onnx.export"},
    Signature{0, "\x80\x02", "a pickle, such as a PyTorch checkpoint; export it with torch.onnx.export"},
    Signature{0, "\x80\x03", "a pickle, such as a PyTorch checkpoint; export it with torch.onnx.export"},
    Signature{0, "\x80\x04", "a pickle, such as a PyTorch checkpoint; export it with torch.onnx.export"},
    Signature{0, "\x80\x05", "a pickle, such as a PyTorch checkpoint; export it with torch.onnx.export"},
    Signature{0, "\x1f\x8b", "a gzip archive; unpack it first"},
    Signature{0, "\x89HDF", "an HDF5 file, such as a Keras model"},
    Signature{0, "\x93NUMPY", "a NumPy array"},
    Signature{0, "ftrt", "a TensorRT engine; use the ONNX file that it was built from"},
    Signature{0, "GGUF", "a GGUF file"},
    Signature{4, "TFL3", "a TensorFlow Lite model"},
    Signature{4, "ORTM", "in ONNX Runtime's own format"},
    Signature{5, "\0\0\0{\""sv, "a safetensors file, which holds weights and no graph"},
    Signature{0, "{", "JSON text"},
};

bool is_html(std::string_view bytes) {
  std::string start(bytes.substr(0, 512));
  std::ranges::transform(start, start.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return start.find("<!doctype html") != std::string::npos || start.find("<html") != std::string::npos;
}

}  // namespace

SharedBytes ModelFiles::open(const std::string& path) {
  const MappedFile file(path);
  if (file.bytes().size() <= kLargestCopiedFile) return share(std::string(file.bytes()));
  mapped_.push_back(file);
  return {file.bytes(), file.owner()};
}

SharedBytes ModelFiles::open_model(const std::string& path) {
  folder_ = std::filesystem::path(path).parent_path().string();
  SharedBytes file;
  try {
    file = open(path);
  } catch (const Error& error) {
    std::error_code ignored;
    if (std::filesystem::status(path, ignored).type() == std::filesystem::file_type::not_found)
      throw NoSuchFile(error.what());
    throw;
  }
  return adopt_model(std::move(file), fmt::format("cannot load '{}': ", path));
}

SharedBytes ModelFiles::adopt_model(SharedBytes file, const std::string& prefix) {
  if (!is_engine_file(file.bytes)) return file;
  EngineContents contents = read_engine_file(file, prefix);
  if (!defers_check_) contents.settings.expect_intact();
  engine_weights_ = {contents.weights, file.owner};
  engine_ = std::move(contents.settings);
  return {contents.model, file.owner};
}

const SharedBytes& ModelFiles::open_external(std::string_view location) {
  if (engine_weights_) {
    if (location != kWeightsSection)
      fail("an engine file cannot refer to another file, such as '{}'", location);
    return *engine_weights_;
  }
  if (location.empty() || location.find('\0') != std::string_view::npos) {
    fail("its external data has no valid location");
  }
  const std::filesystem::path relative = std::filesystem::path(location).lexically_normal();
  for (const auto& [name, contents] : supplied_.files) {
    if (std::filesystem::path(name).lexically_normal() != relative) continue;
    // No path starts with a null.
    const auto [entry, is_new] = external_.try_emplace('\0' + name);
    if (is_new) {
      const auto dense = std::make_shared<Tensor>(contents.dense());
      entry->second = {{dense->data<char>(), dense->bytes()}, dense};
    }
    return entry->second;
  }
  if (relative.is_absolute() || *relative.begin() == "..") {
    fail("the location of its external data, '{}', leaves the model's folder", location);
  }
  const std::optional<std::string> folder = supplied_.folder.empty() ? folder_ : supplied_.folder;
  if (!folder) {
    fail(
        "its external data is in '{}', so the model must be loaded by its path, or be given that file's "
        "folder",
        location);
  }
  const std::string path = (*folder / relative).string();
  if (!external_.contains(path)) allow_direct_reads(external_.emplace(path, open(path)).first->second.owner);
  return external_.at(path);
}

std::optional<std::string_view> recognise_mistaken_file(std::string_view bytes) {
  if (bytes.empty()) return "empty";
  for (const Signature& signature : kSignatures) {
    if (bytes.substr(std::min(signature.offset, bytes.size())).starts_with(signature.magic)) {
      return signature.meaning;
    }
  }
  if (is_html(bytes)) return "an HTML page; download the raw file instead";
  return std::nullopt;
}

}  // namespace unbent::onnx
