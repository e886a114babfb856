#include <fmt/core.h>
#include <unbent/cancellable.h>
#include <unbent/engine.h>

#include <filesystem>

#include "cli/feed.h"
#include "cli/json.h"
#include "cli/model.h"
#include "cli/subcommands.h"

namespace unbent::cli {
namespace {

struct BuildFlags {
  ModelFlags model;
  FeedFlags feed;
  std::string output;
};

ExitStatus build(const BuildFlags& flags, bool json) {
  const std::string output =
      flags.output.empty() ? std::filesystem::path(flags.model.path()).replace_extension(".unbent").string()
                           : flags.output;
  const SessionOptions options = flags.model.options();
  files::FileUses uses;
  uses.uses_options(options);
  uses.builds_engine(flags.model.path(), output);
  flags.feed.add_files(uses);
  uses.expect_no_clash();
  const auto exercise = [&](const Session& session) {
    if (options.tune || flags.feed.is_given())
      session.run(flags.feed.read_or_invent(session), {}, flags.model.start_running());
    exit_on_interrupt();
  };
  cancellable({.timeout_seconds = flags.model.timeout()},
              [&] { build_engine(flags.model.path(), output, options, exercise); });
  const size_t bytes = std::filesystem::file_size(output);
  json ? print_json({{"engine", output}, {"bytes", bytes}})
       : fmt::print("wrote {} ({} bytes)\n", output, bytes);
  return kSuccess;
}

}  // namespace

Action declare_build(Flags& flags) {
  auto given = std::make_shared<BuildFlags>();
  given->model.declare(flags);
  flags.option("-o,--output", "FILE", given->output,
               "The engine file (default: MODEL with the ending .unbent)");
  given->model.declare_running(flags);
  given->feed.declare(flags);
  flags.footer(
      "With --tune, --inputs or --shapes the model runs once, and the file keeps what that run finds. Other "
      "shapes stay valid.");
  return [given](bool json) { return build(*given, json); };
}

}  // namespace unbent::cli
