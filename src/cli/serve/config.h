#pragma once

#include <unbent/session.h>

namespace unbent::cli {

inline constexpr int kMostThreads = 4096;

/// What we take from Triton's config.pbtxt. The defaults are those of a model that has none.
struct ModelConfig {
  /// Shapes leave out the batch axis if `max_batch_size` is set, and have -1 for an open size.
  struct Port {
    std::string name;
    std::optional<DType> dtype;
    std::optional<Shape> dims;
    /// The model's shape, where it is not that of requests and replies.
    std::optional<Shape> reshape;
    std::string format = "FORMAT_NONE";
    bool is_optional = false;
    std::string label_filename;
    /// The lines of that file, once they have been read.
    std::vector<std::string> labels;
  };

  struct VersionPolicy {
    /// How many, unless some are `specific`. 0 means all.
    int64_t latest = 1;
    std::vector<int64_t> specific;
  };

  struct InstanceGroup {
    std::string kind = "KIND_AUTO";
    int64_t count = 1;
    std::vector<int64_t> gpus;
  };

  struct DynamicBatching {
    std::vector<int64_t> preferred_batch_size;
    int64_t max_queue_delay_microseconds = 0;
    /// 0 means no limit, in both.
    int64_t max_queue_size = 0;
    int64_t default_timeout_microseconds = 0;
  };

  std::string platform = "onnxruntime_onnx";
  std::string backend = "onnxruntime";
  std::string default_model_filename;
  int64_t max_batch_size = 0;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  VersionPolicy version_policy;
  std::vector<InstanceGroup> instance_groups;
  std::optional<DynamicBatching> dynamic_batching;
  std::map<std::string, std::string> parameters;
  /// From the parameters. 0 leaves it to the command line.
  int threads = 0;
  bool joins_lengths = true;
  /// The settings that were given and have no effect. None of them could change an answer.
  std::vector<std::string> ignored;
};

/// Throws Error, with its line and name, for a setting that is wrong or not supported.
ModelConfig parse_config(std::string_view text, const std::string& model_name);

}  // namespace unbent::cli
