#pragma once

#include "backends/common/lowered.h"
#include "ops/linear.h"

namespace unbent {

/// A window whose pads are in registers.
class LoweredWindow {
 public:
  LoweredWindow(const Node& node, const ops::Window& window, ScalarSource& sizes)
      : size_(window.size),
        strides_(window.strides),
        dilations_(window.dilations),
        before_(sizes.scalars(window.pad_before)),
        after_(sizes.scalars(window.pad_after)),
        output_(sizes.scalars(node.output()->shape())) {}

  /// Describes, in the last of `axes`, how it slides over `x` to give the node's whole output.
  template <class Axis, size_t kCount>
  void bind(const Call& call, const View& x, Axis (&axes)[kCount]) const {
    for (size_t i = 0; i < size_.size(); ++i) {
      axes[kCount - size_.size() + i] = {
          x.shape()[i + 1],      call.size(output_[i + 1]), size_[i], strides_[i], dilations_[i],
          call.size(before_[i]), call.size(after_[i])};
    }
  }

 private:
  Shape size_;
  Shape strides_;
  Shape dilations_;
  std::vector<Scalar> before_;
  std::vector<Scalar> after_;
  std::vector<Scalar> output_;
};

/// What the three ops that convolve have in common.
inline ops::FusedConv as_fused(const Node& node) {
  if (const auto* conv = node.as<ops::Conv>()) return {conv->window, conv->groups, false};
  if (const auto* conv = node.as<ops::ConvTranspose>()) return {conv->window, conv->groups, true};
  return *node.as<ops::FusedConv>();
}

}  // namespace unbent
