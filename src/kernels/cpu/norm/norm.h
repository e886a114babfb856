#pragma once

#include "kernels/cpu/reduce/panels.h"
#include "kernels/cpu/strided.h"

namespace unbent::kernels {

struct NormOptions {
  enum class Kind : uint8_t {
    /// (x - mean) / sqrt(variance + epsilon)
    Layer,
    /// x / sqrt(mean(x * x) + epsilon)
    Rms,
    /// x / max(sqrt(sum(x * x)), epsilon)
    L2,
  };

  Kind kind = Kind::Layer;
  float epsilon = 0;
};

/// Float32 arrays of one rank; a size of 1 in `scale` and `bias` broadcasts. `out` may be `x`.
struct NormArrays {
  Strided x;
  Strided scale;
  Strided bias;
  Strided out;
};

/// out = norm(x) * scale + bias, with statistics over `axes`; the variance never cancels.
/// Layer, instance and group norms run where the data lies, channels first or last.
void normalise(const NormOptions& options, const NormArrays& arrays, AxisSet axes, ThreadPool& pool);

}  // namespace unbent::kernels
