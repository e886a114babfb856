#include <fmt/core.h>
#include <unbent/compare.h>
#include <unbent/engine.h>

#include <algorithm>
#include <future>

#include "base/elements.h"
#include "cli/json.h"
#include "cli/model.h"
#include "cli/subcommands.h"
#include "cli/timing.h"
#include "cli/trtexec/arguments.h"

namespace unbent::cli {
namespace {

/// Seconds since the measuring began.
struct Run {
  double start;
  double seconds;
};

Session build(const TrtexecArguments& arguments, const SessionOptions& options) {
  std::optional<Session> built;
  const auto tune = [&](const Session& session) {
    built = session;
    if (!options.tune) return;
    const RunOptions running = ModelFlags().start_running();
    for (const std::vector<std::string>& shapes :
         {arguments.min_shapes, arguments.opt_shapes, arguments.max_shapes}) {
      if (!shapes.empty()) session.run(FeedFlags({}, shapes).read_or_invent(session), {}, running);
    }
    session.run(arguments.feed().read_or_invent(session), {}, running);
    exit_on_interrupt();
  };
  if (arguments.save_engine.empty()) {
    tune(Session::from_file(arguments.model_path(), options));
  } else {
    build_engine(arguments.model_path(), arguments.save_engine, options, tune);
  }
  return built.value();
}

/// Runs on every stream at once, until each has done `count` and `seconds` have passed.
std::vector<Run> measure(const Session& session, const Feed& feed, const RunOptions& running, int streams,
                         int count, double seconds) {
  const double origin = now();
  const auto stream = [&] {
    std::vector<Run> runs;
    while (std::ssize(runs) < count || now() - origin < seconds) {
      const double start = now() - origin;
      runs.push_back({start, time_run(session, feed, running)});
    }
    return runs;
  };
  std::vector<std::future<std::vector<Run>>> results(streams);
  for (auto& result : results) result = std::async(std::launch::async, stream);
  std::vector<Run> all;
  for (auto& result : results) std::ranges::copy(result.get(), std::back_inserter(all));
  std::ranges::sort(all, {}, &Run::start);
  return all;
}

Json summarise(const std::vector<Run>& runs, const std::vector<double>& percentiles) {
  std::vector<double> ms;
  double end = 0;
  for (const Run& run : runs) {
    ms.push_back(1e3 * run.seconds);
    end = std::max(end, run.start + run.seconds);
  }
  std::ranges::sort(ms);
  Json latency{{"min", ms.front()}, {"max", ms.back()}, {"mean", mean(ms)}, {"median", percentile(ms, 50)}};
  for (const double percent : percentiles)
    latency[fmt::format("percentile({}%)", percent)] = percentile(ms, percent);
  return {{"runs", runs.size()},
          {"seconds", end},
          {"runs_per_s", static_cast<double>(runs.size()) / end},
          {"latency_ms", latency}};
}

/// In trtexec's words, which people's scripts look for.
void print_summary(const Json& summary) {
  std::string latency;
  for (const auto& figure : summary["latency_ms"].items()) {
    latency += fmt::format("{}{} = {:.6g} ms", latency.empty() ? "" : ", ", figure.key(),
                           figure.value().get<double>());
  }
  fmt::print(
      "[I] === Performance summary ===\n[I] Throughput: {:.6g} qps\n[I] Latency: {}\n[I] Total Host "
      "Walltime: {:.6g} s\n",
      summary["runs_per_s"].get<double>(), latency, summary["seconds"].get<double>());
}

Json times_to_json(const std::vector<Run>& runs) {
  Json list = Json::array();
  for (const Run& run : runs) {
    list.push_back({{"startComputeMs", 1e3 * run.start},
                    {"endComputeMs", 1e3 * (run.start + run.seconds)},
                    {"computeMs", 1e3 * run.seconds},
                    {"latencyMs", 1e3 * run.seconds}});
  }
  return list;
}

Json profile_to_json(const Json& profile) {
  double total = 0;
  for (const Json& kernel : profile["kernels"]) total += kernel["ms"].get<double>();
  Json list = Json::array({{{"count", profile["runs"]}}});
  for (const Json& kernel : profile["kernels"]) {
    std::string name;
    for (const Json& source : kernel["sources"])
      name += (name.empty() ? "" : " + ") + source.get<std::string>();
    const auto ms = kernel["ms"].get<double>();
    list.push_back({{"name", name.empty() ? kernel["kernel"] : Json(name)},
                    {"timeMs", ms * profile["runs"].get<double>()},
                    {"averageMs", ms},
                    {"percentage", 100 * ms / total}});
  }
  return list;
}

Json values_of(const Tensor& tensor) {
  if (is_float(tensor.dtype())) return to_reals(tensor);
  if (tensor.dtype() == DType::U64)
    return std::vector(tensor.data<uint64_t>(), tensor.data<uint64_t>() + tensor.count());
  return to_integers(tensor);
}

Json outputs_to_json(const Session& session, const std::vector<Datum>& outputs) {
  Json list = Json::array();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = session.outputs()[i].name;
    const auto* tensor = std::get_if<Tensor>(&outputs[i]);
    if (tensor == nullptr || tensor->dtype() == DType::String) {
      throw Error(fmt::format("output '{}' is {}, which trtexec's format lacks; use `unbent run --save`",
                              name, describe(outputs[i])));
    }
    std::string dimensions;
    for (const int64_t size : tensor->shape())
      dimensions += fmt::format("{}{}", dimensions.empty() ? "" : "x", size);
    list.push_back({{"name", name}, {"dimensions", dimensions}, {"values", values_of(*tensor)}});
  }
  return list;
}

Json infer(const TrtexecArguments& arguments, const Session& session, const RunOptions& running, bool talk) {
  const double duration = arguments.duration_seconds();
  const std::vector<double> percentiles = arguments.percentile_list();
  const Feed feed = arguments.feed().read_or_invent(session);
  for (const auto& [name, value] : feed) {
    if (talk) fmt::print("[I] Input {}: {}\n", name, describe(value));
  }
  measure(session, feed, running, arguments.streams, 1, arguments.warm_up_ms / 1e3);
  const std::vector<Run> runs =
      measure(session, feed, running, arguments.streams, std::max(arguments.iterations, 1), duration);
  Json summary = summarise(runs, percentiles);
  if (talk) print_summary(summary);
  if (!arguments.export_times.empty()) write_json(arguments.export_times, times_to_json(runs));

  if (arguments.dump_profile || !arguments.export_profile.empty()) {
    const Profile profile = profile_runs(session, feed, running, runs.size());
    if (arguments.dump_profile) summary["profile"] = profile.to_json();
    if (arguments.dump_profile && talk) profile.print(0);
    if (!arguments.export_profile.empty())
      write_json(arguments.export_profile, profile_to_json(profile.to_json()));
  }
  if (arguments.dump_output || !arguments.export_output.empty()) {
    const Json outputs = outputs_to_json(session, session.run(feed, {}, running));
    if (arguments.dump_output) summary["outputs"] = outputs;
    if (arguments.dump_output && talk) fmt::print("[I] Output Tensors:\n{}\n", to_text(outputs));
    if (!arguments.export_output.empty()) write_json(arguments.export_output, outputs);
  }
  return summary;
}

ExitStatus trtexec(const TrtexecArguments& arguments, bool json) {
  for (const std::string& remark : arguments.remarks()) fmt::print(stderr, "[W] {}\n", remark);
  const SessionOptions options = arguments.session_options();
  arguments.file_uses().expect_no_clash();
  const double start = now();
  const Session session = build(arguments, options);
  const double build_seconds = now() - start;
  const Inspection inspection = session.inspect();
  const std::string device = options.device == kHost ? "cpu" : fmt::format("cuda:{}", options.device);
  if (!json) {
    fmt::print("[I] Selected Device: {} ({})\n[I] Engine built in {:.3f} sec.\n", device, inspection.target,
               build_seconds);
    if (arguments.dump_layers) fmt::print("[I] Layer Information:\n{}\n", inspection.graph);
  }
  Json report{{"device", device}, {"target", inspection.target}, {"load_ms", 1e3 * build_seconds}};
  if (arguments.dump_layers) report["graph"] = inspection.graph;
  if (!arguments.skip_inference)
    report.update(infer(arguments, session, ModelFlags().start_running(), !json));
  json ? print_json(report) : fmt::print("&&&& PASSED unbent trtexec\n");
  return kSuccess;
}

}  // namespace

Action declare_trtexec(Flags& flags) {
  auto arguments = std::make_shared<TrtexecArguments>();
  arguments->declare(flags);
  return [arguments](bool json) { return trtexec(*arguments, json); };
}

}  // namespace unbent::cli
