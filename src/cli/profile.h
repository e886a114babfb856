#pragma once

#include <unbent/session.h>

#include <nlohmann/json_fwd.hpp>

namespace unbent::cli {

/// Where the time of several runs went. Figures are means for one run.
class Profile {
 public:
  void add_run(std::vector<KernelEvent> events, double seconds);

  /// The `rows` slowest kernels, or all in the order that they ran if 0, then a summary by kind.
  void print(int rows) const;
  nlohmann::ordered_json to_json() const;
  /// The last run in the Trace Event format, which Perfetto opens.
  void write_trace(const std::string& path) const;

 private:
  struct Total {
    std::string kernel;
    std::vector<std::string> sources;
    double calls = 0;
    double seconds = 0;
    double flops = 0;
    /// For a kernel, its seconds in each run so far.
    std::vector<double> by_run;
  };

  std::vector<Total> by_kind() const;
  void print_row(const Total& total) const;
  nlohmann::ordered_json to_json(const Total& total) const;

  std::vector<Total> kernels_;
  std::map<int64_t, size_t> kernel_of_step_;
  std::vector<KernelEvent> last_run_;
  double seconds_ = 0;
  int runs_ = 0;
};

}  // namespace unbent::cli
