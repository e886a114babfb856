#include "cli/serve/config.h"

#include <charconv>

#include "base/check.h"
#include "cli/serve/datatypes.h"
#include "cli/serve/text_message.h"

namespace unbent::cli {
namespace {

constexpr int64_t kWeekInMicroseconds = int64_t{7} * 24 * 3600 * 1000 * 1000;

/// They steer the speed and memory of Triton's backend for ONNX Runtime.
constexpr auto kIdleParameters = std::to_array<std::string_view>(
    {"inter_op_thread_count", "execution_mode", "enable_mem_arena", "enable_mem_pattern",
     "memory.enable_memory_arena_shrinkage", "cudnn_conv_algo_search", "gpu_mem_limit",
     "arena_extend_strategy", "do_copy_in_default_stream", "session.use_device_allocator_for_initializers"});

void ignore(TextMessage& message, std::initializer_list<const char*> names, ModelConfig& config) {
  for (const char* name : names) {
    if (message.skip(name)) config.ignored.emplace_back(name);
  }
}

void expect_false(TextMessage& message, const char* name) {
  if (message.boolean(name)) message.refuse(fmt::format("{} is not supported", name));
}

std::string file_name(TextMessage& message, const char* field) {
  std::string name = message.text(field).value_or("");
  if (name.find_first_of(std::string_view("/\0", 2)) != std::string::npos || name == "." || name == "..")
    fail("'{}': expected a file's name with no folder, found '{}'", field, name);
  return name;
}

void read_backend(TextMessage& root, ModelConfig& config) {
  const std::optional<std::string> platform = root.text("platform");
  const std::optional<std::string> backend = root.text("backend");
  if (platform == "tensorrt_plan" || (!platform && backend == "tensorrt")) {
    config.platform = "tensorrt_plan";
    config.backend = "tensorrt";
  }
  if (platform && platform != config.platform)
    fail("'platform': expected onnxruntime_onnx or tensorrt_plan, found '{}'", *platform);
  if (backend && backend != config.backend)
    fail("'backend': expected {}, found '{}'", platform ? config.backend : "onnxruntime or tensorrt",
         *backend);
}

ModelConfig::Port read_port(TextMessage& message, bool is_input, const ModelConfig& config) {
  ModelConfig::Port port{message.text("name").value_or("")};
  if (std::ranges::count(is_input ? config.inputs : config.outputs, port.name, &ModelConfig::Port::name) > 0)
    message.refuse(fmt::format("'{}' is listed twice", port.name));
  std::vector<std::string> types;
  types.reserve(kDatatypes.size());
  for (const auto& [name, type] : kDatatypes) types.push_back(config_type_of(type));
  if (const std::optional<std::string> type = message.word("data_type", types))
    port.dtype = kDatatypes[std::ranges::find(types, *type) - types.begin()].second;
  if (Shape dims = message.integers("dims", -1); !dims.empty()) port.dims = std::move(dims);
  if (TextMessage* reshape = message.message("reshape")) port.reshape = reshape->integers("shape", -1);
  if (port.reshape && !port.dims) message.refuse("reshape needs dims");
  expect_false(message, "is_non_linear_format_io");
  // With no batch axis, a shape tensor is sent like any other.
  if (message.boolean("is_shape_tensor") && config.max_batch_size > 0)
    message.refuse("is_shape_tensor is not supported with a max_batch_size");
  if (is_input) {
    expect_false(message, "allow_ragged_batch");
    port.is_optional = message.boolean("optional");
    port.format = message.word("format", {"FORMAT_NONE", "FORMAT_NHWC", "FORMAT_NCHW"}).value_or(port.format);
  } else {
    port.label_filename = file_name(message, "label_filename");
  }
  return port;
}

ModelConfig::VersionPolicy read_version_policy(TextMessage& message) {
  TextMessage* latest = message.message("latest");
  TextMessage* specific = message.message("specific");
  const std::array choices = {latest, specific, message.message("all")};
  if (std::ranges::count(choices, nullptr) != 2) message.refuse("expected one of latest, all and specific");
  if (latest != nullptr) return {latest->integer("num_versions", 1).value_or(1)};
  if (specific == nullptr) return {0};
  std::vector<int64_t> versions = specific->integers("versions", 1);
  if (versions.empty()) specific->refuse("expected versions");
  return {0, std::move(versions)};
}

ModelConfig::InstanceGroup read_instance_group(TextMessage& message, ModelConfig& config) {
  ModelConfig::InstanceGroup group;
  message.text("name");
  group.kind = message.word("kind", {"KIND_AUTO", "KIND_CPU", "KIND_GPU"}).value_or(group.kind);
  group.count = message.integer("count", 0, kMostThreads).value_or(0);
  if (group.count == 0) group.count = group.kind == "KIND_CPU" && config.backend == "onnxruntime" ? 2 : 1;
  group.gpus = message.integers("gpus", 0, INT32_MAX);
  if (group.kind == "KIND_CPU" && !group.gpus.empty()) message.refuse("KIND_CPU takes no gpus");
  expect_false(message, "passive");
  ignore(message, {"rate_limiter", "host_policy", "profile"}, config);
  return group;
}

ModelConfig::DynamicBatching read_batching(TextMessage& message, ModelConfig& config) {
  ModelConfig::DynamicBatching batching{
      message.integers("preferred_batch_size", 1,
                       config.max_batch_size > 0 ? config.max_batch_size : INT32_MAX),
      message.integer("max_queue_delay_microseconds", 0, kWeekInMicroseconds).value_or(0)};
  if (message.boolean("preserve_ordering")) config.ignored.emplace_back("preserve_ordering");
  for (const char* name : {"priority_levels", "default_priority_level"}) {
    if (message.integer(name, 0, INT64_MAX) > 0) message.refuse(fmt::format("{} is not supported", name));
  }
  if (TextMessage* policy = message.message("default_queue_policy")) {
    policy->word("timeout_action", {"REJECT"});
    policy->boolean("allow_timeout_override");
    batching.max_queue_size = policy->integer("max_queue_size", 0).value_or(0);
    batching.default_timeout_microseconds =
        policy->integer("default_timeout_microseconds", 0, kWeekInMicroseconds).value_or(0);
  }
  return batching;
}

void read_parameter(TextMessage& message, ModelConfig& config) {
  const std::string key = message.text("key").value_or("");
  TextMessage* holder = message.message("value");
  const std::string value = holder != nullptr ? holder->text("string_value").value_or("") : "";
  config.parameters[key] = value;
  if (key == "intra_op_thread_count") {
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), config.threads);
    if (error != std::errc() || *end != '\0' || config.threads < 0)
      message.refuse(fmt::format("{}: expected a count, found '{}'", key, value));
  } else if (key == "join_lengths") {
    if (value != "true" && value != "false")
      message.refuse(fmt::format("{}: expected true or false, found '{}'", key, value));
    config.joins_lengths = value == "true";
  } else if (std::ranges::count(kIdleParameters, key) > 0) {
    config.ignored.push_back(key);
  } else {
    message.refuse(fmt::format("'{}' is not supported", key));
  }
}

}  // namespace

ModelConfig parse_config(std::string_view text, const std::string& model_name) {
  TextMessage root = TextMessage::parse(text);
  ModelConfig config;
  if (const std::string name = root.text("name").value_or(model_name); name != model_name)
    fail("'name': expected '{}', as its folder is named, found '{}'", model_name, name);
  read_backend(root, config);
  if (const std::optional<std::string> runtime = root.text("runtime"))
    fail("'runtime': expected none, found '{}'", *runtime);
  config.default_model_filename = file_name(root, "default_model_filename");
  config.max_batch_size = root.integer("max_batch_size", 0).value_or(0);
  for (TextMessage* input : root.messages("input")) config.inputs.push_back(read_port(*input, true, config));
  for (TextMessage* output : root.messages("output"))
    config.outputs.push_back(read_port(*output, false, config));
  if (TextMessage* policy = root.message("version_policy"))
    config.version_policy = read_version_policy(*policy);
  for (TextMessage* group : root.messages("instance_group"))
    config.instance_groups.push_back(read_instance_group(*group, config));
  if (TextMessage* batching = root.message("dynamic_batching"))
    config.dynamic_batching = read_batching(*batching, config);
  for (TextMessage* parameter : root.messages("parameters")) read_parameter(*parameter, config);
  if (TextMessage* policy = root.message("model_transaction_policy")) expect_false(*policy, "decoupled");
  ignore(root, {"optimization", "model_warmup", "response_cache", "metric_tags", "model_metrics"}, config);
  root.expect_all_read();
  return config;
}

}  // namespace unbent::cli
