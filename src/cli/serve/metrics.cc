#include "cli/serve/metrics.h"

#include <fmt/core.h>
#include <unistd.h>

#include <fstream>

namespace unbent::cli {
namespace {

std::string label_of(const ServedModel::Identity& model) {
  std::string text = "model=\"";
  for (const char letter : model.name) {
    if (letter == '"' || letter == '\\' || letter == '\n') text += '\\';
    text += letter == '\n' ? 'n' : letter;
  }
  return text + (model.is_versioned ? fmt::format(R"(",version="{}")", model.version) : "\"");
}

std::string heading(const char* name, const char* type, const char* help) {
  return fmt::format("# HELP {0} {2}\n# TYPE {0} {1}\n", name, type, help);
}

int64_t resident_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * getpagesize();
}

}  // namespace

std::string format_metrics(const ServedModels& models) {
  std::string requests = heading("unbent_requests_total", "counter", "Inference requests, by HTTP status.");
  std::string latency =
      heading("unbent_request_seconds", "histogram", "Time of successful requests, waiting included.");
  std::string runs = heading("unbent_runs_total", "counter", "Runs of the model; a batch is one.");
  std::string admitted =
      heading("unbent_requests_in_flight", "gauge", "Requests being read, waiting or running.");
  for (const auto& model : models) {
    const std::string label = label_of(model->id);
    const Counters counters = model->statistics.counters();
    for (const auto& [status, count] : counters.replies_by_status) {
      requests += fmt::format("unbent_requests_total{{{},status=\"{}\"}} {}\n", label, status, count);
    }
    for (size_t i = 0; i < kLatencyBuckets.size(); ++i) {
      latency += fmt::format("unbent_request_seconds_bucket{{{},le=\"{}\"}} {}\n", label, kLatencyBuckets[i],
                             counters.successes_within[i]);
    }
    latency += fmt::format(
        "unbent_request_seconds_bucket{{{0},le=\"+Inf\"}} {1}\n"
        "unbent_request_seconds_sum{{{0}}} {2}\n"
        "unbent_request_seconds_count{{{0}}} {1}\n",
        label, counters.success.count, counters.success.seconds);
    runs += fmt::format("unbent_runs_total{{{}}} {}\n", label, counters.runs);
    admitted += fmt::format("unbent_requests_in_flight{{{}}} {}\n", label, model->admitted.load());
  }
  return requests + latency + runs + admitted +
         heading("process_resident_memory_bytes", "gauge", "Resident memory.") +
         fmt::format("process_resident_memory_bytes {}\n", resident_bytes());
}

}  // namespace unbent::cli
