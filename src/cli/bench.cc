#include <sys/resource.h>
#include <unbent/compare.h>

#include <algorithm>

#include "base/check.h"
#include "cli/feed.h"
#include "cli/json.h"
#include "cli/model.h"
#include "cli/subcommands.h"
#include "cli/timing.h"

namespace unbent::cli {
namespace {

constexpr int kFewestRuns = 3;

struct BenchFlags {
  ModelFlags model;
  FeedFlags feed;
  double warmup = 0.2;
  double duration = 2;
  int iterations = 0;
  bool profile = false;
  int rows = 25;
  std::string trace = "unbent-trace.json";
};

/// Seconds of each run, sorted.
std::vector<double> time_runs(const Session& session, const Feed& feed, const RunOptions& options, int runs,
                              double duration) {
  std::vector<double> times;
  const double end = now() + duration;
  while (std::ssize(times) < runs || now() < end) times.push_back(time_run(session, feed, options));
  std::ranges::sort(times);
  return times;
}

Json latencies(const std::vector<double>& sorted) {
  const auto ms = [&](double percent) { return 1e3 * percentile(sorted, percent); };
  return {{"min", ms(0)},  {"p50", ms(50)},  {"p90", ms(90)},
          {"p99", ms(99)}, {"max", ms(100)}, {"mean", 1e3 * mean(sorted)}};
}

double peak_megabytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

void print_text(const Json& report) {
  const auto number = [&](const char* key) { return report[key].get<double>(); };
  for (const auto& input : report["inputs"].items())
    fmt::print("{}: {}\n", input.key(), input.value().get<std::string>());
  fmt::print("{}, {} threads, {}; loaded in {:.1f} ms, first run in {:.2f} ms, peak memory {:.0f} MiB\n",
             report["target"].get<std::string>(), number("threads"), report["precision"].get<std::string>(),
             number("load_ms"), number("first_run_ms"), number("peak_memory_mib"));
  fmt::print("latency in ms:");
  for (const auto& figure : report["latency_ms"].items())
    fmt::print("  {} {:.4g}", figure.key(), figure.value().get<double>());
  fmt::print("\nthroughput: {:.1f} runs/s over {} runs\n", number("runs_per_s"), number("runs"));
}

ExitStatus bench(const BenchFlags& flags, bool json) {
  files::FileUses uses = flags.model.file_uses();
  flags.feed.add_files(uses);
  if (flags.profile) uses.writes("--trace", flags.trace);
  uses.expect_no_clash();

  const double start = now();
  const Session session = flags.model.load();
  const double load_seconds = now() - start;
  const Feed feed = flags.feed.read_or_invent(session);
  const RunOptions options = flags.model.start_running();
  const double first_seconds = time_run(session, feed, options);
  time_runs(session, feed, options, 0, flags.warmup);
  const std::vector<double> times = flags.iterations > 0
                                        ? time_runs(session, feed, options, flags.iterations, 0)
                                        : time_runs(session, feed, options, kFewestRuns, flags.duration);

  const Inspection inspection = session.inspect();
  Json report{{"inputs", Json::object()},
              {"target", inspection.target},
              {"threads", inspection.threads},
              {"precision", session.precision() == Precision::Fp16 ? "fp16" : "fp32"},
              {"load_ms", 1e3 * load_seconds},
              {"first_run_ms", 1e3 * first_seconds},
              {"peak_memory_mib", peak_megabytes()},
              {"runs", times.size()},
              {"latency_ms", latencies(times)},
              {"runs_per_s", 1 / mean(times)}};
  for (const auto& [name, value] : feed) report["inputs"][name] = describe(value);
  if (!json) print_text(report);

  if (flags.profile) {
    const Profile profile = profile_runs(session, feed, options, times.size());
    profile.write_trace(flags.trace);
    report["profile"] = profile.to_json();
    report["trace"] = flags.trace;
    if (!json) {
      profile.print(flags.rows);
      fmt::print("\nwrote {}, which Perfetto opens\n", flags.trace);
    }
  }
  if (json) print_json(report);
  return kSuccess;
}

}  // namespace

Action declare_bench(Flags& flags) {
  auto values = std::make_shared<BenchFlags>();
  values->feed.declare(flags);
  flags.option("--warmup", "SECONDS", values->warmup, "Time to run before measuring");
  flags.option("--duration", "SECONDS", values->duration, "Time to measure for");
  flags.option("--iterations", "N", values->iterations, "Measure this many runs instead");
  flags.flag("--profile", values->profile,
             "Then time each kernel, in up to 20 further runs, and write a trace");
  flags.option("--rows", "N", values->rows,
               "Slowest kernels to list; 0 lists all, in the order that they run");
  flags.option("--trace", "FILE", values->trace, "Where --profile writes its trace for Perfetto");
  values->model.declare(flags);
  values->model.declare_running(flags);
  flags.footer(
      "Inputs that no file gives are made up: random floats, and ones for integers and booleans.\n"
      "  unbent bench model.onnx --shapes images:1x3x224x224 --profile");
  return [values](bool json) { return bench(*values, json); };
}

}  // namespace unbent::cli
