#pragma once

#include "cli/serve/models.h"

namespace unbent::cli {

/// The protocol's endpoints. Keeps cpp-httplib in one file.
class HttpServer {
 public:
  struct Limits {
    size_t body_bytes = size_t{64} << 20;
    /// Requests that one model may have in flight.
    int queue = 128;
    double timeout_seconds = 60;
  };

  /// Serves on threads of its own until the process ends. Port 0 takes any that is free.
  HttpServer(ServedModels& models, const Limits& limits, const std::string& host, int port);

  int port() const;

  /// Refuses further work, and returns once every reply under way has been written.
  void drain();

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace unbent::cli
