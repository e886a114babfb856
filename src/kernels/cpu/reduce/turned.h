#pragma once

#include <optional>

#include "kernels/cpu/reduce/panels.h"
#include "kernels/cpu/strided.h"

namespace unbent::kernels {

/// Fibres that would leave most lanes of a vector idle: short rows, or a few columns such as x, y and z. They
/// are transposed on their way to a kernel, and its results on their way out. Short ones become many columns,
/// a block at a time, and long ones become rows.
class TurnedFibres {
 public:
  static constexpr size_t kMostOutputs = 2;

  /// Dense, with one element for each fibre or else the input's shape.
  struct Output {
    void* data;
    int64_t element_size;
  };

  using Kernel = FunctionRef<void(const Panel& panel, const void* in, std::span<void* const> outputs)>;

  /// Nothing if there is no gain, or an array is not dense. The kernel is as quick as it is on rows longer
  /// than `longest_row`.
  static std::optional<TurnedFibres> of(const Strided& in, Extents out_strides, AxisSet axes, bool reduces,
                                        int64_t longest_row);

  /// The kernel's are like this one, but for their width.
  Panel panel() const { return panel_for(block_); }

  void run(const void* in, std::span<const Output> outputs, ThreadPool& pool, Kernel kernel) const;

 private:
  Panel panel_for(int64_t cells) const;

  /// The input is [outer, length, inner], and a *cell* is what it has at one index of the first.
  int64_t outer_, length_, inner_;
  int64_t element_size_;
  bool reduces_;
  /// The cells that are turned together; 1 if the fibres become rows.
  int64_t block_;
};

}  // namespace unbent::kernels
