#include <unbent/compare.h>
#include <unbent/tensor_file.h>

#include <algorithm>
#include <set>

#include "base/check.h"
#include "cli/feed.h"
#include "cli/json.h"
#include "cli/model.h"
#include "cli/stream.h"
#include "cli/subcommands.h"
#include "io/endings.h"

namespace unbent::cli {
namespace {

struct RunFlags {
  ModelFlags model;
  FeedFlags feed;
  StreamFlags stream;
  std::vector<std::string> outputs;
  std::vector<std::string> expect;
  std::string save;
  double tolerance = 0;
};

struct Output {
  std::string name;
  Datum value;
  std::optional<Comparison> check;

  bool is_wrong() const { return check && !check->mismatch.empty(); }
};

std::vector<ValueInfo> chosen_outputs(const Session& session, const std::vector<std::string>& names) {
  if (names.empty()) return session.outputs();
  std::vector<ValueInfo> chosen;
  chosen.reserve(names.size());
  for (const std::string& name : names)
    chosen.push_back(session.outputs()[index_of(session.outputs(), name, "output")]);
  return chosen;
}

/// A misspelt name must not pass for a right answer, so every output needs one.
Feed read_answers(const std::vector<std::string>& files, const std::vector<ValueInfo>& outputs) {
  Feed answers = read_values(files, outputs);
  for (const ValueInfo& output : outputs) {
    if (answers.contains(output.name)) continue;
    if (!output.is_optional && !output.is_sequence) {
      fail("--expect has no answer for output '{}'; --outputs chooses which to check", output.name);
    }
    answers[output.name] = output.is_optional ? Datum() : Datum(Sequence());
  }
  return answers;
}

Json to_json(const Output& output) {
  Json entry{{"name", output.name}, {"type", describe(output.value)}};
  if (const auto* tensor = std::get_if<Tensor>(&output.value)) {
    entry["dtype"] = name_of(tensor->dtype());
    entry["shape"] = tensor->shape();
  }
  if (output.check) {
    entry["right"] = !output.is_wrong();
    entry["error"] = output.check->error;
    if (output.is_wrong()) entry["mismatch"] = output.check->mismatch;
  }
  return entry;
}

std::string verdict(const Output& output) {
  if (!output.check) return "";
  if (output.is_wrong()) return "  WRONG: " + output.check->mismatch;
  return output.check->error == 0 ? "  right" : fmt::format("  right (error {:.1e})", output.check->error);
}

ExitStatus run(const RunFlags& flags, bool json) {
  files::FileUses uses = flags.model.file_uses();
  flags.feed.add_files(uses);
  add_value_files(uses, "the expected answers", flags.expect);
  uses.writes("--save", flags.save);
  uses.expect_no_clash();

  const double start = now();
  const Session session = flags.model.load();
  const double load_ms = 1e3 * (now() - start);
  const std::vector<ValueInfo> chosen = chosen_outputs(session, flags.outputs);
  const size_t distinct = std::set(flags.outputs.begin(), flags.outputs.end()).size();
  if (!flags.save.empty()) files::format_to_save(flags.save, distinct > 0 ? distinct : chosen.size());
  const Feed feed = flags.feed.read(session);
  const Feed answers = flags.expect.empty() ? Feed() : read_answers(flags.expect, chosen);

  const double run_start = now();
  const RunOptions options = flags.model.start_running();
  const std::vector<Datum> values = flags.stream.is_given() ? flags.stream.run(session, feed, chosen, options)
                                                            : session.run(feed, flags.outputs, options);
  const double run_ms = 1e3 * (now() - run_start);

  const double tolerance = flags.tolerance > 0 ? flags.tolerance : default_tolerance(session.precision());
  std::vector<Output> outputs;
  Feed by_name;
  for (size_t i = 0; i < chosen.size(); ++i) {
    Output& output = outputs.emplace_back(chosen[i].name, values[i]);
    if (!answers.empty()) output.check = compare(output.value, answers.at(output.name), tolerance);
    by_name[output.name] = output.value;
  }
  if (!flags.save.empty()) save_tensors(flags.save, by_name);

  const bool wrong = std::ranges::any_of(outputs, &Output::is_wrong);
  if (json) {
    Json report{{"load_ms", load_ms}, {"run_ms", run_ms}, {"outputs", Json::array()}};
    for (const Output& output : outputs) report["outputs"].push_back(to_json(output));
    if (!answers.empty()) report["right"] = !wrong;
    print_json(report);
  } else {
    for (const Output& output : outputs)
      fmt::print("{}: {}{}\n", output.name, describe(output.value), verdict(output));
    fmt::print("loaded in {:.1f} ms, first run in {:.2f} ms\n", load_ms, run_ms);
  }
  return wrong ? kMismatch : kSuccess;
}

}  // namespace

Action declare_run(Flags& flags) {
  auto values = std::make_shared<RunFlags>();
  values->feed.declare(flags);
  flags.option("--expect", "[NAME=]FILE", values->expect,
               "Answers to compare the outputs with, in the formats of --inputs");
  flags.option("--tolerance", "SHARE", values->tolerance,
               "How far a float may be off, as a share of the answer's largest magnitude (default: 1e-4; "
               "5e-3 with --fp16)");
  flags.option("--save", "FILE", values->save,
               "Write the outputs to a .npz archive; or the only one to .npy, .pb or .bin (raw)");
  flags.option("--outputs", "NAME", values->outputs, "Give only these outputs");
  values->stream.declare(flags);
  values->model.declare(flags);
  values->model.declare_running(flags);
  flags.footer(
      "Arrays that are not needed are ignored, so one archive can hold inputs and answers:\n"
      "  unbent run model.onnx --inputs io.npz --expect io.npz\n"
      "Exit status: 0 for success, 1 for a mismatch, 2 for an error.");
  return [values](bool json) { return run(*values, json); };
}

}  // namespace unbent::cli
