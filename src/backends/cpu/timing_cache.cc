#include "backends/cpu/timing_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdio>
#include <fstream>
#include <system_error>

#include "base/check.h"
#include "base/digest.h"
#include "kernels/cpu/target.h"

namespace unbent::cpu {
namespace {

/// Grows whenever the candidates or their order change.
constexpr int kVersion = 1;
constexpr off_t kLargestFile = 16 << 20;

std::string header_for(std::string_view machine) {
  return fmt::format("unbent timing cache {}\n{}\n", kVersion, machine);
}

std::string checksum_of(std::string_view text) {
  const Digest digest = digest_of(text);
  return fmt::format("checksum {:016x}{:016x}\n", digest.high, digest.low);
}

std::optional<Timings> parse_entries(std::string_view lines) {
  Timings timings;
  for (size_t end = 0; !lines.empty(); lines.remove_prefix(end + 1)) {
    end = lines.find('\n');
    const size_t space = lines.find(' ');
    if (end == std::string_view::npos || space > end) return std::nullopt;
    int choice = 0;
    if (std::from_chars(lines.data(), lines.data() + space, choice).ptr != lines.data() + space)
      return std::nullopt;
    timings.emplace(lines.substr(space + 1, end - space - 1), choice);
  }
  return timings;
}

}  // namespace

std::string describe_machine() {
  std::string text(kernels::name_of(kernels::active_target()));
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line) && !line.empty();) {
    for (const char* field : {"cpu family", "model", "cache size", "CPU implementer", "CPU part"}) {
      if (line.starts_with(field)) text += "," + line.substr(line.find(':') + 1);
    }
  }
  return text;
}

std::optional<Timings> read_timings(const std::string& path, std::string_view machine) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return Timings();
  if (!S_ISREG(status.st_mode) || status.st_size > kLargestFile) return std::nullopt;
  std::string text;
  std::getline(std::ifstream(path, std::ios::binary), text, '\0');

  const std::string header = header_for(machine);
  const size_t trailer = checksum_of("").size();
  if (text.size() < header.size() + trailer || !text.starts_with(header)) return std::nullopt;
  const std::string_view body(text.data(), text.size() - trailer);
  return text.ends_with(checksum_of(body)) ? parse_entries(body.substr(header.size())) : std::nullopt;
}

void write_timings(const std::string& path, std::string_view machine, const Timings& timings) {
  struct stat status{};
  if (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode))
    fail("the timing cache {} is not a regular file", path);
  std::string text = header_for(machine);
  for (const auto& [key, choice] : timings) text += fmt::format("{} {}\n", choice, key);

  const std::string temporary = fmt::format("{}.{}.tmp", path, gettid());
  std::ofstream file(temporary, std::ios::binary);
  file << text << checksum_of(text);
  file.close();
  if (file && std::rename(temporary.c_str(), path.c_str()) == 0) return;
  const std::string cause = std::generic_category().message(errno);
  std::remove(temporary.c_str());
  fail("cannot write the timing cache {}: {}", path, cause);
}

}  // namespace unbent::cpu
