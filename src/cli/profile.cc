#include "cli/profile.h"

#include <algorithm>

#include "base/check.h"
#include "cli/json.h"
#include "cli/timing.h"

namespace unbent::cli {
namespace {

double gigaflops(double flops, double seconds) { return seconds > 0 ? 1e-9 * flops / seconds : 0; }

/// A kernel's name is its kind, then perhaps a space and details such as sizes.
std::string kind_of(const std::string& kernel) { return kernel.substr(0, kernel.find(' ')); }

std::string abridged(const std::vector<std::string>& sources) {
  if (sources.empty()) return "";
  if (sources.size() == 1) return sources.front();
  return fmt::format("{} and {} more", sources.front(), sources.size() - 1);
}

void print_heading(const char* what) {
  fmt::print("\n{:>9} {:>6} {:>6} {:>8}  {}\n", "ms", "share", "calls", "GFLOP/s", what);
}

}  // namespace

void Profile::add_run(std::vector<KernelEvent> events, double seconds) {
  for (const KernelEvent& event : events) {
    const auto [place, is_new] = kernel_of_step_.try_emplace(event.step, kernels_.size());
    if (is_new) kernels_.push_back({event.kernel, event.sources});
    Total& total = kernels_[place->second];
    total.calls += 1;
    total.seconds += event.seconds;
    total.flops += event.flops;
    total.by_run.resize(runs_ + 1);
    total.by_run.back() += event.seconds;
  }
  for (Total& total : kernels_) total.by_run.resize(runs_ + 1);
  last_run_ = std::move(events);
  seconds_ += seconds;
  ++runs_;
}

std::vector<Profile::Total> Profile::by_kind() const {
  std::vector<Total> kinds;
  for (const Total& kernel : kernels_) {
    const std::string kind = kind_of(kernel.kernel);
    const auto found = std::ranges::find(kinds, kind, &Total::kernel);
    Total& total = found != kinds.end() ? *found : kinds.emplace_back(kind);
    total.calls += kernel.calls;
    total.seconds += kernel.seconds;
    total.flops += kernel.flops;
  }
  std::ranges::stable_sort(kinds, std::greater(), &Total::seconds);
  return kinds;
}

void Profile::print_row(const Total& total) const {
  const std::string speed =
      total.flops > 0 ? fmt::format("{:.1f}", gigaflops(total.flops, total.seconds)) : "";
  fmt::print("{:9.3f} {:5.1f}% {:6.0f} {:>8}  {}  {}\n", 1e3 * total.seconds / runs_,
             100 * total.seconds / seconds_, total.calls / runs_, speed, total.kernel,
             abridged(total.sources));
}

void Profile::print(int rows) const {
  std::vector<Total> kernels = kernels_;
  if (rows > 0) {
    std::ranges::stable_sort(kernels, std::greater(), &Total::seconds);
    kernels.resize(std::min<size_t>(kernels.size(), rows));
  }
  print_heading("kernel, and the model's nodes that it computes");
  for (const Total& kernel : kernels) print_row(kernel);
  if (kernels.size() < kernels_.size())
    fmt::print("and {} more; --rows 0 lists all\n", kernels_.size() - kernels.size());

  print_heading("kind");
  Total rest{.kernel = "(between kernels, profiling included)", .seconds = seconds_};
  for (const Total& kind : by_kind()) {
    print_row(kind);
    rest.seconds -= kind.seconds;
  }
  print_row(rest);
}

Json Profile::to_json(const Total& total) const {
  return {{"kernel", total.kernel},
          {"ms", 1e3 * total.seconds / runs_},
          {"calls", total.calls / runs_},
          {"gflop_per_s", gigaflops(total.flops, total.seconds)}};
}

Json Profile::to_json() const {
  Json kernels = Json::array();
  for (const Total& kernel : kernels_) {
    Json& entry = kernels.emplace_back(to_json(kernel));
    entry["median_ms"] = 1e3 * median(kernel.by_run);
    entry["sources"] = kernel.sources;
  }
  Json kinds = Json::array();
  for (const Total& kind : by_kind()) kinds.push_back(to_json(kind));
  return {{"kernels", kernels}, {"kinds", kinds}, {"runs", runs_}};
}

void Profile::write_trace(const std::string& path) const {
  Json events = Json::array();
  for (const KernelEvent& event : last_run_) {
    events.push_back(
        {{"name", event.kernel},
         {"cat", kind_of(event.kernel)},
         {"ph", "X"},
         {"pid", 1},
         {"tid", 1},
         {"ts", 1e6 * (event.start_seconds - last_run_.front().start_seconds)},
         {"dur", 1e6 * event.seconds},
         {"args", {{"sources", event.sources}, {"gflop_per_s", gigaflops(event.flops, event.seconds)}}}});
  }
  write_json(path, {{"traceEvents", events}, {"displayTimeUnit", "ns"}});
}

}  // namespace unbent::cli
