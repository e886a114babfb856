#pragma once

#include <cstdint>

#include "base/thread_pool.h"
#include "kernels/cpu/product/formats/int8.h"

namespace unbent::kernels {

/// The cells of ONNX with their default activations, and gates in its order.
enum class Cell : uint8_t {
  Tanh,
  Relu,
  Gru,            ///< gates z, r, h; r scales the state's product and its bias
  GruResetFirst,  ///< gates z, r, h; r scales the state before its product
  Lstm,           ///< gates i, o, f, c
};

constexpr int64_t gate_count(Cell cell) {
  return cell == Cell::Lstm ? 4 : cell == Cell::Tanh || cell == Cell::Relu ? 1 : 3;
}

/// Floats in the packed form of one direction's recurrent weights.
int64_t packed_recurrent_size(Cell cell, int64_t hidden);

/// `weights` is [gates * hidden, hidden], dense. `packed` must be aligned to kAlignment.
void pack_recurrent(Cell cell, int64_t hidden, const float* weights, float* packed);

/// The same for bytes, which stand for themselves less the zero point of their row.
Int8Weights pack_recurrent(Cell cell, int64_t hidden, ByteMatrix weights, const uint8_t* zeros,
                           ThreadPool& pool);

/// Contiguous rows, one for each step, direction and sequence; strides in that order.
template <class Element>
struct StepRows {
  Element* data = nullptr;
  int64_t strides[3] = {};

  Element* at(int64_t step, int64_t direction, int64_t sequence) const {
    return data + step * strides[0] + direction * strides[1] + sequence * strides[2];
  }
};

/// The sequential part of a recurrent layer. The input's projection is a plain product, done before.
struct Recurrence {
  Cell cell = Cell::Tanh;
  int64_t steps = 0;
  int64_t directions = 1;
  int64_t batch = 0;
  int64_t hidden = 0;
  /// The last direction runs from the end of each sequence to its start.
  bool backwards = false;

  /// Rows of gates * hidden, with every bias that can be added beforehand.
  StepRows<const float> projected;
  /// From pack_recurrent, one direction after the other.
  const float* packed_weights = nullptr;
  /// In their place, for an Lstm whose states are quantised dynamically: one for each direction, and scales
  /// [directions, gates * hidden].
  const Int8Weights* packed_codes = nullptr;
  const float* scales = nullptr;
  /// For Gru: [directions, hidden], the bias that r scales.
  const float* candidate_bias = nullptr;
  /// If present, [batch], clamped to `steps`. Later outputs are zero, and the state stays.
  const int64_t* lengths = nullptr;

  StepRows<float> outputs;
  /// [directions, batch, hidden], dense: initial on entry and final on return.
  float* state = nullptr;
  /// Likewise, for Lstm.
  float* cell_state = nullptr;
};

void run_recurrence(const Recurrence& recurrence, ThreadPool& pool);

}  // namespace unbent::kernels
