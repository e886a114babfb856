#pragma once

#include "backends/cuda/batch.h"

namespace unbent::cuda {

/// Gathers commands into batches for a stream, and replays those whose form it has seen. A graph is first
/// brought up to date with the batch, so a replay is right whatever shapes, addresses and branches did.
class Recorder {
 public:
  using Issue = Batch::Issue;

  Recorder(const Gpu& gpu, CUstream stream) : gpu_(gpu), stream_(stream) {}

  /// Where commands go.
  Batch& batch() { return batch_; }
  /// Whether the batch has enough commands to be flushed now, or at the end of a loop's body.
  bool is_full() const;
  bool is_worth_a_graph() const;
  void flush();

  /// Batches that were flushed since `note_idle` or `begin_run`.
  int batches_in_flight() const { return in_flight_; }
  void note_idle() { in_flight_ = 0; }
  void begin_run();

  /// For when something that payloads point at is destroyed.
  void forget();

 private:
  struct Form {
    /// Serves every batch of the form.
    std::optional<BatchGraph> graph;
    /// Batches to issue directly before the next capture. The first lets the vendors' libraries load and
    /// allocate, which they may not while captured.
    int64_t delay = 1;
    int failures = 0;
  };

  /// For a batch that comes in every run, and so is never updated.
  struct Steady {
    BatchGraph graph;
    int64_t last_run = 0;
  };

  BatchGraph* find_graph();
  bool has_become_steady(const Digest& digest);
  std::optional<BatchGraph> try_capture(Form& form);

  const Gpu& gpu_;
  CUstream stream_;
  Batch batch_;
  int in_flight_ = 0;
  int64_t run_ = 0;
  std::map<Digest, Form> forms_;
  std::map<Digest, Steady> steady_;
  /// How often each batch has come with no run between that lacked it: up to this run, and the one before.
  std::map<Digest, int> comings_, earlier_comings_;
};

/// The commands of the whole process, which the module exports as `unbent_cuda_commands`.
struct CommandCounts {
  std::atomic<int64_t> issued;
  std::atomic<int64_t> replayed;
  /// Of those replayed.
  std::atomic<int64_t> updated;
};

}  // namespace unbent::cuda
