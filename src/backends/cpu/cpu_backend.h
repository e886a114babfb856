#pragma once

#include "backends/common/backend.h"
#include "passes/rewriter.h"

namespace unbent::cpu {

class Tuner;

/// The threads and packed weights of one session.
class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(SessionOptions options);

  /// The CPU's own rewrites, for after the portable ones.
  static void optimise(passes::Rewriter& rewriter);
  static std::string_view target();

  /// Callers take any byte but 0 for true, as NumPy's `bytes.view(bool)` and OpenCV's masks do; kernels count
  /// on 1. Replaces a Bool tensor on the host that has another byte with a copy that has none.
  void make_booleans_plain(Tensor& tensor) const;

  std::shared_ptr<const Device> device() const override { return device_; }
  Lowered lower(const Node& node, ScalarSource& sizes) override;
  const Value* grown_from(const Value* output) const override;
  Tensor resident(const Tensor& constant) override { return weights_.resident(constant); }
  WeightCache& weights() override { return weights_; }

 private:
  SessionOptions options_;
  std::shared_ptr<const Device> device_;
  WeightCache weights_;
  std::shared_ptr<Tuner> tuner_;
};

}  // namespace unbent::cpu
