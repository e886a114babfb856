#pragma once

#include "backends/cpu/lowering.h"
#include "kernels/cpu/conv/geometry.h"
#include "ops/window.h"

namespace unbent::cpu {

/// A window whose pads are in registers.
class LoweredWindow {
 public:
  LoweredWindow(const ops::Window& window, ScalarSource& sizes)
      : size_(window.size),
        strides_(window.strides),
        dilations_(window.dilations),
        before_(sizes.scalars(window.pad_before)),
        after_(sizes.scalars(window.pad_after)) {}

  kernels::Geometry bind(const Call& call) const {
    kernels::Geometry geometry{call.output().dim(0)};
    kernels::WindowAxis* axes[] = {&geometry.z, &geometry.y, &geometry.x};
    for (size_t i = 0; i < size_.size(); ++i) {
      *axes[std::size(axes) - size_.size() + i] = {
          call.input(0).shape()[i + 1], call.output().shape()[i + 1], size_[i], strides_[i], dilations_[i],
          call.size(before_[i]),        call.size(after_[i])};
    }
    return geometry;
  }

 private:
  Shape size_;
  Shape strides_;
  Shape dilations_;
  std::vector<Scalar> before_;
  std::vector<Scalar> after_;
};

}  // namespace unbent::cpu
