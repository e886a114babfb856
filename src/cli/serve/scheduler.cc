#include "cli/serve/scheduler.h"

#include <algorithm>

#include "cli/model.h"

namespace unbent::cli {
namespace {

constexpr const char* kTooLate = "the request's time ran out before it could run";

/// The size of axis 0 that all inputs share, or 0.
int64_t rows_of(const Feed& feed) {
  int64_t rows = 0;
  for (const auto& [name, value] : feed) {
    const auto& tensor = std::get<Tensor>(value);
    if (tensor.rank() == 0 || tensor.count() == 0 || (rows != 0 && rows != tensor.shape()[0])) return 0;
    rows = tensor.shape()[0];
  }
  return rows;
}

bool have_like_rows(const Feed& first, const Feed& second) {
  return std::ranges::equal(first, second, [](const auto& a, const auto& b) {
    const auto& x = std::get<Tensor>(a.second);
    const auto& y = std::get<Tensor>(b.second);
    return a.first == b.first && x.dtype() == y.dtype() &&
           std::ranges::equal(std::span(x.shape()).subspan(1), std::span(y.shape()).subspan(1));
  });
}

/// Strings stay with the parts, which outlive the result.
Tensor join_rows(const std::vector<Tensor>& parts, int64_t rows) {
  Shape shape = parts.front().shape();
  shape[0] = rows;
  Tensor whole(parts.front().dtype(), shape);
  std::byte* to = whole.data();
  for (const Tensor& part : parts) to = std::copy_n(part.data(), part.bytes(), to);
  return whole;
}

Tensor some_rows(const Tensor& whole, int64_t first, int64_t count) {
  Shape shape = whole.shape();
  const size_t row_bytes = whole.bytes() / shape[0];
  shape[0] = count;
  return Tensor::view(whole.dtype(), shape, whole.data() + first * row_bytes, {}, whole.owner());
}

}  // namespace

Scheduler::Scheduler(Session session, const Options& options)
    : session_(std::move(session)), batch_rows_(options.batch_rows), workers_(options.workers) {
  for (std::jthread& worker : workers_)
    worker = std::jthread([this](const std::stop_token& stop) { work(stop); });
}

std::vector<Datum> Scheduler::run(const Feed& feed, const std::vector<std::string>& outputs,
                                  double deadline) {
  const auto job = std::make_shared<Job>(Job{&feed, &outputs, deadline});
  std::future<std::vector<Datum>> result = job->result.get_future();
  {
    const std::lock_guard lock(mutex_);
    waiting_.push_back(job);
  }
  has_work_.notify_one();
  if (result.wait_for(std::chrono::duration<double>(deadline - now())) == std::future_status::timeout) {
    const std::lock_guard lock(mutex_);
    if (std::erase(waiting_, job) > 0) throw Cancelled(kTooLate);
  }
  return result.get();
}

Scheduler::Batch Scheduler::take(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  if (!has_work_.wait(lock, stop, [this] { return !waiting_.empty(); })) return {};
  Batch batch{waiting_.front()};
  waiting_.pop_front();
  const Job& first = *batch.front();
  int64_t rows = rows_of(*first.feed);
  for (auto job = waiting_.begin(); rows > 0 && rows < batch_rows_ && job != waiting_.end();) {
    const int64_t more = rows_of(*(*job)->feed);
    if (more > 0 && rows + more <= batch_rows_ && *(*job)->outputs == *first.outputs &&
        have_like_rows(*(*job)->feed, *first.feed)) {
      rows += more;
      batch.push_back(*job);
      job = waiting_.erase(job);
    } else {
      ++job;
    }
  }
  return batch;
}

std::vector<Datum> Scheduler::run_until(const Feed& feed, const std::vector<std::string>& outputs,
                                        double deadline) {
  const double left = deadline - now();
  if (left <= 0) throw Cancelled(kTooLate);
  ++runs_;
  return session_.run(feed, outputs, {.timeout_seconds = left});
}

/// False leaves each job to run alone, so that one request's fault or deadline is no other's.
bool Scheduler::run_together(const Batch& batch) {
  std::map<std::string, std::vector<Tensor>> parts;
  int64_t rows = 0;
  for (const auto& job : batch) {
    rows += rows_of(*job->feed);
    for (const auto& [name, value] : *job->feed) parts[name].push_back(std::get<Tensor>(value));
  }
  std::vector<Datum> outputs;
  try {
    Feed feed;
    for (const auto& [name, tensors] : parts) feed[name] = join_rows(tensors, rows);
    outputs = run_until(feed, *batch.front()->outputs, batch.front()->deadline);
  } catch (const std::exception&) {
    return false;
  }
  const auto has_the_rows = [rows](const Datum& output) {
    const auto* tensor = std::get_if<Tensor>(&output);
    return tensor != nullptr && tensor->rank() > 0 && tensor->shape()[0] == rows;
  };
  if (!std::ranges::all_of(outputs, has_the_rows)) return false;
  int64_t first = 0;
  for (const auto& job : batch) {
    const int64_t count = rows_of(*job->feed);
    std::vector<Datum> share = outputs;
    for (Datum& output : share) output = some_rows(std::get<Tensor>(output), first, count);
    job->result.set_value(std::move(share));
    first += count;
  }
  return true;
}

void Scheduler::work(const std::stop_token& stop) {
  for (Batch batch = take(stop); !batch.empty(); batch = take(stop)) {
    std::ranges::stable_sort(batch, {}, [](const auto& job) { return job->deadline; });
    if (batch.size() == 1 || !run_together(batch)) {
      for (const auto& job : batch) {
        try {
          job->result.set_value(run_until(*job->feed, *job->outputs, job->deadline));
        } catch (...) {
          job->result.set_exception(std::current_exception());
        }
      }
    }
    batch.clear();  // or its outputs would stay until the next request
  }
}

}  // namespace unbent::cli
