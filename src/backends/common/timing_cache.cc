#include "backends/common/timing_cache.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <mutex>

#include "backends/common/timing_cache_v1.h"
#include "base/cancellation.h"
#include "base/check.h"
#include "base/digest.h"
#include "base/platform/atomic_file.h"

namespace unbent {
namespace {

using Timings = TimingCache::Timings;

constexpr int kWarningSeverity = 2;
constexpr int kVersion = 2;
constexpr size_t kLargestFile = 16 << 20;
constexpr std::string_view kTitle = "unbent timing cache ";

std::string header_for(int version, std::string_view machine) {
  return fmt::format("{}{}\n{}\n", kTitle, version, machine);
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
    timings.emplace(lines.substr(space + 1, end - space - 1), lines.substr(0, space));
  }
  return timings;
}

/// Nothing if the text is damaged, or of a later version or another machine.
std::optional<Timings> parse_timings(std::string_view text, std::span<const std::string> machines) {
  const std::string_view body = text.substr(0, text.size() - checksum_of("").size());
  if (!text.ends_with(checksum_of(body))) return std::nullopt;
  for (const std::string& machine : machines) {
    for (const int version : {kVersion, 1}) {
      const std::string header = header_for(version, machine);
      if (!body.starts_with(header)) continue;
      const std::optional<Timings> timings = parse_entries(body.substr(header.size()));
      return timings && version == 1 ? migrate_version1(*timings, machine) : timings;
    }
  }
  return std::nullopt;
}

std::string format_timings(std::string_view machine, const Timings& timings) {
  std::string text = header_for(kVersion, machine);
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

size_t TimingCache::choose(const std::string& key, std::span<const std::string> candidates,
                           FunctionRef<double(size_t)> seconds_of) {
  const std::scoped_lock lock(choosing_);
  if (const std::optional<size_t> known = recall(key, candidates)) return *known;
  if (!tunes_) return 0;
  // Other threads wait, which keeps them from disturbing the clock.
  const size_t choice = measure(key, candidates, seconds_of);
  save({{key, candidates[choice]}});
  return choice;
}

std::optional<size_t> TimingCache::recall(const std::string& key, std::span<const std::string> candidates) {
  const auto entry = timings_.find(key);
  if (entry == timings_.end()) return std::nullopt;
  const std::optional<size_t> rank = rank_in_version1(entry->second);
  const size_t place = rank.value_or(std::ranges::find(candidates, entry->second) - candidates.begin());
  if (place >= candidates.size()) return std::nullopt;
  if (rank && tunes_) save({{key, candidates[place]}});
  return place;
}

size_t TimingCache::measure(const std::string& key, std::span<const std::string> candidates,
                            FunctionRef<double(size_t)> seconds_of) const {
  constexpr int kRounds = 5;
  // What a candidate must gain on the default for it not to be noise.
  constexpr double kMargin = 0.97;
  std::vector<double> seconds(candidates.size(), std::numeric_limits<double>::infinity());
  for (int round = 0; round < kRounds; ++round) {
    for (size_t candidate = 0; candidate < candidates.size(); ++candidate) {
      poll_cancellation();
      seconds[candidate] = std::min(seconds[candidate], seconds_of(candidate));
    }
  }
  const size_t fastest = std::ranges::min_element(seconds) - seconds.begin();
  const size_t choice = seconds[fastest] < kMargin * seconds[0] ? fastest : 0;
  if (reports_) {
    fmt::print(stderr, "unbent: tuned {}: {}, {:.0f} us (default {:.0f} us)\n", key, candidates[choice],
               seconds[choice] * 1e6, seconds[0] * 1e6);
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
