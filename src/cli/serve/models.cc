#include "cli/serve/models.h"

namespace unbent::cli {
namespace {

Scheduler::Options options_for(const ServedModel& model, int64_t batch_rows) {
  const auto batching = model.config.dynamic_batching.value_or(ModelConfig::DynamicBatching());
  if (batch_rows == 0 && model.config.dynamic_batching) batch_rows = model.signature.max_batch_size();
  return {.name = model.id.name,
          .batch_rows = batch_rows,
          .preferred_rows = batching.preferred_batch_size,
          .delay_seconds = 1e-6 * static_cast<double>(batching.max_queue_delay_microseconds),
          .joins_lengths = model.config.joins_lengths,
          .most_waiting = batching.max_queue_size,
          .longest_wait_seconds = 1e-6 * static_cast<double>(batching.default_timeout_microseconds),
          .rows_are_items = batch_rows > 0 || model.signature.has_batch_axis()};
}

}  // namespace

ServedModel::ServedModel(Identity identity, const ModelConfig& config, const std::vector<Session>& instances,
                         int64_t batch_rows)
    : id(std::move(identity)),
      config(config),
      signature(instances.front(), config),
      scheduler(instances, options_for(*this, batch_rows), statistics) {}

}  // namespace unbent::cli
