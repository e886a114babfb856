#include <unbent/bisect.h>
#include <unbent/compare.h>
#include <unbent/tensor_file.h>

#include <filesystem>
#include <fstream>

#include "base/check.h"
#include "cli/feed.h"
#include "cli/json.h"
#include "cli/model.h"
#include "cli/subcommands.h"

namespace unbent::cli {
namespace {

struct BisectFlags {
  ModelFlags model;
  FeedFlags feed;
  std::string folder = "unbent-case";
  double tolerance = 0;
};

void write_case(const std::filesystem::path& folder, const Fault& fault) {
  std::filesystem::create_directories(folder);
  std::ofstream file(folder / "model.onnx", std::ios::binary);
  if (!(file << fault.model << std::flush)) fail("cannot write '{}'", (folder / "model.onnx").string());
  save_npz(folder / "io.npz", fault.io);
}

void print_fault(const Fault& fault, const std::string& folder) {
  if (fault.kind == Fault::Kind::Program) {
    fmt::print(
        "No one rewrite or kernel is at fault: small errors add up, or the fault lies between kernels.\n");
  } else {
    fmt::print("{} at fault: {}\n", fault.kind == Fault::Kind::Rewrite ? "Rewrite" : "Kernel", fault.name);
  }
  if (fault.earlier_runs > 0) fmt::print("  after {} right runs in its loop\n", fault.earlier_runs);
  for (const std::string& source : fault.sources) fmt::print("  from node {}\n", source);
  fmt::print("  {}\nSmallest failing case, of {} nodes: {}/model.onnx and io.npz\n", fault.mismatch,
             fault.nodes.size(), folder);
}

ExitStatus run_bisect(const BisectFlags& flags, bool json) {
  files::FileUses uses = flags.model.file_uses();
  flags.feed.add_files(uses);
  for (const char* name : {"model.onnx", "io.npz"}) {
    const std::filesystem::path file = std::filesystem::path(flags.folder) / name;
    if (std::filesystem::exists(file))
      fail("'{}' is in the way; choose another folder with --out", file.string());
    uses.writes("the failing case", file);
  }
  uses.expect_no_clash();
  SessionOptions options = flags.model.options();
  const Feed feed = [&] {
    const Session session = flags.model.load();
    options.precision = session.precision();
    return flags.feed.read(session);
  }();
  const double tolerance = flags.tolerance > 0 ? flags.tolerance : default_tolerance(options.precision);
  const std::optional<Fault> fault =
      bisect(flags.model.path(), feed, options, tolerance, flags.model.start_running());
  if (!fault) {
    json ? print_json({{"right", true}}) : fmt::print("The outputs agree with the reference path's.\n");
    return kSuccess;
  }
  write_case(flags.folder, *fault);
  if (!json) {
    print_fault(*fault, flags.folder);
    return kMismatch;
  }
  constexpr std::array kKinds{"rewrite", "kernel", "program"};
  print_json({{"right", false},
              {"kind", kKinds.at(static_cast<size_t>(fault->kind))},
              {"name", fault->name},
              {"sources", fault->sources},
              {"earlier_runs", fault->earlier_runs},
              {"mismatch", fault->mismatch},
              {"case", flags.folder},
              {"nodes", fault->nodes}});
  return kMismatch;
}

}  // namespace

Action declare_bisect(Flags& flags) {
  auto values = std::make_shared<BisectFlags>();
  values->feed.declare(flags);
  flags.option("-o,--out", "FOLDER", values->folder, "Where to write the smallest failing case");
  flags.option("--tolerance", "SHARE", values->tolerance, "As for `unbent run`");
  values->model.declare(flags);
  values->model.declare_running(flags);
  flags.footer(
      "Exit status: 0 if the outputs agree with the reference path's, 1 if a fault was found, 2 for an "
      "error.");
  return [values](bool json) { return run_bisect(*values, json); };
}

}  // namespace unbent::cli
