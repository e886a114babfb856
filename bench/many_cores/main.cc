// A simulation of a model on many cores, for a machine that has few. See docs/threads.md.

#include <fmt/format.h>
#include <unbent/tensor_file.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <numeric>

#include "base/check.h"
#include "record.h"
#include "schedule.h"

namespace unbent::bench {
namespace {

struct Flags {
  std::vector<std::string> cases;
  std::vector<int> workers{16};
  int batch = 1;
  double barrier_us = 5;
  int repeats = 5;
  size_t rows = 8;
};

/// Of one kernel, or summed over several. Times are in seconds.
struct Cost {
  int calls = 0;
  /// In a session of one thread.
  double alone = 0;
  /// Of all the tasks and the serial work. It passes `alone` by what dividing the work adds.
  double work = 0;
  double serial = 0;
  double path = 0;
  size_t jobs = 0;
  size_t tasks = 0;
  std::string first_node;

  void add(const KernelTimes& on_one, const KernelTimes& on_many, int workers, double barrier) {
    if (calls++ == 0) first_node = on_many.node;
    alone += on_one.serial;
    work += on_many.serial;
    serial += on_many.serial;
    path += on_many.serial;
    for (const std::vector<double>& job : on_many.jobs) {
      work += std::reduce(job.begin(), job.end());
      path += job_seconds(job, workers) + barrier;
      ++jobs;
      tasks += job.size();
    }
  }

  double lost(int workers) const { return path - alone / workers; }
};

Feed read_feed(const Session& session, const std::string& path, int batch) {
  const TensorFile file = TensorFile::open(path);
  Feed feed;
  for (const ValueInfo& input : session.inputs()) {
    Datum& datum = feed[input.name] = file.read(input);
    const Tensor* one = std::get_if<Tensor>(&datum);
    if (one == nullptr || one->rank() == 0) continue;
    Shape shape = one->shape();
    Shape strides = one->strides();
    Shape batched = shape;
    batched[0] *= batch;
    shape.insert(shape.begin(), batch);
    strides.insert(strides.begin(), 0);
    datum = Tensor::view(one->dtype(), shape, one->data(), strides).clone().reshaped(batched);
  }
  return feed;
}

void report(const std::string& name, const std::vector<KernelTimes>& on_one,
            const std::vector<KernelTimes>& on_many, int workers, const Flags& flags) {
  if (on_one.size() != on_many.size()) fail("expected the same kernels for any number of threads");
  Cost total;
  std::map<std::string, Cost> by_name;
  for (size_t k = 0; k < on_one.size(); ++k) {
    for (Cost* cost : {&total, &by_name[on_many[k].name]})
      cost->add(on_one[k], on_many[k], workers, 1e-6 * flags.barrier_us);
  }
  fmt::print("{}, simulated on {} workers with {} us a barrier: efficiency {:.0f}%\n", name, workers,
             flags.barrier_us, 100 * total.alone / (workers * total.path));
  const auto print_row = [&](const std::string& kernel, const Cost& cost) {
    fmt::print("{:9.3f}{:9.3f}{:9.3f}{:9.3f}{:9.3f}{:6}{:6}{:7}  {}\n", 1e3 * cost.lost(workers),
               1e3 * cost.path, 1e3 * cost.alone, 1e3 * cost.work, 1e3 * cost.serial, cost.calls, cost.jobs,
               cost.tasks, kernel);
  };
  fmt::print(
      "  lost ms  path ms alone ms  work ms   serial calls  jobs  tasks  kernel, and its first node\n");
  print_row("all", total);
  std::vector<std::pair<std::string, Cost>> worst(by_name.begin(), by_name.end());
  std::ranges::sort(worst, std::greater(), [&](const auto& entry) { return entry.second.lost(workers); });
  worst.resize(std::min(worst.size(), flags.rows));
  for (const auto& [kernel, cost] : worst) print_row(fmt::format("{}  {}", kernel, cost.first_node), cost);
}

void simulate(const std::string& folder, const Flags& flags) {
  const std::string model = folder + "/model.onnx";
  const Session one = Session::from_file(model, {.threads = 1});
  const Feed feed = read_feed(one, folder + "/io.npz", flags.batch);
  for (const int workers : flags.workers) {
    const Session many = Session::from_file(model, {.threads = workers});
    Recording on_one(one, feed);
    Recording on_many(many, feed);
    for (int repeat = 0; repeat < flags.repeats; ++repeat) {
      on_one.time_a_run();
      on_many.time_a_run();
    }
    report(folder, on_one.kernels(), on_many.kernels(), workers, flags);
  }
}

int run(int argc, char** argv) {
  Flags flags;
  CLI::App app("Simulates many cores: times each task of each job on one, and finds the critical path.");
  app.option_defaults()->always_capture_default();
  app.add_option("cases", flags.cases, "Folders with model.onnx and io.npz")->required();
  app.add_option("--workers", flags.workers, "Numbers of threads, with commas between")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::PositiveNumber);
  app.add_option("--batch", flags.batch, "Copies of each input, along its first axis")
      ->check(CLI::PositiveNumber);
  app.add_option("--barrier", flags.barrier_us, "Microseconds to start and end a job")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--repeats", flags.repeats, "Runs, of which each task's median counts")
      ->check(CLI::PositiveNumber);
  app.add_option("--rows", flags.rows, "How many of the kernels that lose most to list");
  CLI11_PARSE(app, argc, argv);
  for (const std::string& folder : flags.cases) simulate(folder, flags);
  return 0;
}

}  // namespace
}  // namespace unbent::bench

int main(int argc, char** argv) try {
  return unbent::bench::run(argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
