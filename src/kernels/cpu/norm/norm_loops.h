#pragma once

#include <cmath>

#include "kernels/cpu/norm/norm.h"

// The two layouts that norms have vector loops for.

namespace unbent::kernels {

/// The place of each array in the offsets of a NormNest.
enum NormArray : uint8_t { kInput, kScale, kBias, kOutput };
using NormNest = Nest<4>;

struct NormData {
  const float* x;
  const float* scale;
  const float* bias;
  float* out;

  NormData moved(const NormNest::Offsets& offsets, int64_t times = 1) const {
    return {x + offsets[kInput] * times, scale + offsets[kScale] * times, bias + offsets[kBias] * times,
            out + offsets[kOutput] * times};
  }
};

/// Whether vectors can run along this loop.
inline bool suits_vectors(const NormNest::Axis& axis) {
  const auto& strides = axis.strides;
  return axis.size == 1 ||
         (strides[kInput] == 1 && strides[kOutput] == 1 && (strides[kScale] | strides[kBias] | 1) == 1);
}

/// What to multiply by, given the sum of the squares of `count` elements, centred for a Layer norm.
inline float norm_factor(const NormOptions& options, float squares, int64_t count) {
  if (options.kind == NormOptions::Kind::L2) return 1 / std::max(std::sqrt(squares), options.epsilon);
  return 1 / std::sqrt(squares / static_cast<float>(count) + options.epsilon);
}

/// Each step of `rows` has statistics of its own, over elements that are contiguous in the input and
/// the output. They are made of `runs`, along each of which scale and bias have a stride of 0 or 1.
struct NormRows {
  NormNest rows;
  NormNest runs;
  NormNest::Axis run;
};

void normalise_rows(const NormOptions& options, NormRows& layout, const NormData& data, ThreadPool& pool);

/// Each step of `planes` is a matrix with contiguous rows. Statistics are shared down each `group` of
/// neighbouring columns. Scale and bias have a stride of 0 or 1 between columns.
struct NormColumns {
  NormNest planes;
  NormNest::Axis rows;
  NormNest::Axis columns;
  int64_t group;
};

void normalise_columns(const NormOptions& options, const NormColumns& layout, const NormData& data,
                       ThreadPool& pool);

}  // namespace unbent::kernels
