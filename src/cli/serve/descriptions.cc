#include "cli/serve/descriptions.h"

#include <cmath>

#include "cli/json.h"
#include "cli/labels.h"
#include "cli/serve/datatypes.h"

namespace unbent::cli {
namespace {

Json declared(const std::vector<Signature::Port>& ports) {
  Json list = Json::array();
  for (const Signature::Port& port : ports) {
    list.push_back({{"name", port.name},
                    {"datatype", datatype_of(port.dtype)},
                    {"shape", port.dims.value_or(Shape{-1})}});
    if (port.zip_map_labels) list.back()["parameters"]["labels"] = labels_to_json(*port.zip_map_labels);
  }
  return list;
}

Json configured(const Signature& signature, bool are_inputs) {
  const auto past_the_batch = [&](const Shape& shape) {
    return Shape(shape.begin() + (signature.max_batch_size() > 0 ? 1 : 0), shape.end());
  };
  Json list = Json::array();
  for (const Signature::Port& port : are_inputs ? signature.inputs() : signature.outputs()) {
    Json entry{{"name", port.name},
               {"data_type", config_type_of(port.dtype)},
               {"dims", port.dims ? past_the_batch(*port.dims) : Shape{-1}},
               {"is_shape_tensor", false}};
    if (port.reshape) entry["reshape"]["shape"] = past_the_batch(*port.reshape);
    entry.update(
        are_inputs
            ? Json{{"format", port.format}, {"allow_ragged_batch", false}, {"optional", port.is_optional}}
            : Json{{"label_filename", port.label_filename}});
    list.push_back(entry);
  }
  return list;
}

Json to_json(const ModelConfig::VersionPolicy& policy) {
  if (!policy.specific.empty()) return {{"specific", {{"versions", policy.specific}}}};
  if (policy.latest == 0) return {{"all", Json::object()}};
  return {{"latest", {{"num_versions", policy.latest}}}};
}

Json to_json(const ModelConfig::DynamicBatching& batching) {
  return {{"preferred_batch_size", batching.preferred_batch_size},
          {"max_queue_delay_microseconds", batching.max_queue_delay_microseconds},
          {"preserve_ordering", false},
          {"priority_levels", 0},
          {"default_priority_level", 0},
          {"default_queue_policy",
           {{"timeout_action", "REJECT"},
            {"default_timeout_microseconds", batching.default_timeout_microseconds},
            {"allow_timeout_override", true},
            {"max_queue_size", batching.max_queue_size}}}};
}

Json to_json(const Duration& duration) {
  return {{"count", duration.count}, {"ns", std::llround(1e9 * duration.seconds)}};
}

Json with_compute(Json object, const ComputeDurations& durations) {
  object["compute_input"] = to_json(durations.input);
  object["compute_infer"] = to_json(durations.infer);
  object["compute_output"] = to_json(durations.output);
  return object;
}

Json statistics_of(const ServedModel& model) {
  const Counters counters = model.statistics.counters();
  Json batches = Json::array();
  int64_t executions = 0;
  for (const auto& [size, durations] : counters.by_batch_size) {
    batches.push_back(with_compute({{"batch_size", size}}, durations));
    executions += durations.infer.count;
  }
  const Json requests{{"success", to_json(counters.success)},
                      {"fail", to_json(counters.failure)},
                      {"queue", to_json(counters.queue)},
                      {"cache_hit", to_json(Duration())},
                      {"cache_miss", to_json(Duration())}};
  return {{"name", model.id.name},
          {"version", std::to_string(model.id.version)},
          {"last_inference", counters.last_request},
          {"inference_count", counters.items},
          {"execution_count", executions},
          {"inference_stats", with_compute(requests, counters.by_request)},
          {"response_stats", Json::object()},
          {"batch_stats", batches},
          {"memory_usage", Json::array()}};
}

}  // namespace

std::string format_metadata(const ServedModel& model, const ServedModels& versions) {
  Json numbers = Json::array();
  for (const auto& version : versions) numbers.push_back(std::to_string(version->id.version));
  return to_text({{"name", model.id.name},
                  {"versions", numbers},
                  {"platform", model.id.is_versioned ? model.config.platform : "onnx_onnxv1"},
                  {"inputs", declared(model.signature.inputs())},
                  {"outputs", declared(model.signature.outputs())}});
}

std::string format_config(const ServedModel& model) {
  const ModelConfig& config = model.config;
  Json json{{"name", model.id.name},
            {"platform", config.platform},
            {"backend", config.backend},
            {"version_policy", to_json(config.version_policy)},
            {"max_batch_size", model.signature.max_batch_size()},
            {"input", configured(model.signature, true)},
            {"output", configured(model.signature, false)},
            {"batch_input", Json::array()},
            {"batch_output", Json::array()},
            {"instance_group", Json::array()},
            {"default_model_filename", config.default_model_filename},
            {"parameters", Json::object()}};
  for (const ModelConfig::InstanceGroup& group : config.instance_groups) {
    json["instance_group"].push_back(
        {{"name", model.id.name + '_' + std::to_string(json["instance_group"].size())},
         {"kind", group.kind},
         {"count", group.count},
         {"gpus", group.gpus}});
  }
  if (config.dynamic_batching) json["dynamic_batching"] = to_json(*config.dynamic_batching);
  for (const auto& [key, value] : config.parameters) json["parameters"][key]["string_value"] = value;
  return to_text(json);
}

std::string format_statistics(const ServedModels& models) {
  Json list = Json::array();
  for (const auto& model : models) list.push_back(statistics_of(*model));
  return to_text({{"model_stats", list}});
}

std::string format_index(const std::vector<Repository::Entry>& entries, bool only_ready) {
  Json list = Json::array();
  for (const Repository::Entry& entry : entries) {
    if (only_ready && !entry.is_ready) continue;
    Json& item = list.emplace_back(Json{{"name", entry.name}});
    if (entry.version != 0) item["version"] = std::to_string(entry.version);
    item["state"] = entry.is_ready ? "READY" : "UNAVAILABLE";
    if (!entry.is_ready) item["reason"] = entry.reason;
  }
  return to_text(list);
}

}  // namespace unbent::cli
