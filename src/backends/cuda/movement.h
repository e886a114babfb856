#pragma once

#include "backends/cuda/lowering.h"

namespace unbent::cuda {

/// Points `part` at the box of that shape within `whole`, whose first element has the index `corner`.
void view_box(const View& whole, const Strides& corner, Extents shape, View& part);

/// GatherND and ScatterND with no reduction, on views. `site` must outlive the run.
void gather_nd(const Call& call, const View& data, const View& indices, int batch_axes, const View& out,
               const std::string& site);
void scatter_nd(const Call& call, const View& data, const View& indices, const View& updates,
                const std::string& site);

}  // namespace unbent::cuda
