#pragma once

#include "backends/cuda/lowering.h"

namespace unbent::cuda {

/// Points `part` at the box of that shape within `whole`, whose first element has the index `corner`.
void view_box(const View& whole, const Strides& corner, Extents shape, View& part);

/// Copies that do not depend on one another. Small ones share a launch.
class CopyGroup {
 public:
  explicit CopyGroup(const Call& call) : stream_(stream_of(call)) {}

  /// Of `part` into `whole`, from `start` along an axis on.
  void add(const View& part, const View& whole, int axis, int64_t start);
  /// Those that are left.
  void launch();

 private:
  const Stream& stream_;
  Copies pending_{};
  int count_ = 0;
};

/// GatherND and ScatterND with no reduction, on views. `site` must outlive the run.
void gather_nd(const Call& call, const View& data, const View& indices, int batch_axes, const View& out,
               const std::string& site);
void scatter_nd(const Call& call, const View& data, const View& indices, const View& updates,
                const std::string& site);

}  // namespace unbent::cuda
