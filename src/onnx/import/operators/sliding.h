#pragma once

#include "onnx/import/operators/reading.h"
#include "ops/window.h"

// What convolutions and pools share. Tensors here are in ONNX's layout: [N, C, spatial...].

namespace unbent::onnx {

/// The sizes of the axes after the first two.
Dims spatial_sizes(const Value* x);

/// Those of `weights` as constants, which "kernel_shape" must agree with.
Shape kernel_size(const Context& c, const Value* weights);

/// The attributes "strides", "dilations" and "pads" of a window of this size.
ops::Window explicit_window(const Context& c, Shape size);

/// As `explicit_window`, with the pads that "auto_pad" asks for around an input of these spatial sizes.
ops::Window read_window(const Context& c, Shape size, const Dims& spatial);

/// From the first to the last cell that the window covers on an axis.
int64_t reach(const ops::Window& window, size_t axis);

/// How many times the window fits along each padded axis.
Dims window_positions(const ops::Window& window, const Dims& spatial);

/// What AveragePool, with the attributes of this node, makes of `x`.
Expr average_pooled(const Context& c, const Expr& x);

}  // namespace unbent::onnx
