#include "cli/trtexec/report.h"

#include <fmt/chrono.h>
#include <unbent/compare.h>

#include <algorithm>

#include "base/elements.h"
#include "cli/timing.h"

namespace unbent::cli {
namespace {

/// As trtexec counts: the slowest run that is left once the slowest share has been dropped.
double percentile_of(const std::vector<double>& sorted, double percent) {
  const auto dropped = static_cast<size_t>((100 - percent) * static_cast<double>(sorted.size()) / 100);
  return sorted[sorted.size() - 1 - std::min(dropped, sorted.size() - 1)];
}

std::string figures_line(const Json& figures, double scale) {
  std::string line;
  for (const auto& figure : figures.items()) {
    line += fmt::format("{}{} = {:.6g} ms", line.empty() ? "" : ", ", figure.key(),
                        scale * figure.value().get<double>());
  }
  return line;
}

std::string layer_name(const std::vector<std::string>& sources, const std::string& otherwise) {
  return sources.empty() ? otherwise : fmt::to_string(fmt::join(sources, " + "));
}

Json values_of(const Tensor& tensor) {
  if (is_float(tensor.dtype())) return to_reals(tensor);
  if (tensor.dtype() == DType::U64)
    return std::vector(tensor.data<uint64_t>(), tensor.data<uint64_t>() + tensor.count());
  return to_integers(tensor);
}

}  // namespace

void inform(std::string_view text) {
  fmt::print("[{:%m/%d/%Y-%H:%M:%S}] [I] {}\n", fmt::localtime(std::time(nullptr)), text);
}

Json summarise(const std::vector<Run>& runs, const std::vector<double>& percentiles) {
  std::vector<double> ms;
  double end = 0;
  for (const Run& run : runs) {
    ms.push_back(1e3 * run.seconds);
    end = std::max(end, run.start + run.seconds);
  }
  std::ranges::sort(ms);
  Json latency{{"min", ms.front()}, {"max", ms.back()}, {"mean", mean(ms)}, {"median", median(ms)}};
  for (const double percent : percentiles)
    latency[fmt::format("percentile({}%)", percent)] = percentile_of(ms, percent);
  return {{"runs", runs.size()},
          {"seconds", end},
          {"runs_per_s", static_cast<double>(runs.size()) / end},
          {"latency_ms", latency}};
}

void print_summary(const Json& summary) {
  const auto runs = summary["runs"].get<double>();
  const auto seconds = summary["seconds"].get<double>();
  const Json& latency = summary["latency_ms"];
  inform(fmt::format("Timing trace has {:.0f} queries over {:.6g} s", runs, seconds));
  inform("=== Performance summary ===");
  inform(fmt::format("Throughput: {:.6g} qps", summary["runs_per_s"].get<double>()));
  // A run is one call that returns when all is done, so transfers have no time of their own.
  inform("Latency: " + figures_line(latency, 1));
  inform("Enqueue Time: " + figures_line(latency, 1));
  inform("H2D Latency: " + figures_line(latency, 0));
  inform("GPU Compute Time: " + figures_line(latency, 1));
  inform("D2H Latency: " + figures_line(latency, 0));
  inform(fmt::format("Total Host Walltime: {:.6g} s", seconds));
  inform(fmt::format("Total GPU Compute Time: {:.6g} s", runs * latency["mean"].get<double>() / 1e3));
}

Json times_to_json(const std::vector<Run>& runs) {
  Json list = Json::array();
  for (const Run& run : runs) {
    const double start = 1e3 * run.start;
    const double ms = 1e3 * run.seconds;
    const double end = start + ms;
    list.push_back({{"startEnqMs", start},
                    {"endEnqMs", end},
                    {"startH2dMs", start},
                    {"endH2dMs", start},
                    {"startComputeMs", start},
                    {"endComputeMs", end},
                    {"startD2hMs", end},
                    {"endD2hMs", end},
                    {"h2dMs", 0.0},
                    {"computeMs", ms},
                    {"d2hMs", 0.0},
                    {"latencyMs", ms}});
  }
  return list;
}

Json profile_to_json(const Json& profile) {
  double total = 0;
  for (const Json& kernel : profile["kernels"]) total += kernel["ms"].get<double>();
  Json list = Json::array({{{"count", profile["runs"]}}});
  for (const Json& kernel : profile["kernels"]) {
    const auto ms = kernel["ms"].get<double>();
    list.push_back({{"name", layer_name(kernel["sources"], kernel["kernel"])},
                    {"timeMs", ms * profile["runs"].get<double>()},
                    {"averageMs", ms},
                    {"medianMs", kernel["median_ms"]},
                    {"percentage", total > 0 ? 100 * ms / total : 0}});
  }
  return list;
}

void print_profile(const Json& layers) {
  constexpr std::array kColumns = {"timeMs", "averageMs", "medianMs", "percentage"};
  using Row = std::array<double, kColumns.size()>;
  const auto print_row = [](const Row& row, const std::string& name) {
    inform(fmt::format("{:11.2f} {:12.4f} {:12.4f} {:9.1f}   {}", row[0], row[1], row[2], row[3], name));
  };
  inform(fmt::format("=== Profile ({} iterations ) ===", layers[0]["count"].get<int>()));
  inform("   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer");
  Row total{};
  for (size_t layer = 1; layer < layers.size(); ++layer) {
    Row row{};
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = layers[layer][kColumns[i]];
      total[i] += row[i];
    }
    print_row(row, layers[layer]["name"]);
  }
  print_row(total, "Total");
}

Json layers_to_json(const Session& session, const Inspection& inspection) {
  std::vector<std::string> layers;
  for (const std::vector<Inspection::Node>& stage : inspection.stages) {
    for (const Inspection::Node& node : stage) {
      if (!node.is_view && node.op != "Parameters" && node.op != "Yield")
        layers.push_back(layer_name(node.sources, node.op));
    }
  }
  std::vector<std::string> bindings;
  for (const ValueInfo& input : session.inputs()) bindings.push_back(input.name);
  for (const ValueInfo& output : session.outputs()) bindings.push_back(output.name);
  return {{"Layers", layers}, {"Bindings", bindings}};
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

}  // namespace unbent::cli
