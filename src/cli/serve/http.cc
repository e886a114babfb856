#include "cli/serve/http.h"

#include <httplib.h>

#include <charconv>
#include <utility>

#include "base/check.h"
#include "cli/model.h"
#include "cli/serve/protocol.h"

namespace unbent::cli {
namespace {

using httplib::ContentReader;
using httplib::Request;
using httplib::Response;
using Routing = httplib::Server::HandlerResponse;

// With the charset, the library does not compress replies, which takes longer than a run.
constexpr const char* kJson = "application/json; charset=utf-8";
constexpr const char* kJsonLength = "Inference-Header-Content-Length";
constexpr const char* kModelPath = "/v2/models/([^/]+)(?:/versions/([^/]+))?";
/// A connection has a thread. These are for health checks, and for telling clients that a queue is full.
constexpr size_t kSpareConnections = 128;
constexpr double kLingerSeconds = 5;
constexpr size_t kRequestsOnAConnection = 1000;

std::string error_body(std::string_view message) {
  return fmt::format(R"({{"error":{}}})", in_quotes(message));
}

void reply(Response& response, int status, const std::string& body) {
  response.status = status;
  response.set_content(body, kJson);
}

int status_of(const std::exception& error) {
  if (const auto* http = dynamic_cast<const HttpError*>(&error)) return http->status;
  if (dynamic_cast<const Cancelled*>(&error) != nullptr) return 504;
  return dynamic_cast<const Error*>(&error) != nullptr ? 400 : 500;
}

std::optional<size_t> size_header(const Request& request, const char* name) {
  if (!request.has_header(name)) return std::nullopt;
  const std::string text = request.get_header_value(name);
  size_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || *end != '\0') fail("{}: expected a size, found '{:.40}'", name, text);
  return size;
}

/// Asked to read a request that has no body, the library waits for the connection to close.
bool has_body(const Request& request) {
  return request.has_header("Content-Length") || request.has_header("Transfer-Encoding");
}

/// Replies at once to a request whose body has not been read, and ends the connection. Given a
/// `reader`, it first discards the body, as most clients look for a reply only when they have sent it.
void reply_and_close(Response& response, int status, const std::string& body,
                     const std::optional<ContentReader>& reader = {}) {
  response.status = status;
  response.set_header("Connection", "close");
  response.set_content_provider(body.size(), kJson, [body, reader](size_t, size_t, httplib::DataSink& sink) {
    sink.write(body.data(), body.size());
    const double end = now() + kLingerSeconds;
    if (reader) (*reader)([end](const char*, size_t) { return now() < end; });
    return false;
  });
}

std::optional<ContentReader> if_readable(const Request& request, const ContentReader& reader) {
  return has_body(request) && !request.is_multipart_form_data() ? std::optional(reader) : std::nullopt;
}

/// A place in a model's queue.
class Admission {
 public:
  Admission(ServedModel& model, int limit) : count_(model.admitted) {
    if (++count_ <= limit) return;
    --count_;
    throw HttpError(429, fmt::format("the model's queue is full, with {} requests", limit));
  }
  ~Admission() { --count_; }
  Admission(const Admission&) = delete;
  Admission& operator=(const Admission&) = delete;

 private:
  std::atomic<int>& count_;
};

}  // namespace

struct HttpServer::Impl {
  ServedModels& models;
  Limits limits;
  httplib::Server server;
  int port = 0;
  std::atomic<bool> draining = false;
  /// Requests from their first line to the last byte of their reply.
  std::atomic<int> under_way = 0;
  static inline thread_local bool counted = false;

  ServedModel& model_of(const Request& request) const {
    const auto model = models.find(request.matches[1]);
    if (model == models.end())
      throw HttpError(404, fmt::format("there is no model '{}'", request.matches[1].str()));
    if (request.matches[2].matched && request.matches[2] != "1")
      throw HttpError(404, "a model has only version 1");
    return model->second;
  }

  void expect_within_limit(size_t bytes) const {
    if (bytes > limits.body_bytes)
      throw HttpError(413, fmt::format("the body is past the limit of {} bytes", limits.body_bytes));
  }

  /// Counts the bytes as they come, since a body may be chunked or compressed.
  std::string read_body(const ContentReader& reader, double deadline) const {
    std::string body;
    size_t bytes = 0;
    const bool whole = reader([&](const char* data, size_t count) {
      const bool fitted = bytes <= limits.body_bytes;
      bytes += count;
      if (bytes <= limits.body_bytes) body.append(data, count);
      if (fitted && bytes > limits.body_bytes) deadline = std::min(deadline, now() + kLingerSeconds);
      return now() < deadline;
    });
    expect_within_limit(bytes);
    if (!whole) fail("the body is cut off, or not in the encoding that its headers state");
    return body;
  }

  void answer(const Request& request, const std::string& body, double start, Response& response) const {
    Scheduler& scheduler = model_of(request).scheduler;
    const InferRequest infer =
        parse_request(body, size_header(request, kJsonLength).value_or(body.size()), scheduler.session());
    const double timeout = infer.timeout_seconds > 0 ? std::min(infer.timeout_seconds, limits.timeout_seconds)
                                                     : limits.timeout_seconds;
    InferResponse result =
        format_response(request.matches[1], infer, scheduler.run(infer.feed, infer.outputs, start + timeout));
    response.status = 200;
    response.set_header("Content-Type", result.json_bytes ? "application/octet-stream" : kJson);
    if (result.json_bytes) response.set_header(kJsonLength, std::to_string(*result.json_bytes));
    response.body = std::move(result.body);
  }

  void infer(const Request& request, Response& response, const ContentReader& reader) const {
    const double start = now();
    std::optional<ContentReader> unread = if_readable(request, reader);
    ServedModel* model = nullptr;
    std::optional<std::string> body;
    try {
      model = &model_of(request);
      if (draining) throw HttpError(503, "the server is shutting down");
      if (!unread) fail("expected a body of JSON");
      expect_within_limit(size_header(request, "Content-Length").value_or(0));
      const Admission admission(*model, limits.queue);
      unread.reset();
      body = read_body(reader, start + limits.timeout_seconds);
      answer(request, *body, start, response);
    } catch (const std::exception& error) {
      if (body) {
        reply(response, status_of(error), error_body(error.what()));
      } else {
        reply_and_close(response, status_of(error), error_body(error.what()), unread);
      }
    }
    if (model != nullptr) model->record(response.status, now() - start);
  }

  void get(const std::string& path, std::function<std::string(const Request&)> body) {
    server.Get(path, [body = std::move(body)](const Request& request, Response& response) {
      try {
        reply(response, 200, body(request));
      } catch (const std::exception& error) {
        reply(response, status_of(error), error_body(error.what()));
      }
    });
  }

  std::string readiness() const {
    if (draining) throw HttpError(503, "the server is shutting down");
    return R"({"ready":true})";
  }

  std::string index() const {
    std::string entries;
    for (const auto& [name, model] : models) {
      entries += fmt::format(R"({}{{"name":{},"version":"1","state":"READY"}})", entries.empty() ? "" : ",",
                             in_quotes(name));
    }
    return '[' + entries + ']';
  }

  void add_routes() {
    const std::string model_path = kModelPath;
    get("/v2/?", [](const Request&) {
      return R"({"name":"unbent","version":")" UNBENT_VERSION R"(","extensions":["binary_tensor_data"]})";
    });
    get("/v2/health/live", [](const Request&) { return R"({"live":true})"; });
    get("/v2/health/ready", [this](const Request&) { return readiness(); });
    get(model_path, [this](const Request& request) {
      return format_metadata(request.matches[1], model_of(request).scheduler.session());
    });
    get(model_path + "/ready", [this](const Request& request) {
      model_of(request);
      return readiness();
    });
    server.Get("/metrics", [this](const Request&, Response& response) {
      response.set_content(format_metrics(models), "text/plain; version=0.0.4");
    });
    server.Post(model_path + "/infer",
                [this](const Request& request, Response& response, const ContentReader& reader) {
                  infer(request, response, reader);
                });
    // Left to itself, the library would read the body of any other request into memory.
    server.Post(R"([\s\S]*)", [this](const Request& request, Response& response,
                                     const ContentReader& reader) {
      const bool known = request.path == "/v2/repository/index";
      reply_and_close(response, known ? 200 : 404, known ? index() : error_body("there is no such endpoint"),
                      if_readable(request, reader));
    });
    server.set_error_handler(httplib::Server::Handler([](const Request&, Response& response) {
      if (response.has_header("Content-Type")) return;
      reply(
          response, response.status,
          error_body(response.status == 404 ? "there is no such endpoint" : "the request is not valid HTTP"));
    }));
  }

  void watch_requests() {
    server.set_pre_routing_handler([this](const Request& request, Response& response) {
      if (!draining && !std::exchange(counted, true)) ++under_way;
      if (request.method == "GET" || request.method == "HEAD" || request.method == "POST")
        return Routing::Unhandled;
      reply_and_close(response, 405, error_body("expected GET or POST"));
      return Routing::Handled;
    });
    // The library calls its logger once a reply has been written.
    server.set_logger([this](const Request&, const Response&) {
      if (std::exchange(counted, false) && --under_way == 0) under_way.notify_all();
    });
  }

  void bind(const std::string& host, int wanted_port) {
    auto listener = std::make_shared<int>(-1);
    // The default would let two servers share a port unnoticed.
    server.set_socket_options([listener](int socket) {
      const int on = 1;
      setsockopt(*listener = socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    });
    server.set_tcp_nodelay(true).set_keep_alive_max_count(kRequestsOnAConnection);
    server.new_task_queue = [this] { return new httplib::ThreadPool(limits.queue + kSpareConnections); };
    port = wanted_port == 0                         ? server.bind_to_any_port(host)
           : server.bind_to_port(host, wanted_port) ? wanted_port
                                                    : -1;
    if (port < 0) fail("cannot listen on {} port {}: it is in use, or not this machine's", host, wanted_port);
    // The library's backlog of five would make a burst of clients wait a second to connect.
    listen(*listener, SOMAXCONN);
  }
};

HttpServer::HttpServer(ServedModels& models, const Limits& limits, const std::string& host, int port)
    : impl_(new Impl{models, limits}) {
  impl_->add_routes();
  impl_->watch_requests();
  impl_->bind(host, port);
  std::thread([impl = impl_] { impl->server.listen_after_bind(); }).detach();
}

int HttpServer::port() const { return impl_->port; }

void HttpServer::drain() {
  impl_->draining = true;
  for (int count = impl_->under_way; count > 0; count = impl_->under_way) impl_->under_way.wait(count);
}

}  // namespace unbent::cli
