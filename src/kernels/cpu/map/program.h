#pragma once

#include <optional>
#include <span>

#include "kernels/cpu/map/steps.h"

namespace unbent::kernels {

/// The quickest of those in steps.h, or null.
StepLoop find_loop(Fn fn, DType from, DType to);

/// One function of adjacent elements.
class Conversion {
 public:
  Conversion(Fn fn, DType from, DType to)
      : step_{.loop = find_loop(fn, from, to), .fn = fn, .from = from, .to = to} {}

  void operator()(const void* from, void* to, int64_t count) const {
    const Column column{from, Column::kVarying};
    step_.loop(step_, &column, to, count);
  }

 private:
  MapStep step_;
};

/// A formula as loops over blocks that fit in the L1 cache. Immutable.
///
/// Columns are numbered: the inputs, the output, the temporaries, then the literals. All but the
/// literals have a buffer in the workspace.
struct MapProgram {
  static constexpr int64_t kWorkspaceBytes = int64_t{32} << 10;
  static constexpr size_t kMostColumns = 256;

  /// Nothing if the formula has strings, a power of uint64 or a CastUnsaturated to float8, or keeps
  /// well over a hundred values at once.
  static std::optional<MapProgram> compile(const Formula& formula, std::span<const DType> inputs);

  size_t input_count() const { return element_sizes.size() - 1; }

  std::vector<MapStep> steps;
  /// Of the inputs, then the output.
  std::vector<int64_t> element_sizes;
  std::vector<std::array<uint64_t, kUniformCopies>> literals;
  size_t first_literal = 0;
  /// The most elements in a block.
  int64_t block = 0;
  int64_t buffer_bytes = 0;
  /// The bytes that take as long to stream as one element takes.
  int64_t cost = 0;
};

}  // namespace unbent::kernels
