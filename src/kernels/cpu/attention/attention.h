#pragma once

#include <limits>
#include <optional>
#include <span>

#include "base/shape.h"
#include "base/thread_pool.h"

namespace unbent::kernels {

struct Tile;

/// A matrix for each index of the batch. There is a stride for each batch axis, then for rows and
/// for columns. A zero stride broadcasts, which is also how grouped queries share keys.
struct Matrices {
  const float* data = nullptr;
  const int64_t* strides = nullptr;
};

/// A [queries, keys] term of the scores.
struct ScoreBias {
  Matrices values;
  /// Each value other than zero takes the place of its score, and is not added to it.
  bool replaces = false;
};

inline constexpr size_t kMaxScoreBiases = 4;

/// out = softmax(scale q k' + biases) v, for each index of the batch.
///
/// A row whose scores are all -inf is NaN, and one whose scores are all hugely negative is the mean
/// of the values, as in the plain formula. A weight too small for a normal float may count as zero.
struct Attention {
  Extents batch;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t width = 0;
  int64_t value_width = 0;

  Matrices q;  ///< [queries, width]
  Matrices k;  ///< [keys, width]
  Matrices v;  ///< [keys, value_width]
  float* out = nullptr;
  /// For each batch axis and for rows; the elements of a row are adjacent.
  const int64_t* out_strides = nullptr;

  Matrices scale;  ///< [1, 1]
  /// If set, rows of q and k are divided by their L2 norm, or by this if it is larger.
  std::optional<float> least_norm;
  /// If set, each scaled product p becomes soft_cap * tanh(p).
  std::optional<float> soft_cap;
  /// Applied in order.
  std::span<const ScoreBias> biases;
  /// If set, `causal_fill` is added, last, where key > query + offset.
  std::optional<int64_t> causal_offset;
  /// So low that no finite score outweighs it.
  float causal_fill = -std::numeric_limits<float>::infinity();
  /// Rows whose scores are all -inf give zero.
  bool zero_empty_rows = false;
  /// So do rows that a score of NaN or +inf spoils.
  bool zero_nan_rows = false;
  /// If set, an int16 tile, which takes the products wherever their operands are resolved.
  const Tile* shortcut = nullptr;
};

/// The one that makes an attention of such sizes faster on this processor, or null.
const Tile* half_precision_tile(const Attention& attention);

/// Holds no [queries, keys] buffer, and skips keys that a mask provably removes. The result does not
/// depend on the number of threads.
void attend(const Attention& attention, ThreadPool& pool);

}  // namespace unbent::kernels
