#pragma once

#include "cli/serve/config.h"

namespace unbent::cli {

/// A model's inputs and outputs as its clients see them: what it declares, narrowed by its configuration.
class Signature {
 public:
  /// Here, shapes include the batch axis.
  struct Port : ModelConfig::Port {
    /// Whether the configuration gives its dims.
    bool is_configured = false;
    /// As ValueInfo::labels.
    std::optional<Tensor> zip_map_labels;
  };

  /// Throws Error if the configuration does not fit the model.
  Signature(const Session& session, const ModelConfig& config);

  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  /// Throws Error, listing the names, if there is none.
  const Port& output(const std::string& name) const;

  int64_t max_batch_size() const { return max_batch_size_; }
  /// Whether the first axis counts items: with a max_batch_size, and where Triton would supply one.
  bool has_batch_axis() const { return has_batch_axis_; }

  /// Checks a request against the configuration, and gives its inputs the model's shapes.
  void adapt_inputs(Feed& feed) const;
  void adapt_output(const std::string& name, Datum& value) const;

 private:
  Port make_port(const char* role, const ValueInfo& value, const ModelConfig::Port* configured) const;

  int64_t max_batch_size_;
  bool has_batch_axis_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
};

}  // namespace unbent::cli
