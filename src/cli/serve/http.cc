#include "cli/serve/http.h"

#include <algorithm>
#include <charconv>

#include "base/check.h"
#include "cli/feed.h"
#include "cli/model.h"
#include "cli/serve/inflate.h"
#include "cli/serve/protocol.h"

namespace unbent::cli {
namespace {

constexpr const char* kJsonLength = "Inference-Header-Content-Length";
constexpr const char* kTooLate = "the request's time ran out";

Reply reply_to(const std::exception& error) {
  if (const auto* http = dynamic_cast<const HttpError*>(&error))
    return error_reply(http->status, error.what());
  if (dynamic_cast<const Cancelled*>(&error) != nullptr) return error_reply(504, error.what());
  return error_reply(dynamic_cast<const Error*>(&error) != nullptr ? 400 : 500, error.what());
}

std::optional<size_t> size_header(const Request& request, const char* name) {
  const std::optional<std::string> text = request.header(name);
  if (!text) return std::nullopt;
  size_t size = 0;
  const auto [end, error] = std::from_chars(text->data(), text->data() + text->size(), size);
  if (error != std::errc() || *end != '\0') fail("{}: expected a size, found '{:.40}'", name, *text);
  return size;
}

bool is_compressed(const Request& request) {
  std::string encoding = request.header("Content-Encoding").value_or("identity");
  std::ranges::transform(encoding, encoding.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  if (encoding == "gzip" || encoding == "deflate") return true;
  if (encoding != "identity") fail("Content-Encoding: expected gzip or deflate, found '{:.40}'", encoding);
  return false;
}

/// With no query, and with %20 and its like as the bytes that they stand for.
std::string path_of(std::string_view target) {
  target = target.substr(0, target.find('?'));
  std::string path;
  for (const char* at = target.begin(); at != target.end(); ++at) {
    uint8_t byte = 0;
    const bool is_escape =
        *at == '%' && target.end() - at > 2 && std::from_chars(at + 1, at + 3, byte, 16).ptr == at + 3;
    path += is_escape ? static_cast<char>(byte) : *at;
    if (is_escape) at += 2;
  }
  return path;
}

/// /v2/models/NAME[/versions/VERSION][/ACTION]
struct ModelPath {
  std::string name;
  std::string version = "1";
  std::string action;
};

std::optional<ModelPath> parse_model_path(const std::string& path) {
  constexpr std::string_view kStart = "/v2/models/";
  if (!path.starts_with(kStart)) return std::nullopt;
  const std::vector<std::string> parts = split(path.substr(kStart.size()), '/');
  ModelPath parsed{parts[0]};
  size_t next = 1;
  if (parts.size() > 2 && parts[1] == "versions") {
    parsed.version = parts[2];
    next = 3;
  }
  if (next < parts.size()) parsed.action = parts[next++];
  return next == parts.size() ? std::optional(parsed) : std::nullopt;
}

std::string format_index(const ServedModels& models) {
  std::string entries;
  for (const auto& [name, model] : models) {
    entries += fmt::format(R"({}{{"name":{},"version":"1","state":"READY"}})", entries.empty() ? "" : ",",
                           in_quotes(name));
  }
  return '[' + entries + ']';
}

/// One request to run a model. It holds a place in the model's queue while it lives.
class Inference : public BodyHandler {
 public:
  Inference(std::string name, ServedModel& model, const Request& request, const HttpServer::Limits& limits)
      : BodyHandler(limits.body_bytes, now() + limits.timeout_seconds),
        name_(std::move(name)),
        model_(model),
        json_bytes_(size_header(request, kJsonLength)),
        is_compressed_(is_compressed(request)) {
    if (!request.has_body || request.header("Content-Type").value_or("").starts_with("multipart/"))
      fail("expected a body of JSON");
    if (model.admitted >= limits.queue)
      throw HttpError(429, fmt::format("the model's queue is full, with {} requests", limits.queue));
    ++model.admitted;
  }
  ~Inference() override { --model_.admitted; }
  Inference(const Inference&) = delete;
  Inference& operator=(const Inference&) = delete;

  Reply answer(std::string body) override {
    try {
      if (!is_compressed_) return recorded(run(body));
      const std::optional<std::string> plain = inflate_body(body, most_bytes);
      return plain ? recorded(run(*plain)) : refuse(413);
    } catch (const std::exception& error) {
      return recorded(reply_to(error));
    }
  }

  Reply refuse(int status) override {
    return recorded(
        error_reply(status, status == 413 ? fmt::format("the body is past the limit of {} bytes", most_bytes)
                            : status == 504 ? kTooLate
                                            : "the body is cut off or malformed"));
  }

 private:
  Reply run(const std::string& body) const {
    const InferRequest request =
        parse_request(body, json_bytes_.value_or(body.size()), model_.scheduler.session());
    const double end =
        request.timeout_seconds > 0 ? std::min(start_ + request.timeout_seconds, deadline) : deadline;
    InferResponse result =
        format_response(name_, request, model_.scheduler.run(request.feed, request.outputs, end));
    // A run may finish between two looks at the clock, and large outputs take time to format.
    if (now() > end) throw Cancelled(kTooLate);
    if (!result.json_bytes) return {200, std::move(result.body)};
    return {200, std::move(result.body), "application/octet-stream",
            fmt::format("{}: {}\r\n", kJsonLength, *result.json_bytes)};
  }

  Reply recorded(Reply reply) const {
    model_.record(reply.status, now() - start_);
    return reply;
  }

  double start_ = now();
  std::string name_;
  ServedModel& model_;
  std::optional<size_t> json_bytes_;
  bool is_compressed_;
};

}  // namespace

HttpServer::HttpServer(ServedModels& models, const Limits& limits, const std::string& host, int port)
    : models_(models), limits_(limits), listener_(host, port, [this](const Request& request) {
        try {
          return route(request);
        } catch (const std::exception& error) {
          return Listener::Route(reply_to(error));
        }
      }) {}

void HttpServer::expect_not_draining() const {
  if (draining_) throw HttpError(503, "the server is shutting down");
}

Listener::Route HttpServer::route(const Request& request) const {
  const bool posts = request.method == "POST";
  if (!posts && request.method != "GET" && request.method != "HEAD")
    throw HttpError(405, "expected GET or POST");
  const std::string path = path_of(request.target);
  const auto readiness = [this] {
    expect_not_draining();
    return Reply{200, R"({"ready":true})"};
  };
  if (const std::optional<ModelPath> asked = parse_model_path(path)) {
    const auto found = models_.find(asked->name);
    if (found == models_.end()) throw HttpError(404, fmt::format("there is no model '{}'", asked->name));
    if (asked->version != "1") throw HttpError(404, "a model has only version 1");
    auto& [name, model] = *found;
    if (posts && asked->action == "infer") return admit(name, model, request);
    if (!posts && asked->action == "ready") return readiness();
    if (!posts && asked->action.empty()) return Reply{200, format_metadata(name, model.scheduler.session())};
  } else if (posts) {
    if (path == "/v2/repository/index") return Reply{200, format_index(models_)};
  } else if (path == "/v2" || path == "/v2/") {
    return Reply{
        200, R"({"name":"unbent","version":")" UNBENT_VERSION R"(","extensions":["binary_tensor_data"]})"};
  } else if (path == "/v2/health/live") {
    return Reply{200, R"({"live":true})"};
  } else if (path == "/v2/health/ready") {
    return readiness();
  } else if (path == "/metrics") {
    return Reply{200, format_metrics(models_), "text/plain; version=0.0.4"};
  }
  throw HttpError(404, "there is no such endpoint");
}

Listener::Route HttpServer::admit(const std::string& name, ServedModel& model, const Request& request) const {
  try {
    expect_not_draining();
    return std::make_shared<Inference>(name, model, request, limits_);
  } catch (const std::exception& error) {
    Reply reply = reply_to(error);
    model.record(reply.status, 0);
    return reply;
  }
}

void HttpServer::drain() {
  draining_ = true;
  listener_.await_replies();
}

}  // namespace unbent::cli
