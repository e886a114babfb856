#pragma once

#include "cli/serve/listener.h"
#include "cli/serve/models.h"

namespace unbent::cli {

/// The protocol's endpoints.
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

  int port() const { return listener_.port(); }

  /// Refuses further work, and returns once every reply under way has been written.
  void drain();

 private:
  Listener::Route route(const Request& request) const;
  Listener::Route admit(const std::string& name, ServedModel& model, const Request& request) const;
  void expect_not_draining() const;

  ServedModels& models_;
  Limits limits_;
  std::atomic<bool> draining_ = false;
  /// Last, as its thread uses the others.
  Listener listener_;
};

}  // namespace unbent::cli
