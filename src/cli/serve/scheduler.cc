#include "cli/serve/scheduler.h"

#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "base/elements.h"
#include "cli/model.h"
#include "cli/serve/batching.h"
#include "cli/serve/joining.h"
#include "cli/serve/protocol.h"

namespace unbent::cli {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr const char* kTooLate = "the request's time ran out before it could run";

/// Padding may cost as much as any position. A batch may have this many, or an eighth of its real ones.
constexpr int64_t kFreePadding = 64;

/// Whether they differ only in their rows and, if there is `batching`, in their length.
bool are_alike(const Feed& first, const Feed& second, const Batching* batching) {
  return std::ranges::equal(first, second, [&](const auto& a, const auto& b) {
    const auto& x = std::get<Tensor>(a.second);
    const auto& y = std::get<Tensor>(b.second);
    if (a.first != b.first || x.dtype() != y.dtype() || x.rank() != y.rank()) return false;
    for (int axis = 1; axis < x.rank(); ++axis) {
      if (x.shape()[axis] != y.shape()[axis] &&
          (batching == nullptr || !is_length_axis(*batching, a.first, axis)))
        return false;
    }
    return true;
  });
}

bool has_nan(const Datum& answer) {
  const auto& tensor = std::get<Tensor>(answer);
  return is_float(tensor.dtype()) &&
         std::ranges::any_of(to_reals(tensor), [](double value) { return std::isnan(value); });
}

}  // namespace

Scheduler::Scheduler(const std::vector<Session>& instances, Options options, Statistics& statistics)
    : options_(std::move(options)), statistics_(statistics) {
  if (options_.batch_rows > 1) batching_ = instances.front().inspect().batching;
  for (const auto& [name, output] : batching_.outputs) {
    if (!output.joins_rows)
      fmt::print(stderr, "unbent: model '{}': output '{}': {}\n", options_.name, name, output.summary);
  }
  for (const Session& session : instances)
    workers_.emplace_back([this, session](const std::stop_token& stop) { work(session, stop); });
}

std::vector<Datum> Scheduler::run(const Feed& feed, const std::vector<std::string>& outputs,
                                  double deadline) {
  const int64_t rows = rows_of(feed);
  const bool joins = rows > 0 && may_join_rows(batching_, feed, outputs);
  const int64_t length = joins && options_.joins_lengths ? paddable_length(batching_, feed, outputs) : 0;
  const auto job = std::make_shared<Job>(Job{&feed, &outputs, deadline, now(), rows, joins, length});
  std::future<std::vector<Datum>> result = job->result.get_future();
  {
    const std::lock_guard lock(mutex_);
    if (options_.most_waiting > 0 && std::ssize(waiting_) >= options_.most_waiting)
      throw HttpError(429,
                      fmt::format("the model's queue is at its max_queue_size, {}", options_.most_waiting));
    waiting_.push_back(job);
    ++arrivals_;
  }
  has_work_.notify_one();
  double patience = deadline - now();
  if (options_.longest_wait_seconds > 0) patience = std::min(patience, options_.longest_wait_seconds);
  if (result.wait_for(Seconds(patience)) == std::future_status::timeout) {
    const std::lock_guard lock(mutex_);
    if (std::erase(waiting_, job) > 0) throw Cancelled(kTooLate);
  }
  return result.get();
}

bool Scheduler::can_join(const Batch& batch, const Job& job) const {
  if (!job.joins || *job.outputs != *batch.front()->outputs) return false;
  const auto is_alike = [&](const auto& other) { return are_alike(*job.feed, *other->feed, nullptr); };
  if (std::ranges::all_of(batch, is_alike)) return true;
  if (job.length == 0 || !are_alike(*job.feed, *batch.front()->feed, &batching_)) return false;
  int64_t rows = job.rows;
  int64_t longest = job.length;
  int64_t positions = job.rows * job.length;
  for (const auto& other : batch) {
    if (other->length == 0) return false;
    rows += other->rows;
    longest = std::max(longest, other->length);
    positions += other->rows * other->length;
  }
  return rows * longest - positions <= std::max(kFreePadding, positions / 8);
}

std::pair<Scheduler::Batch, bool> Scheduler::gather() const {
  Batch batch;
  int64_t rows = 0;
  size_t preferred = 0;
  bool is_full = false;
  for (auto job = waiting_.begin(); job != waiting_.end() && !is_full; ++job) {
    if (!batch.empty() && !can_join(batch, **job)) continue;
    if (batch.empty() || rows + (*job)->rows <= options_.batch_rows) batch.push_back(*job);
    rows += (*job)->rows;
    is_full = !batch.front()->joins || rows >= options_.batch_rows;
    if (batch.back() == *job && std::ranges::count(options_.preferred_rows, rows) > 0)
      preferred = batch.size();
  }
  if (preferred > 0) batch.resize(preferred);
  return {std::move(batch), is_full || preferred > 0};
}

Scheduler::Batch Scheduler::take(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (has_work_.wait(lock, stop, [this] { return !waiting_.empty(); })) {
    auto [batch, is_complete] = gather();
    double start = batch.front()->arrival + options_.delay_seconds;
    // No request spends more than half of its time on waiting for company.
    for (const auto& job : batch) start = std::min(start, (job->arrival + job->deadline) / 2);
    if (is_complete || start <= now()) {
      for (const auto& job : batch) std::erase(waiting_, job);
      if (!waiting_.empty()) has_work_.notify_one();
      return std::move(batch);
    }
    has_work_.wait_for(lock, stop, Seconds(start - now()),
                       [this, seen = arrivals_] { return arrivals_ != seen; });
  }
  return {};
}

std::vector<Datum> Scheduler::run_until(const Session& session, const Feed& feed, const Job& job) {
  const double left = job.deadline - now();
  if (left <= 0) throw Cancelled(kTooLate);
  statistics_.update([](Counters& counters) { ++counters.runs; });
  return session.run(feed, *job.outputs, {.timeout_seconds = left});
}

Scheduler::Answers Scheduler::share_out(const Batch& batch, const std::vector<Datum>& outputs) const {
  int64_t rows = 0;
  int64_t longest = 0;
  for (const auto& job : batch) {
    rows += job->rows;
    longest = std::max(longest, job->length);
  }
  Answers answers;
  int64_t first = 0;
  for (const auto& job : batch) {
    std::vector<Datum>& answer = answers.emplace_back();
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto* whole = std::get_if<Tensor>(&outputs[i]);
      if (whole == nullptr || whole->rank() == 0 || whole->shape()[0] != rows)
        fail("an output lacks the rows");
      Shape shape = whole->shape();
      shape.front() = job->rows;
      const bool is_padded = job->length != 0 && job->length != longest;
      if (is_padded) {
        for (const int axis : batching_.outputs.at((*job->outputs)[i]).length_axes)
          shape.at(axis) = job->length;
      }
      answer.emplace_back(corner_of(*whole, first, shape));
      // The proof's bounds are for the model's own dtypes. In a GPU's half floats, padding might overflow.
      if (is_padded && has_nan(answer.back())) fail("a padded request got NaN");
    }
    first += job->rows;
  }
  return answers;
}

void Scheduler::execute(const Session& session, const Batch& batch) {
  const double start = now();
  std::vector<const Feed*> feeds;
  for (const auto& job : batch) feeds.push_back(job->feed);
  const Feed feed = batch.size() > 1 ? join_rows(feeds) : *feeds.front();
  const bool is_padded =
      std::ranges::any_of(batch, [&](const auto& job) { return !are_alike(*job->feed, feed, nullptr); });
  if (batch.size() > 1 &&
      !(is_padded ? batching_.covers_lengths(feed) : may_join_rows(batching_, feed, *batch.front()->outputs)))
    fail("the batch has sizes that the proof does not cover");
  const double joined = now();
  std::vector<Datum> outputs = run_until(session, feed, *batch.front());
  const double ran = now();
  Answers answers = batch.size() > 1 ? share_out(batch, outputs) : Answers{std::move(outputs)};
  const double end = now();

  statistics_.update([&](Counters& counters) {
    const auto add_to = [&](ComputeDurations& durations) {
      durations.input.add(joined - start);
      durations.infer.add(ran - joined);
      durations.output.add(end - ran);
    };
    int64_t items = 0;
    for (const auto& job : batch) {
      items += options_.rows_are_items ? std::max<int64_t>(job->rows, 1) : 1;
      counters.queue.add(start - job->arrival);
      add_to(counters.by_request);
    }
    counters.items += items;
    add_to(counters.by_batch_size[items]);
  });
  for (size_t i = 0; i < batch.size(); ++i) batch[i]->result.set_value(std::move(answers[i]));
}

void Scheduler::work(const Session& session, const std::stop_token& stop) {
  const auto attempt = [&](const Batch& batch) -> std::exception_ptr {
    try {
      execute(session, batch);
      return nullptr;
    } catch (...) {
      return std::current_exception();
    }
  };
  for (Batch batch = take(stop); !batch.empty(); batch = take(stop)) {
    std::ranges::stable_sort(batch, {}, [](const auto& job) { return job->deadline; });
    // After a failure each runs alone, so that one request's fault or deadline is no other's.
    if (batch.size() == 1 || attempt(batch)) {
      for (const auto& job : batch) {
        if (const std::exception_ptr error = attempt({job})) job->result.set_exception(error);
      }
    }
    batch.clear();  // or its outputs would stay until the next request
  }
}

}  // namespace unbent::cli
