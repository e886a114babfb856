#include <semaphore.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <filesystem>

#include "base/check.h"
#include "cli/model.h"
#include "cli/serve/http.h"
#include "cli/serve/protocol.h"
#include "cli/subcommands.h"

namespace unbent::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kMostThreads = 4096;
constexpr double kLongestTimeout = 7 * 24 * 3600;

struct ServeFlags {
  ModelFlags model;
  HttpServer::Limits limits;
  std::string host = "127.0.0.1";
  int port = 8000;
  int workers = 1;
  std::vector<std::string> batches;
};

/// By name, which is the file's stem.
std::map<std::string, fs::path> find_models(const fs::path& path) {
  if (!fs::is_directory(path)) return {{path.stem(), path}};
  std::map<std::string, fs::path> files;
  for (const fs::path& file : std::vector<fs::path>(fs::directory_iterator(path), {})) {
    if (file.extension() != ".onnx" && file.extension() != ".unbent") continue;
    if (!files.try_emplace(file.stem(), file).second)
      fail("two files would be the model '{}'", file.stem().string());
  }
  if (files.empty()) fail("'{}' holds no .onnx or .unbent file", path.string());
  return files;
}

std::map<std::string, int64_t> parse_batches(const std::vector<std::string>& arguments,
                                             const std::map<std::string, fs::path>& files) {
  std::map<std::string, int64_t> rows;
  for (const std::string& text : arguments) {
    const size_t colon = text.rfind(':');
    const std::string name = text.substr(0, colon);
    const auto [end, error] = std::from_chars(&text[colon + 1], text.data() + text.size(), rows[name]);
    if (colon == std::string::npos || error != std::errc() || *end != '\0' || rows[name] < 1)
      fail("--batch: expected MODEL:ROWS, found '{}'", text);
    if (!files.contains(name)) fail("--batch: there is no model '{}'", name);
  }
  return rows;
}

void load_models(const ServeFlags& flags, ServedModels& models) {
  const std::map<std::string, fs::path> files = find_models(flags.model.path());
  std::map<std::string, int64_t> batch_rows = parse_batches(flags.batches, files);
  files::FileUses uses;
  uses.uses_options(flags.model.options());
  for (const auto& [name, path] : files) uses.reads_model(path);
  uses.expect_no_clash();
  for (const auto& [name, path] : files) {
    try {
      models.try_emplace(name, flags.model.load(path), Scheduler::Options{flags.workers, batch_rows[name]});
    } catch (const Error& error) {
      fail("model '{}': {}", name, error.what());
    }
  }
}

void announce(const std::string& host, int port, const ServedModels& models, bool json) {
  const std::string url =
      fmt::format("http://{}:{}", host.find(':') == std::string::npos ? host : '[' + host + ']', port);
  std::string names;
  for (const auto& [name, model] : models)
    names += (names.empty() ? "" : ", ") + (json ? in_quotes(name) : name);
  if (json) {
    fmt::print("{{\"url\": {}, \"models\": [{}]}}\n", in_quotes(url), names);
  } else {
    fmt::print("serving {} at {}\n", names, url);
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

  ServedModels models;
  load_models(flags, models);
  catch_one_signal();
  HttpServer server(models, limits, flags.host, flags.port);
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
  flags.option("--workers", "N", values->workers, "Runs at once for each model");
  flags.option("--batch", "MODEL:ROWS", values->batches,
               "Join waiting requests along axis 0, for a model whose rows are independent");
  values->model.declare(flags);
  values->model.declare_running(flags);
  flags.footer(
      "MODEL may be a folder of models; each is named by its file's stem. --timeout is 60 by default,\n"
      "and includes time in the queue. SIGTERM finishes the requests in flight.");
  return [values](bool json) { return serve(*values, json); };
}

}  // namespace unbent::cli
