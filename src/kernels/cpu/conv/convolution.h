#pragma once

#include "kernels/cpu/geometry.h"
#include "kernels/cpu/product/epilogue.h"
#include "kernels/cpu/product/formats/choice.h"

namespace unbent::kernels {

/// Dense weights, in ONNX's order.
struct Filter {
  const float* weights = nullptr;
  int64_t groups = 1;
  /// Channels of one group.
  int64_t inputs = 0;
  int64_t outputs = 0;
  int64_t taps = 1;
  /// Whether its windows are 3x3 and will move by one pixel. It bears only on speed.
  bool is_3x3 = false;
  /// Whether it is packed for a single run, which would not repay the clearing of a huge page.
  bool is_used_once = false;
};

enum class ConvMethod : uint8_t { Direct, Winograd2, Winograd4, FreshWinograd4 };

/// A channels-last convolution, with its weights packed. Any number of threads may run it at once.
class Convolution {
 public:
  /// Weights are [groups * outputs, inputs, taps]; each output channel is multiplied by its scale, if any.
  Convolution(const Filter& filter, const float* scales, const Shortcuts& shortcuts, ThreadPool& pool);

  /// The format of the direct method's weights.
  std::string_view format() const { return groups_.empty() ? depthwise_.name() : groups_[0]->name(); }

  /// The methods that can compute this geometry; the one that a cost model favours is first.
  std::vector<ConvMethod> methods(const Geometry& geometry) const;
  ConvMethod best_method(const Geometry& geometry) const;

  /// Each output pixel is a row of the epilogue.
  void run(ConvMethod method, const float* images, const Geometry& geometry, const Epilogue& epilogue,
           ThreadPool& pool) const;

  /// For a filter of one group, or with one input and one output in each: computes only `pixels`, directly.
  /// `epilogue` starts at the first.
  void run_part(const float* images, const Geometry& geometry, Interval pixels, const Epilogue& epilogue,
                ThreadPool& pool) const;

 private:
  struct Transformed;

  void pack_for_one_run(const Filter& filter, const float* scales, ThreadPool& pool);
  bool is_depthwise() const;
  bool offers(ConvMethod method, const Geometry& geometry) const;
  void run_direct(const float* images, const Geometry& geometry, const Epilogue& epilogue,
                  ThreadPool& pool) const;
  void run_depthwise(const float* images, const Geometry& geometry, const Epilogue& epilogue,
                     ThreadPool& pool) const;
  void run_winograd(ConvMethod method, const float* images, const Geometry& geometry,
                    const Epilogue& epilogue, ThreadPool& pool) const;

  Filter filter_;
  bool half_;
  bool allows_winograd_ = false;
  /// Rows are [taps, inputs]: of all groups if the convolution is depthwise, else of each.
  Float32Weights depthwise_;
  std::vector<std::unique_ptr<const PackedWeights>> groups_;
  /// The panels of `groups_`, if the filter is used once.
  std::shared_ptr<std::byte> panels_;
  /// Winograd's weights are several times larger, so they are made only once a geometry needs them.
  std::shared_ptr<Transformed> transformed_;
};

}  // namespace unbent::kernels
