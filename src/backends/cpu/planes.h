#pragma once

#include "backends/cpu/lowering.h"
#include "kernels/cpu/conv/plane_bands.h"
#include "kernels/cpu/move/copy.h"
#include "passes/rewriter.h"

// Windows slide over channels-last images. One that stands alone in a channels-first graph can save both its
// transposes, if its kernel can work on planes.

namespace unbent::cpu {

/// Whether the node's first input comes from a channels-first tensor, and its first output goes only to one.
bool stands_between_transposes(const Node& node);

/// Has the element-wise work after a lone window, such as a cast, follow the transpose after it.
void isolate_windows(passes::Rewriter& rewriter);

/// Has the first input come as it lies, and the first output lie channels-first.
void keep_in_planes(const Node& node, Lowered& lowered);

/// The call's first input as a dense channels-first array.
kernels::Densified planes_of(Call& call);

/// For a view of channels-last images, whose elements lie channels-first at `data`.
kernels::ImagePlanes image_planes(const View& images, const void* data);

}  // namespace unbent::cpu
