#include <semaphore.h>

#include <algorithm>
#include <charconv>
#include <csignal>

#include "base/check.h"
#include "cli/model.h"
#include "cli/serve/http.h"
#include "cli/serve/protocol.h"
#include "cli/subcommands.h"

namespace unbent::cli {
namespace {

constexpr double kLongestTimeout = 7 * 24 * 3600;

struct ServeFlags {
  ModelFlags model;
  HttpServer::Limits limits;
  std::string host = "127.0.0.1";
  int port = 8000;
  int workers = 1;
  std::vector<std::string> batches;
  std::string control_mode = "none";
  std::vector<std::string> first_models;
};

std::map<std::string, int64_t> parse_batches(const std::vector<std::string>& arguments) {
  std::map<std::string, int64_t> rows;
  for (const std::string& text : arguments) {
    const size_t colon = text.rfind(':');
    const std::string name = text.substr(0, colon);
    const auto [end, error] = std::from_chars(&text[colon + 1], text.data() + text.size(), rows[name]);
    if (colon == std::string::npos || error != std::errc() || *end != '\0' || rows[name] < 1)
      fail("--batch: expected MODEL:ROWS, found '{}'", text);
  }
  return rows;
}

/// Gives their names.
std::vector<std::string> load_first_models(const ServeFlags& flags, Repository& repository) {
  const std::vector<std::string> all = repository.names();
  if (!repository.is_controlled()) {
    if (!flags.first_models.empty()) fail("--load-model needs --model-control-mode=explicit");
    if (all.empty())
      fail("'{}' holds no .onnx or .unbent file, and no NAME/1/model.onnx", flags.model.path());
    for (const auto& [name, rows] : parse_batches(flags.batches)) {
      if (std::ranges::count(all, name) == 0) fail("--batch: there is no model '{}'", name);
    }
  }
  const bool loads_all = !repository.is_controlled() || std::ranges::count(flags.first_models, "*") > 0;
  std::vector<std::string> names = loads_all ? all : flags.first_models;
  for (const std::string& name : names) repository.load(name);
  return names;
}

void announce(const std::string& host, int port, const std::vector<std::string>& models, bool json) {
  const std::string url =
      fmt::format("http://{}:{}", host.find(':') == std::string::npos ? host : '[' + host + ']', port);
  std::string names;
  for (const std::string& name : models)
    names += (names.empty() ? "" : ", ") + (json ? in_quotes(name) : name);
  if (json) {
    fmt::print("{{\"url\": {}, \"models\": [{}]}}\n", in_quotes(url), names);
  } else {
    fmt::print("serving {} at {}\n", models.empty() ? "no model yet" : names, url);
  }
  std::fflush(stdout);
}

sem_t signalled;

/// The first SIGTERM or SIGINT posts `signalled`, and a second one ends the process.
void catch_one_signal() {
  sem_init(&signalled, 0, 0);
  const auto handler = [](int) {
    for (const int number : {SIGTERM, SIGINT}) std::signal(number, SIG_DFL);
    sem_post(&signalled);
  };
  for (const int number : {SIGTERM, SIGINT}) std::signal(number, handler);
}

ExitStatus serve(const ServeFlags& flags, bool json) {
  if (flags.port > UINT16_MAX) fail("--port: expected 0 to {}, found {}", UINT16_MAX, flags.port);
  if (std::min(flags.workers, flags.limits.queue) < 1 ||
      std::max(flags.workers, flags.limits.queue) > kMostThreads) {
    fail("--workers and --queue: expected 1 to {}", kMostThreads);
  }
  HttpServer::Limits limits = flags.limits;
  if (flags.model.timeout() > 0) limits.timeout_seconds = std::min(flags.model.timeout(), kLongestTimeout);

  if (flags.control_mode != "none" && flags.control_mode != "explicit")
    fail("--model-control-mode: expected none or explicit, found '{}'", flags.control_mode);

  Repository repository(flags.model.path(), {flags.model.options(), flags.workers,
                                             parse_batches(flags.batches), flags.control_mode == "explicit"});
  const std::vector<std::string> models = load_first_models(flags, repository);
  catch_one_signal();
  HttpServer server(repository, limits, flags.host, flags.port);
  announce(flags.host, server.port(), models, json);

  while (sem_wait(&signalled) != 0) continue;
  server.drain();
  // The listener's threads still use the models.
  std::_Exit(kSuccess);
}

}  // namespace

Action declare_serve(Flags& flags) {
  auto values = std::make_shared<ServeFlags>();
  flags.option("--host", "ADDRESS", values->host, "Where to listen; 0.0.0.0 is every interface");
  flags.option("--port", "N", values->port, "0 takes any free port");
  flags.size("--max-body", values->limits.body_bytes, "A larger request gets 413 (default: 64M)");
  flags.option("--queue", "N", values->limits.queue, "Requests in flight for each model; one more gets 429");
  flags.option("--workers", "N", values->workers, "Runs at once for each model that has no instance_group");
  flags.option("--batch", "MODEL:ROWS", values->batches,
               "Join waiting requests along axis 0, for a model whose rows are independent");
  flags.option("--model-control-mode", "none|explicit", values->control_mode,
               "With explicit, clients may load and unload the folder's models");
  flags.option("--load-model", "NAME", values->first_models,
               "With explicit, load this model at the start; * is all");
  values->model.declare(flags);
  values->model.declare_running(flags);
  flags.footer(
      "MODEL may be a folder of models, each named by its file's stem, or a Triton repository.\n"
      "--timeout is 60 by default, and includes time in the queue.\n"
      "SIGTERM finishes the requests in flight.");
  return [values](bool json) { return serve(*values, json); };
}

}  // namespace unbent::cli
