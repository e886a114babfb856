#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

// HTTP/1.1 for any number of connections, on one thread that never waits. Keeps Boost.Beast in one file.

namespace unbent::cli {

inline constexpr const char* kJson = "application/json; charset=utf-8";

/// A request as far as its headers.
struct Request {
  std::string_view method;
  /// As it was sent, with its escapes and its query.
  std::string_view target;
  /// By name, in any case.
  std::function<std::optional<std::string>(const char*)> header;
  bool has_body;
};

struct Reply {
  int status;
  std::string body;
  const char* content_type = kJson;
  /// Whole lines, each with its CRLF.
  std::string more_headers;
};

/// With the message as `{"error": ...}`.
Reply error_reply(int status, std::string_view message);

/// What becomes of a request's body. One of the two functions is called, once; neither may throw.
class BodyHandler {
 public:
  BodyHandler(size_t most_bytes, double deadline) : most_bytes(most_bytes), deadline(deadline) {}
  virtual ~BodyHandler() = default;

  /// Runs on a thread of its own, and may take its time.
  virtual Reply answer(std::string body) = 0;
  /// The body was too large (413), too late (504), or cut off (400).
  virtual Reply refuse(int status) = 0;

  const size_t most_bytes;
  /// A time of `now()`.
  const double deadline;
};

class Listener {
 public:
  using Route = std::variant<Reply, std::shared_ptr<BodyHandler>>;

  /// Serves until the process ends. `route` runs on the listener's thread, so it may neither wait nor throw.
  /// Port 0 takes any that is free.
  Listener(const std::string& host, int port, std::function<Route(const Request&)> route);

  int port() const;

  /// Returns once the requests that had begun before the call have their replies.
  void await_replies();

  struct Impl;

 private:
  std::shared_ptr<Impl> impl_;
};

}  // namespace unbent::cli
