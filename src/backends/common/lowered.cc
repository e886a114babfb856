#include "backends/common/lowered.h"

#include <algorithm>

namespace unbent {

std::vector<Operand> operands_of(const Node& node, Layout layout) {
  std::vector<Operand> operands(node.inputs.size());
  std::ranges::transform(node.inputs, operands.begin(), [&](Value* input) { return Operand{input, layout}; });
  return operands;
}

std::vector<Scalar> ScalarSource::scalars(const Dims& dims) {
  std::vector<Scalar> registers(dims.size());
  std::ranges::transform(dims, registers.begin(), [&](const Dim& dim) { return scalar(dim); });
  return registers;
}

}  // namespace unbent
