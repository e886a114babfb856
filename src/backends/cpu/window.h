#pragma once

#include "backends/common/window.h"
#include "kernels/cpu/geometry.h"

namespace unbent::cpu {

/// Of a window that has a kernel.
inline constexpr size_t kMostAxes = 3;

/// For a window of up to three axes, over the call's first input.
inline kernels::Geometry geometry_of(const LoweredWindow& window, const Call& call) {
  kernels::WindowAxis axes[3];
  window.bind(call, call.input(0), axes);
  return {call.input(0).dim(0), axes[0], axes[1], axes[2]};
}

}  // namespace unbent::cpu
