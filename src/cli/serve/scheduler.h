#pragma once

#include <unbent/session.h>

#include <condition_variable>
#include <deque>
#include <future>
#include <thread>

#include "cli/serve/statistics.h"

namespace unbent::cli {

/// Runs one model's requests in the order that they came, on threads of its own.
class Scheduler {
 public:
  struct Options {
    /// For messages.
    std::string name;
    /// Requests that are waiting together may be joined along axis 0, up to this many rows.
    int64_t batch_rows = 0;
    std::vector<int64_t> preferred_rows;
    /// How long a request waits for others, while its batch is neither full nor of a preferred size.
    double delay_seconds = 0;
    bool joins_lengths = true;
    /// Limits on the requests that have not begun to run; 0 means none.
    int64_t most_waiting = 0;
    double longest_wait_seconds = 0;
    /// Whether the statistics count a request as one item, or as its rows.
    bool rows_are_items = false;
  };

  /// There is a thread for each of the `instances`, which may be copies of one session.
  Scheduler(const std::vector<Session>& instances, Options options, Statistics& statistics);

  /// Waits for the outputs. Throws Cancelled at `deadline`, a time of `now()`, run or not.
  std::vector<Datum> run(const Feed& feed, const std::vector<std::string>& outputs, double deadline);

 private:
  struct Job {
    const Feed* feed;
    const std::vector<std::string>* outputs;
    double deadline;
    double arrival;
    /// 0 if its inputs have none in common.
    int64_t rows;
    bool joins;
    /// 0 if it may not be padded.
    int64_t length;
    std::promise<std::vector<Datum>> result;
  };
  using Batch = std::vector<std::shared_ptr<Job>>;
  using Answers = std::vector<std::vector<Datum>>;

  bool can_join(const Batch& batch, const Job& job) const;
  /// The oldest job and those that can join it, and whether to wait for no more.
  std::pair<Batch, bool> gather() const;
  /// Empty once the scheduler is stopping.
  Batch take(const std::stop_token& stop);

  std::vector<Datum> run_until(const Session& session, const Feed& feed, const Job& job);
  Answers share_out(const Batch& batch, const std::vector<Datum>& outputs) const;
  /// Gives each job its result, or none of them if it throws.
  void execute(const Session& session, const Batch& batch);
  void work(const Session& session, const std::stop_token& stop);

  Options options_;
  Statistics& statistics_;
  Batching batching_;
  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::deque<std::shared_ptr<Job>> waiting_;
  int64_t arrivals_ = 0;
  std::vector<std::jthread> workers_;
};

}  // namespace unbent::cli
