#pragma once

#include <unbent/session.h>

#include <condition_variable>
#include <deque>
#include <future>
#include <thread>

namespace unbent::cli {

/// Runs one model's requests in the order that they came, on threads of its own.
class Scheduler {
 public:
  struct Options {
    int workers = 1;
    /// Requests that are waiting together may be joined along axis 0, up to this many rows.
    int64_t batch_rows = 0;
  };

  Scheduler(Session session, const Options& options);

  const Session& session() const { return session_; }
  /// Runs of the session so far; a batch is one.
  int64_t runs() const { return runs_; }

  /// Waits for the outputs. Throws Cancelled at `deadline`, a time of `now()`, run or not.
  std::vector<Datum> run(const Feed& feed, const std::vector<std::string>& outputs, double deadline);

 private:
  struct Job {
    const Feed* feed;
    const std::vector<std::string>* outputs;
    double deadline;
    std::promise<std::vector<Datum>> result;
  };
  using Batch = std::vector<std::shared_ptr<Job>>;

  /// Empty once the scheduler is stopping.
  Batch take(const std::stop_token& stop);
  std::vector<Datum> run_until(const Feed& feed, const std::vector<std::string>& outputs, double deadline);
  bool run_together(const Batch& batch);
  void work(const std::stop_token& stop);

  Session session_;
  int64_t batch_rows_;
  std::atomic<int64_t> runs_ = 0;
  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::deque<std::shared_ptr<Job>> waiting_;
  std::vector<std::jthread> workers_;
};

}  // namespace unbent::cli
