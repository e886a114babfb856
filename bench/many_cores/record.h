#pragma once

// Runs a model with every job's tasks one after another on the calling thread, and times each of them.

#include <unbent/session.h>

namespace unbent::bench {

/// One execution of a kernel, in seconds of the thread's CPU clock, which stands still while others run.
struct KernelTimes {
  std::string name;
  /// The first of the model's nodes that it computes.
  std::string node;
  /// Spent outside the jobs, with a part of what the runtime does between kernels.
  double serial = 0;
  /// The time of each task of each job.
  std::vector<std::vector<double>> jobs;
};

/// A run is a series of stretches, each either a task or the serial work between two jobs.
struct Stretch {
  enum class Kind : uint8_t { Serial, FirstTask, LaterTask };

  Kind kind;
  /// On the clock of a KernelEvent.
  double start, end;
  /// On the CPU clock.
  double seconds;
};

class Recording {
 public:
  /// Learns which kernel each stretch belongs to. The profile that tells this takes time of its own, so
  /// only later runs are timed.
  Recording(const Session& session, const Feed& feed);

  /// Throws Error if the run has other tasks than the first.
  void time_a_run();

  /// With the median of each stretch. The last entry is the work before and after all kernels.
  std::vector<KernelTimes> kernels() const;

 private:
  const Session& session_;
  const Feed& feed_;
  std::vector<KernelEvent> events_;
  std::vector<Stretch> stretches_;
  /// For each stretch, its time in each timed run.
  std::vector<std::vector<double>> seconds_;
};

}  // namespace unbent::bench
