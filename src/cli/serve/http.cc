#include "cli/serve/http.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "base/check.h"
#include "cli/feed.h"
#include "cli/model.h"
#include "cli/serve/classification.h"
#include "cli/serve/descriptions.h"
#include "cli/serve/inflate.h"
#include "cli/serve/metrics.h"
#include "cli/serve/protocol.h"

namespace unbent::cli {
namespace {

constexpr const char* kJsonLength = "Inference-Header-Content-Length";
constexpr const char* kReady = R"({"ready":true})";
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
  if (path.find('\0') != std::string::npos) fail("expected a path with no null byte");
  return path;
}

/// NAME[/versions/VERSION][/ACTION]
struct ModelPath {
  std::string name;
  std::optional<std::string> version;
  std::string action;
};

ModelPath parse_model_path(std::string_view path) {
  const std::vector<std::string> parts = split(std::string(path), '/');
  ModelPath parsed{parts[0]};
  size_t next = 1;
  if (parts.size() > 2 && parts[1] == "versions") {
    parsed.version = parts[2];
    next = 3;
  }
  parsed.action = fmt::to_string(fmt::join(std::span(parts).subspan(next), "/"));
  return parsed;
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  const bool has_it = text.starts_with(prefix);
  if (has_it) text.remove_prefix(prefix.size());
  return has_it;
}

/// `path` is what follows /v2/ or a model's name.
[[noreturn]] void refuse_endpoint(std::string_view path) {
  const std::string_view first = path.substr(0, path.find('/'));
  for (const char* extension :
       {"systemsharedmemory", "cudasharedmemory", "trace", "logging", "generate", "generate_stream"}) {
    if (first == extension) fail("Triton's extension '{}' is not supported", extension);
  }
  throw HttpError(404, "there is no such endpoint");
}

/// A request that takes a thread. It holds a place in a queue while it lives.
class Queued : public BodyHandler {
 public:
  Queued(std::atomic<int>& in_flight, const HttpServer::Limits& limits)
      : BodyHandler(limits.body_bytes, now() + limits.timeout_seconds), in_flight_(in_flight) {
    if (in_flight >= limits.queue)
      throw HttpError(429, fmt::format("the queue is full, with {} requests", limits.queue));
    ++in_flight;
  }
  ~Queued() override { --in_flight_; }
  Queued(const Queued&) = delete;
  Queued& operator=(const Queued&) = delete;

  Reply refuse(int status) override {
    return error_reply(status, status == 413
                                   ? fmt::format("the body is past the limit of {} bytes", most_bytes)
                               : status == 504 ? kTooLate
                                               : "the body is cut off or malformed");
  }

 private:
  std::atomic<int>& in_flight_;
};

/// A request to the repository.
class Chore : public Queued {
 public:
  /// `work` takes the body, and gives that of the reply.
  Chore(std::atomic<int>& in_flight, const HttpServer::Limits& limits,
        std::function<std::string(std::string_view)> work)
      : Queued(in_flight, limits), work_(std::move(work)) {}

  Reply answer(std::string body) override {
    try {
      return {200, work_(body)};
    } catch (const std::exception& error) {
      return reply_to(error);
    }
  }

 private:
  std::function<std::string(std::string_view)> work_;
};

/// A base of its own, so that the model outlives the request's place in its queue.
struct HoldsModel {
  std::shared_ptr<ServedModel> model;
};

/// One request to run a model.
class Inference : HoldsModel, public Queued {
 public:
  Inference(const std::shared_ptr<ServedModel>& served, const Request& request,
            const HttpServer::Limits& limits)
      : HoldsModel{served},
        Queued(served->admitted, limits),
        json_bytes_(size_header(request, kJsonLength)),
        is_compressed_(is_compressed(request)) {
    if (json_bytes_ != 0 &&
        (!request.has_body || request.header("Content-Type").value_or("").starts_with("multipart/")))
      fail("expected a body of JSON");
  }

  Reply answer(std::string body) override {
    try {
      if (!is_compressed_) return recorded(run(body));
      const std::optional<std::string> plain = inflate_body(body, most_bytes);
      return plain ? recorded(run(*plain)) : refuse(413);
    } catch (const std::exception& error) {
      return recorded(reply_to(error));
    }
  }

  Reply refuse(int status) override { return recorded(Queued::refuse(status)); }

 private:
  Reply run(const std::string& body) const {
    if (body.empty() && !json_bytes_) fail("expected a body of JSON");
    const Signature& signature = model->signature;
    InferRequest request = parse_request(body, json_bytes_.value_or(body.size()), signature);
    signature.adapt_inputs(request.feed);
    const double end =
        request.timeout_seconds > 0 ? std::min(start_ + request.timeout_seconds, deadline) : deadline;
    std::vector<Datum> outputs = model->scheduler.run(request.feed, request.outputs, end);
    for (size_t i = 0; i < outputs.size(); ++i) {
      signature.adapt_output(request.outputs[i], outputs[i]);
      if (const auto* scores = std::get_if<Tensor>(&outputs[i]);
          scores != nullptr && request.classes[i] > 0) {
        outputs[i] = classify(*scores, request.classes[i], signature.has_batch_axis(),
                              signature.output(request.outputs[i]).labels);
      }
    }
    InferResponse result = format_response(model->id.name, model->id.version, request, outputs);
    // A run may finish between two looks at the clock, and large outputs take time to format.
    if (now() > end) throw Cancelled(kTooLate);
    if (!result.json_bytes) return {200, std::move(result.body)};
    return {200, std::move(result.body), "application/octet-stream",
            fmt::format("{}: {}\r\n", kJsonLength, *result.json_bytes)};
  }

  Reply recorded(Reply reply) const {
    model->statistics.record_reply(reply.status, now() - start_);
    return reply;
  }

  double start_ = now();
  std::optional<size_t> json_bytes_;
  bool is_compressed_;
};

}  // namespace

HttpServer::HttpServer(Repository& repository, const Limits& limits, const std::string& host, int port)
    : repository_(repository), limits_(limits), listener_(host, port, [this](const Request& request) {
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
  const std::string whole = path_of(request.target);
  std::string_view path = whole;
  if (!posts && path == "/v2/models/stats" && repository_.versions_of("stats").empty())
    return Reply{200, format_statistics(repository_.all())};
  if (take_prefix(path, "/v2/models/")) return route_to_model(path, request);
  if (posts && take_prefix(path, "/v2/repository/")) return route_to_repository(path);
  if (!posts && (path == "/v2" || path == "/v2/")) {
    return Reply{200, R"({"name":"unbent","version":")" UNBENT_VERSION
                      R"(","extensions":["binary_tensor_data","classification","model_configuration",)"
                      R"("model_repository","statistics"]})"};
  }
  if (!posts && path == "/v2/health/live") return Reply{200, R"({"live":true})"};
  if (!posts && path == "/v2/health/ready") {
    expect_not_draining();
    return Reply{200, kReady};
  }
  if (!posts && path == "/metrics")
    return Reply{200, format_metrics(repository_.all()), "text/plain; version=0.0.4"};
  refuse_endpoint(take_prefix(path, "/v2/") ? path : "");
}

Listener::Route HttpServer::route_to_model(std::string_view path, const Request& request) const {
  const ModelPath asked = parse_model_path(path);
  const ServedModels versions = repository_.versions_of(asked.name);
  if (versions.empty())
    throw HttpError(404, fmt::format("there is no model '{}', or it is not loaded", asked.name));
  ServedModels chosen = versions;
  std::erase_if(chosen, [&](const auto& model) {
    return asked.version && std::to_string(model->id.version) != *asked.version;
  });
  if (chosen.empty())
    throw HttpError(404,
                    fmt::format("model '{}' serves no version '{}'", asked.name, asked.version.value_or("")));

  if (request.method == "POST") {
    if (asked.action == "infer") return admit(chosen.back(), request);
  } else if (asked.action.empty()) {
    return Reply{200, format_metadata(*chosen.back(), versions)};
  } else if (asked.action == "ready") {
    expect_not_draining();
    return Reply{200, kReady};
  } else if (asked.action == "config") {
    return Reply{200, format_config(*chosen.back())};
  } else if (asked.action == "stats") {
    return Reply{200, format_statistics(chosen)};
  }
  refuse_endpoint(asked.action);
}

Listener::Route HttpServer::route_to_repository(std::string_view path) const {
  if (path == "index") {
    return std::make_shared<Chore>(chores_, limits_, [this](std::string_view body) {
      return format_index(repository_.index(), parse_index_request(body));
    });
  }
  const bool loads = path.ends_with("/load");
  if (!take_prefix(path, "models/") || (!loads && !path.ends_with("/unload"))) refuse_endpoint("");
  if (!repository_.is_controlled()) fail("loading and unloading need --model-control-mode=explicit");
  expect_not_draining();
  const std::string name(path.substr(0, path.rfind('/')));
  return std::make_shared<Chore>(chores_, limits_, [this, name, loads](std::string_view body) {
    expect_plain_change(body);
    loads ? repository_.load(name) : repository_.unload(name);
    return "";
  });
}

Listener::Route HttpServer::admit(const std::shared_ptr<ServedModel>& model, const Request& request) const {
  try {
    expect_not_draining();
    return std::make_shared<Inference>(model, request, limits_);
  } catch (const std::exception& error) {
    Reply reply = reply_to(error);
    model->statistics.record_reply(reply.status, 0);
    return reply;
  }
}

void HttpServer::drain() {
  draining_ = true;
  listener_.await_replies();
}

}  // namespace unbent::cli
