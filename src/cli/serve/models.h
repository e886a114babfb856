#pragma once

#include "cli/serve/scheduler.h"
#include "cli/serve/signature.h"

namespace unbent::cli {

/// One loaded version of a model. The requests in flight keep it alive.
struct ServedModel {
  struct Identity {
    std::string name;
    int64_t version = 1;
    /// Whether it lies in a folder of versions.
    bool is_versioned = false;
  };

  /// `batch_rows` is that of --batch, or 0.
  ServedModel(Identity identity, const ModelConfig& config, const std::vector<Session>& instances,
              int64_t batch_rows);

  const Identity id;
  const ModelConfig config;
  const Signature signature;
  Statistics statistics;
  Scheduler scheduler;
  /// Requests that are being read, waiting or running.
  std::atomic<int> admitted = 0;
};

using ServedModels = std::vector<std::shared_ptr<ServedModel>>;

}  // namespace unbent::cli
