#include "backends/common/lowered.h"

#include <algorithm>

namespace unbent {

std::vector<KernelInput> operands_of(const Node& node, Layout layout) {
  std::vector<KernelInput> operands(node.inputs.size());
  std::ranges::transform(node.inputs, operands.begin(),
                         [&](Value* input) { return KernelInput{input, layout}; });
  return operands;
}

std::vector<Scalar> ScalarSource::scalars(const Dims& dims) {
  std::vector<Scalar> registers(dims.size());
  std::ranges::transform(dims, registers.begin(), [&](const Dim& dim) { return scalar(dim); });
  return registers;
}

}  // namespace unbent
