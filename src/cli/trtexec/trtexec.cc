#include <fmt/core.h>
#include <unbent/compare.h>
#include <unbent/engine.h>

#include <algorithm>
#include <future>

#include "cli/model.h"
#include "cli/subcommands.h"
#include "cli/timing.h"
#include "cli/trtexec/inputs.h"
#include "cli/trtexec/report.h"

namespace unbent::cli {
namespace {

Session build(const TrtexecArguments& arguments, const TrtexecInputs& inputs, const SessionOptions& options) {
  std::optional<Session> built;
  const auto tune = [&](const Session& session) {
    built = session;
    inputs.expect_fit(session);
    if (!options.tune) return;
    const RunOptions running = ModelFlags().start_running();
    for (const std::string& shapes : inputs.shapes_to_tune())
      session.run(FeedFlags({}, {shapes}).read_or_invent(session), {}, running);
    session.run(inputs.feed(session), {}, running);
    exit_on_interrupt();
  };
  if (arguments.save_engine.empty()) {
    tune(Session::from_file(arguments.model_path(), options));
  } else {
    build_engine(arguments.model_path(), arguments.save_engine, options, tune, inputs.engine_properties());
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

Json infer(const TrtexecArguments& arguments, const Session& session, const Feed& feed, bool talk) {
  const double duration = arguments.duration_seconds();
  const std::vector<double> percentiles = arguments.percentile_list();
  const RunOptions running = ModelFlags().start_running();
  for (const auto& [name, value] : feed) {
    if (talk) inform(fmt::format("Input {}: {}", name, describe(value)));
  }
  const size_t warm_ups =
      measure(session, feed, running, arguments.streams, 1, arguments.warm_up_ms / 1e3).size();
  if (talk) inform(fmt::format("Warmup completed {} queries over {:g} ms", warm_ups, arguments.warm_up_ms));
  const std::vector<Run> runs =
      measure(session, feed, running, arguments.streams, std::max(arguments.iterations, 1), duration);
  Json summary = summarise(runs, percentiles);
  if (talk) print_summary(summary);
  if (!arguments.export_times.empty()) write_json(arguments.export_times, times_to_json(runs));

  if (arguments.dump_profile || !arguments.export_profile.empty()) {
    const Json profile = profile_runs(session, feed, running, runs.size()).to_json();
    if (arguments.dump_profile) summary["profile"] = profile;
    if (arguments.dump_profile && talk) print_profile(profile_to_json(profile));
    if (!arguments.export_profile.empty()) write_json(arguments.export_profile, profile_to_json(profile));
  }
  if (arguments.dump_output || !arguments.export_output.empty()) {
    const Json outputs = outputs_to_json(session, session.run(feed, {}, running));
    if (arguments.dump_output) summary["outputs"] = outputs;
    if (arguments.dump_output && talk) inform("Output Tensors:\n" + to_text(outputs));
    if (!arguments.export_output.empty()) write_json(arguments.export_output, outputs);
  }
  return summary;
}

Json build_and_infer(const TrtexecArguments& arguments, bool talk) {
  for (const std::string& remark : arguments.remarks()) fmt::print(stderr, "[W] {}\n", remark);
  const SessionOptions options = arguments.session_options();
  const TrtexecInputs inputs(arguments);
  arguments.file_uses().expect_no_clash();
  const double start = now();
  const Session session = build(arguments, inputs, options);
  const double build_seconds = now() - start;
  const Inspection inspection = session.inspect();
  const std::string device = options.device == kHost ? "cpu" : fmt::format("cuda:{}", options.device);
  if (talk) {
    inform(fmt::format("Selected Device: {} ({})", device, inspection.target));
    inform(fmt::format("Engine {} in {:.3f} sec.", arguments.load_engine.empty() ? "built" : "deserialized",
                       build_seconds));
    if (arguments.dump_layers) inform("Layer Information:\n" + inspection.graph);
  }
  if (!arguments.export_layers.empty())
    write_json(arguments.export_layers, layers_to_json(session, inspection));
  Json report{{"device", device}, {"target", inspection.target}, {"load_ms", 1e3 * build_seconds}};
  if (arguments.dump_layers) report["graph"] = inspection.graph;
  if (!arguments.skip_inference) report.update(infer(arguments, session, inputs.feed(session), talk));
  return report;
}

ExitStatus trtexec(const TrtexecArguments& arguments, bool json) {
  try {
    const Json report = build_and_infer(arguments, !json);
    json ? print_json(report) : fmt::print("&&&& PASSED unbent trtexec\n");
  } catch (const std::exception&) {
    if (!json) fmt::print("&&&& FAILED unbent trtexec\n");
    throw;
  }
  return kSuccess;
}

}  // namespace

Action declare_trtexec(Flags& flags) {
  auto arguments = std::make_shared<TrtexecArguments>();
  arguments->declare(flags);
  return [arguments](bool json) { return trtexec(*arguments, json); };
}

}  // namespace unbent::cli
