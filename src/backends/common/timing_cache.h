#pragma once

#include <unbent/session.h>

#include "base/function_ref.h"
#include "base/platform/fork.h"

namespace unbent {

/// Chooses between ways to run a kernel, by a file of tuning results or by timing them. Safe to share
/// between threads. docs/kernels.md gives the file's format.
class TimingCache {
 public:
  /// The name of the fastest candidate for each kernel and shape.
  using Timings = std::map<std::string, std::string, std::less<>>;

  /// Whether the options ask for tuning or for a cache.
  static bool is_wanted(const SessionOptions& options);

  /// It writes the first of `machines`, and ignores a file that names none of them. If it is to tune,
  /// it throws Error for a file that is no timing cache, which it would replace.
  TimingCache(const SessionOptions& options, std::vector<std::string> machines);

  /// Gives a place among `candidates`, which are names with no spaces; the first is the default. `key` is the
  /// kernel and all its sizes, on one line. If it is tuning and has none of these candidates for the key, it
  /// calls `seconds_of` on each a few times.
  size_t choose(const std::string& key, std::span<const std::string> candidates,
                FunctionRef<double(size_t candidate)> seconds_of);

 private:
  std::optional<size_t> recall(const std::string& key, std::span<const std::string> candidates);
  size_t measure(const std::string& key, std::span<const std::string> candidates,
                 FunctionRef<double(size_t)> seconds_of) const;
  void save(Timings news);

  bool tunes_;
  bool reports_;
  std::string path_;
  std::shared_ptr<std::string> text_;
  std::vector<std::string> machines_;
  WorkMutex choosing_;
  /// This and the text change under a BriefLock.
  Timings timings_;
};

}  // namespace unbent
