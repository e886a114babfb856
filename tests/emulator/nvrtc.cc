// Compiles the same source with the host's compiler, against this folder's hardware.cuh.

#include <nvrtc.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "emulator.h"

namespace fs = std::filesystem;

struct _nvrtcProgram {
  std::map<std::string, std::string> files;
  std::string log;
  std::string image;
};

namespace {

/// A misaligned access traps, as on a GPU. Unique symbols would keep a module from unloading.
constexpr const char* kCompile = HOST_COMPILER
    " -x c++ -std=c++20 -O1 -fno-inline-functions-called-once -shared -fPIC -pipe -nostdinc -nostdlib -w -I. "
    "-fno-exceptions"
    " -fno-strict-aliasing -ffp-contract=off -fno-math-errno -fno-gnu-unique -fno-semantic-interposition"
    " -fsanitize=alignment -fsanitize-undefined-trap-on-error kernels.cu -o kernels.so -lgcc 2>log";

constexpr const char* kCounting = "#include \"traffic.cuh\"\n";

std::string contents_of(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

std::string own_file(const char* name) { return contents_of(fs::path(EMULATOR_FOLDER) / name); }

nvrtcResult copy_out(const std::string& text, size_t bytes, char* to) {
  std::memcpy(to, text.c_str(), bytes);
  return NVRTC_SUCCESS;
}

}  // namespace

/// Tells the cache of kernels when what they are compiled against has changed.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  static const size_t kHash =
      std::hash<std::string>()(own_file("hardware.cuh") + own_file("machine.h") + kCompile);
  *major = emulator::only_counts() ? static_cast<int>(std::hash<std::string>()(own_file("traffic.cuh"))) : 0;
  *minor = static_cast<int>(kHash);
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult /*status*/) { return "the host's compiler refused the source"; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* /*name*/, int count,
                               const char* const* headers, const char* const* names) {
  *program = new _nvrtcProgram();
  auto& files = (*program)->files;
  for (int i = 0; i < count; ++i) files[names[i]] = headers[i];
  files["kernels.cu"] = source;
  if (emulator::only_counts()) {
    for (auto& [name, text] : files) {
      if (name.ends_with(".cuh") && !name.ends_with("/common.cuh") && !name.ends_with("/functions.cuh"))
        text = kCounting;
    }
    files["kernels/cuda/functions.cuh"] += kCounting;
    files["traffic.cuh"] = own_file("traffic.cuh");
  }
  files["kernels/cuda/hardware.cuh"] = own_file("hardware.cuh");
  files["machine.h"] = own_file("machine.h");
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  std::string name = fs::temp_directory_path() / "emulator-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) return NVRTC_ERROR_INTERNAL_ERROR;
  const fs::path folder = name;
  for (const auto& [path, text] : program->files) {
    fs::create_directories((folder / path).parent_path());
    std::ofstream(folder / path) << text;
  }
  const int status = std::system(("cd '" + name + "' && " + kCompile).c_str());
  program->log = contents_of(folder / "log");
  const std::string library = contents_of(folder / "kernels.so");
  fs::remove_all(folder);

  // The first line holds the options, for a test that gives the source to the real NVRTC.
  std::string source = "//";
  for (int i = 0; i < count; ++i) source += std::string(" ") + options[i];
  source += "\n" + program->files["kernels.cu"];
  const emulator::ImageHeader header{.source_bytes = source.size(), .library_bytes = library.size()};
  program->image = std::string(reinterpret_cast<const char*>(&header), sizeof(header)) + source + library;
  emulator::attempt([] { ++emulator::number("compilations"); });
  return status == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  *size = program->log.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  return copy_out(program->log, program->log.size() + 1, log);
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  *size = program->image.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* image) {
  return copy_out(program->image, program->image.size(), image);
}
