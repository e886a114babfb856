#pragma once

#include <unbent/tensor.h>

#include "sym/dim.h"

namespace unbent {

/// The most elements for which a tensor's contents are followed symbolically.
inline constexpr int64_t kMaxContents = 64;

/// What all the elements of a sequence share.
struct Elements {
  enum class Rank : uint8_t {
    /// The sequence is provably empty.
    None,
    Known,
    /// Ranks may differ, so no op may take an element out.
    Mixed,
  };

  Rank rank = Rank::None;
  /// For Rank::Known; a size is missing where elements may differ.
  std::vector<std::optional<Dim>> shape;

  bool operator==(const Elements&) const = default;
};

/// What holds for the elements of either sequence.
Elements join(const Elements& a, const Elements& b);

/// What is known of a value before a run. The dtype and the rank always are.
struct Fact {
  DType dtype = DType::F32;
  /// For a sequence, its length alone.
  Dims shape;
  /// The elements in row-major order, for some small tensors of int64, int32 or bool. Always
  /// present on such a constant.
  std::optional<Dims> contents;
  /// Present for a sequence.
  std::optional<Elements> elements;
  /// Present for a constant. It may be strided, or lie unaligned in a mapped file: read it through
  /// `Tensor::dense`.
  std::shared_ptr<const Tensor> constant;
};

/// Whether a tensor of this dtype and shape may have `contents`.
bool can_have_contents(DType dtype, const Dims& shape);

/// As "float32[batch, 3]".
std::string to_string(const Fact& fact);

}  // namespace unbent
