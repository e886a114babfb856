// NVRTC, and the cache of what it made.

#include <nvrtc.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <span>
#include <sstream>
#include <vector>

#include "backends/cuda/module.h"
#include "base/check.h"
#include "base/digest.h"
#include "cuda_sources.h"

namespace unbent::cuda {
namespace {

namespace fs = std::filesystem;

void check(nvrtcResult status, const char* function) {
  if (status != NVRTC_SUCCESS)
    fail("{} failed: {}", function, UNBENT_FUNCTION(Nvrtc, nvrtcGetErrorString)(status));
}

std::string checksum_of(std::string_view bytes) {
  const Digest digest = digest_of(bytes);
  return fmt::format("{:016x}{:016x}", digest.high, digest.low);
}

std::string run_nvrtc(const std::string& source, std::span<const char* const> options) {
  nvrtcProgram program = nullptr;
  UNBENT_CALL(Nvrtc, nvrtcCreateProgram, &program, source.c_str(), "kernels.cu", std::size(kSourceNames),
              kSourceTexts, kSourceNames);
  const Owned<nvrtcProgram> owned(
      program, [](nvrtcProgram done) { UNBENT_FUNCTION(Nvrtc, nvrtcDestroyProgram)(&done); });
  const nvrtcResult status =
      UNBENT_FUNCTION(Nvrtc, nvrtcCompileProgram)(program, std::ssize(options), options.data());
  size_t size = 0;
  if (status != NVRTC_SUCCESS) {
    UNBENT_CALL(Nvrtc, nvrtcGetProgramLogSize, program, &size);
    std::vector<char> log(size + 1);
    UNBENT_CALL(Nvrtc, nvrtcGetProgramLog, program, log.data());
    check(status, fmt::format("{}\nnvrtcCompileProgram", log.data()).c_str());
  }
  UNBENT_CALL(Nvrtc, nvrtcGetCUBINSize, program, &size);
  std::string image(size, '\0');
  UNBENT_CALL(Nvrtc, nvrtcGetCUBIN, program, image.data());
  return image;
}

/// Empty if there is to be no cache.
fs::path cache_folder() {
  if (const char* chosen = std::getenv("UNBENT_KERNEL_CACHE")) return chosen;
  if (const char* caches = std::getenv("XDG_CACHE_HOME"); caches != nullptr && *caches == '/')
    return fs::path(caches) / "unbent/kernels";
  const char* home = std::getenv("HOME");
  return home != nullptr ? fs::path(home) / ".cache/unbent/kernels" : fs::path();
}

/// Empty if the file is missing or damaged: the driver trusts what it loads.
std::string read_image(const fs::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string_view bytes = contents.view();
  const std::string_view image =
      bytes.substr(0, bytes.size() - std::min(bytes.size(), checksum_of("").size()));
  return std::string(bytes.substr(image.size()) == checksum_of(image) ? image : "");
}

/// A cache that cannot be written costs only time.
void write_image(const fs::path& path, const std::string& image) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  const fs::path temporary = fmt::format("{}.{}.tmp", path.string(), syscall(SYS_gettid));
  std::ofstream(temporary, std::ios::binary) << image << checksum_of(image);
  fs::rename(temporary, path, ignored);
  fs::remove(temporary, ignored);
}

}  // namespace

std::string compile(const std::string& source, int architecture) {
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  // Kernels fuse a multiply and an add only where they say so: Floor(a * b + c) must round as written.
  const char* const options[] = {target.c_str(), "--std=c++20", "--device-as-default-execution-space",
                                 "--fmad=false", "--no-cache"};
  const fs::path folder = cache_folder();
  if (folder.empty()) return run_nvrtc(source, options);

  int major = 0;
  int minor = 0;
  UNBENT_CALL(Nvrtc, nvrtcVersion, &major, &minor);
  std::string key = fmt::format("{}.{} {}", major, minor, source);
  for (const char* option : options) key += option;
  for (const char* text : kSourceTexts) key += text;
  const fs::path path = folder / (checksum_of(key) + ".cubin");
  std::string image = read_image(path);
  if (image.empty()) write_image(path, image = run_nvrtc(source, options));
  return image;
}

}  // namespace unbent::cuda
