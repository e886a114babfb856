#pragma once

#include <optional>

#include "base/memory.h"
#include "kernels/cpu/product/formats/scaled.h"
#include "kernels/cpu/product/partition.h"

namespace unbent::kernels {

/// The part of a share's sums that a shortcut leaves to plain arithmetic: the odd columns, and the few huge
/// inputs beside which the rest of a row would be faint. Trained transformers have both.
class Remainder {
 public:
  /// Prepares again each refused row that is resolved without its huge inputs, and takes it off the list.
  Remainder(const LeftOperand& a, const ScaledWeights& b, const Share& share, OutputRows prepared,
            std::span<int64_t>& refused);

  /// For a panel of the shortcut's tile, and all the share's rows. Null if all are zero.
  Rows sums(int64_t column, int64_t count) const;

 private:
  struct Input {
    int64_t row;
    uint16_t depth;
    float value;
  };

  bool split(int64_t row, float* inputs, float* prepared);
  void gather_inputs();

  const ScaledWeights& b_;
  int64_t rows_;
  std::vector<Input> huge_;
  /// The depths at which some row has one, and the place of each depth among those.
  std::vector<uint16_t> depths_;
  std::vector<int32_t> places_;
  /// [rows, those depths]
  std::vector<float> inputs_;
  /// [rows, odd columns]
  std::optional<Scratch> odd_sums_;
  std::optional<Scratch> sums_;
};

}  // namespace unbent::kernels
