#include "cli/model.h"

#include <unbent/cancellable.h>

#include <chrono>
#include <csignal>

namespace unbent::cli {
namespace {

std::atomic<bool> interrupted;

}  // namespace

void ModelFlags::declare(Flags& flags) {
  flags.positional("MODEL", path_, "An ONNX file or an engine file");
  flags.option("--threads", "N", options_.threads,
               "Threads to use (default: the cores that this process may use)");
  flags.flag("--fp16", fp16_, "Allow fp16-grade accuracy in products and convolutions, for speed");
  flags.option("--device", "cpu|cuda[:N]", device_, "Where to run (default: cpu)");
  flags.flag("--tf32", options_.tf32, "On a GPU, allow TF32 in fp32 products and convolutions");
  flags.flag("--skip-padding", options_.skip_padding,
             "Give zeros for the masked positions of hidden states, for speed");
  flags.flag("--reference", options_.reference, "Use each operator's plain definition: slow, for checking");
  flags.option("--plugins", "PATH", options_.plugins, "Libraries of custom operators, or folders of them");
  flags.flag("-v,--verbose", verbose_, "Log what the compiler does to standard error");
}

void ModelFlags::declare_running(Flags& flags) {
  flags.flag("--tune", options_.tune, "Time candidate tilings on the first run, and keep the fastest");
  flags.option("--timing-cache", "FILE", options_.timing_cache,
               "Where tuning results live (default: $UNBENT_TIMING_CACHE)");
  flags.option("--timeout", "SECONDS", timeout_, "Stop a load or a run that takes longer, as an error");
  flags.size("--memory-limit", options_.memory_limit,
             "Memory for the tensors of a run, such as 512M (default: what the machine or cgroup has)");
}

SessionOptions ModelFlags::options() const {
  SessionOptions options = options_;
  options.precision = precision();
  options.device = parse_device(device_);
  if (verbose_) options.log_severity = 0;
  return options;
}

files::FileUses ModelFlags::file_uses() const {
  files::FileUses uses;
  uses.reads_model(path_);
  uses.uses_options(options_);
  return uses;
}

Session ModelFlags::load() const {
  std::optional<Session> session;
  cancellable({.timeout_seconds = timeout_}, [&] { session = load(path_); });
  return session.value();
}

Session ModelFlags::load(const std::string& path) const { return Session::from_file(path, options()); }

RunOptions ModelFlags::start_running() const {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  return {.terminate = &interrupted, .timeout_seconds = timeout_};
}

void exit_on_interrupt() {
  std::signal(SIGINT, [](int) { std::_Exit(kInterrupted); });
  if (interrupted) throw Cancelled("interrupted");
}

bool was_interrupted() { return interrupted; }

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace unbent::cli
