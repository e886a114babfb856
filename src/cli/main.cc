#include <fmt/core.h>

#include <array>
#include <cstdio>

#include "cli/json.h"
#include "cli/model.h"
#include "cli/subcommands.h"

namespace unbent::cli {
namespace {

constexpr std::array kSubcommands = {
    Subcommand{"run", "Run a model once; check or save its outputs", declare_run},
    Subcommand{"bench", "Measure latency and throughput, and where the time goes", declare_bench},
    Subcommand{"build", "Store a model and its weights as one engine file", declare_build},
    Subcommand{"inspect", "Show inputs, outputs and the optimised graph", declare_inspect},
    Subcommand{"serve", "Serve models over HTTP, in the Open Inference Protocol", declare_serve},
    Subcommand{"bisect", "Name the rewrite or kernel behind a wrong result", declare_bisect},
    Subcommand{"trtexec", "Build and measure, from a command line written for trtexec", declare_trtexec},
};

ExitStatus run_and_report(const Invocation& invocation) {
  try {
    exit_on_interrupt();
    const ExitStatus status = invocation.action(invocation.json);
    if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
    return status;
  } catch (const std::exception& error) {
    const char* message =
        dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? "out of memory" : error.what();
    std::fprintf(stderr, "unbent: error: %s\n", message);
    if (invocation.json) print_json({{"error", message}});
    return was_interrupted() ? kInterrupted : kFailure;
  }
}

}  // namespace
}  // namespace unbent::cli

int main(int argc, char** argv) {
  return unbent::cli::run_and_report(unbent::cli::parse(unbent::cli::kSubcommands, argc, argv));
}
