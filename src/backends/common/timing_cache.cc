#include "backends/common/timing_cache.h"

#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <mutex>

#include "base/cancellation.h"
#include "base/check.h"
#include "base/digest.h"
#include "base/platform/atomic_file.h"

namespace unbent {
namespace {

using Timings = TimingCache::Timings;

constexpr int kWarningSeverity = 2;
/// Grows whenever the candidates or their order change.
constexpr int kVersion = 1;
constexpr size_t kLargestFile = 16 << 20;
constexpr std::string_view kTitle = "unbent timing cache ";

std::string header_for(std::string_view machine) {
  return fmt::format("{}{}\n{}\n", kTitle, kVersion, machine);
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
    if (std::from_chars(&lines[0], &lines[space], choice).ptr != &lines[space]) return std::nullopt;
    timings.emplace(lines.substr(space + 1, end - space - 1), choice);
  }
  return timings;
}

/// Nothing if the text is damaged, or of another version or machine.
std::optional<Timings> parse_timings(std::string_view text, std::span<const std::string> machines) {
  const size_t trailer = checksum_of("").size();
  for (const std::string& machine : machines) {
    const std::string header = header_for(machine);
    if (text.size() < header.size() + trailer || !text.starts_with(header)) continue;
    const std::string_view body = text.substr(0, text.size() - trailer);
    if (text.ends_with(checksum_of(body))) return parse_entries(body.substr(header.size()));
  }
  return std::nullopt;
}

std::string format_timings(std::string_view machine, const Timings& timings) {
  std::string text = header_for(machine);
  for (const auto& [key, choice] : timings) text += fmt::format("{} {}\n", choice, key);
  return text + checksum_of(text);
}

/// Damage seldom reaches both ends of a cache, and what is left of one that was cut short is its start.
bool looks_like_cache(std::string_view text) {
  const size_t trailer = checksum_of("").size();
  return text.starts_with(kTitle.substr(0, text.size())) ||
         (text.size() > trailer && text.substr(text.size() - trailer - 1).starts_with("\nchecksum "));
}

struct CacheFile {
  /// False for a file of another kind, which must never be replaced.
  bool is_cache = true;
  /// Empty if there is no such file, and else as `parse_timings`.
  std::optional<Timings> timings;
};

CacheFile read_file(const std::string& path, std::span<const std::string> machines) {
  struct stat status{};
  if (path.empty() || stat(path.c_str(), &status) != 0) return {.timings = Timings()};
  if (!S_ISREG(status.st_mode)) return {.is_cache = false};
  std::string text(std::min<size_t>(status.st_size, kLargestFile), 0);
  std::ifstream file(path, std::ios::binary);
  if (!file) return {.is_cache = false};
  text.resize(file.read(text.data(), std::ssize(text)).gcount());
  return {looks_like_cache(text), parse_timings(text, machines)};
}

std::string path_of(const SessionOptions& options) {
  const char* variable = std::getenv("UNBENT_TIMING_CACHE");
  return options.timing_cache.empty() && variable != nullptr ? variable : options.timing_cache;
}

}  // namespace

bool TimingCache::is_wanted(const SessionOptions& options) {
  return options.tune || options.timings || !path_of(options).empty();
}

TimingCache::TimingCache(const SessionOptions& options, std::vector<std::string> machines)
    : tunes_(options.tune),
      reports_(options.log_severity <= kWarningSeverity),
      path_(path_of(options)),
      text_(options.timings),
      machines_(std::move(machines)) {
  if (CacheFile file = read_file(path_, machines_); file.timings) {
    timings_ = std::move(*file.timings);
  } else if (reports_ && (file.is_cache || !tunes_)) {
    fmt::print(stderr, "unbent: ignoring the timing cache {}, which is {}\n", path_,
               file.is_cache ? "damaged or from another machine or version" : "not a timing cache");
  }
  // Those in an engine file are often from another machine, which is no cause for a warning.
  if (text_) timings_.merge(parse_timings(*text_, machines_).value_or(Timings()));
  if (text_ && !path_.empty() && !timings_.empty()) *text_ = format_timings(machines_[0], timings_);
  if (tunes_) save({});  // so that a path that cannot be written is refused before any tuning
}

int TimingCache::choose(const std::string& key, int candidates, FunctionRef<double(int)> seconds_of) {
  const std::scoped_lock lock(choosing_);
  const auto found = timings_.find(key);
  if (found != timings_.end() && found->second >= 0 && found->second < candidates) return found->second;
  if (!tunes_) return 0;
  // Other threads wait, which keeps them from disturbing the clock.
  const int choice = measure(key, candidates, seconds_of);
  save({{key, choice}});
  return choice;
}

int TimingCache::measure(const std::string& key, int candidates, FunctionRef<double(int)> seconds_of) const {
  constexpr int kRounds = 5;
  // What a candidate must gain on the default for it not to be noise.
  constexpr double kMargin = 0.97;
  std::vector<double> seconds(candidates, std::numeric_limits<double>::infinity());
  for (int round = 0; round < kRounds; ++round) {
    for (int candidate = 0; candidate < candidates; ++candidate) {
      poll_cancellation();
      seconds[candidate] = std::min(seconds[candidate], seconds_of(candidate));
    }
  }
  const auto fastest = static_cast<int>(std::ranges::min_element(seconds) - seconds.begin());
  const int choice = seconds[fastest] < kMargin * seconds[0] ? fastest : 0;
  if (reports_) {
    fmt::print(stderr, "unbent: tuned {}: candidate {} of {}, {:.0f} us (default {:.0f} us)\n", key,
               choice + 1, candidates, seconds[choice] * 1e6, seconds[0] * 1e6);
  }
  return choice;
}

/// Keeps what other sessions have added since this one read the file.
void TimingCache::save(Timings news) {
  CacheFile found = read_file(path_, machines_);
  if (!found.is_cache) {
    fail(
        "cannot write the timing cache '{}': expected a timing cache or no file there, found a file of "
        "another kind",
        path_);
  }
  news.insert(timings_.begin(), timings_.end());
  if (found.timings) news.merge(*found.timings);
  const std::string text = format_timings(machines_[0], news);
  {
    const BriefLock lock;
    timings_.swap(news);
    if (text_) *text_ = text;
  }
  if (path_.empty()) return;
  AtomicFile file(path_, "the timing cache");
  file.write_at(0, text);
  file.commit();
}

}  // namespace unbent
