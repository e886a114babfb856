#pragma once

#include "cli/serve/listener.h"
#include "cli/serve/repository.h"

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
  HttpServer(Repository& repository, const Limits& limits, const std::string& host, int port);

  int port() const { return listener_.port(); }

  /// Refuses further work, and returns once every reply under way has been written.
  void drain();

 private:
  Listener::Route route(const Request& request) const;
  Listener::Route route_to_model(std::string_view path, const Request& request) const;
  Listener::Route route_to_repository(std::string_view path) const;
  Listener::Route admit(const std::shared_ptr<ServedModel>& model, const Request& request) const;
  void expect_not_draining() const;

  Repository& repository_;
  Limits limits_;
  std::atomic<bool> draining_ = false;
  /// Requests to the repository that are in flight.
  mutable std::atomic<int> chores_ = 0;
  /// Last, as its thread uses the others.
  Listener listener_;
};

}  // namespace unbent::cli
