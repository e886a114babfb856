#include "backends/cpu/arrays.h"
#include "kernels/cpu/matrix/elimination.h"
#include "ops/numerics.h"

namespace unbent::cpu {
namespace {

template <auto kKernel>
std::optional<Lowered> lower_elimination(const Node& node, Lowering& /*with*/) {
  if (node.output()->dtype() != DType::F32 && node.output()->dtype() != DType::F64) return std::nullopt;
  const auto run = [](Call& call) { kKernel(strided(call.input(0)), call.output().data, call.pool()); };
  return Lowered{.kernel = make_kernel(run), .inputs = operands_of(node, Layout::Dense)};
}

const Lowers<ops::Determinant> kDeterminantLowering(lower_elimination<kernels::determinants>);
const Lowers<ops::MatrixInverse> kInverseLowering(lower_elimination<kernels::inverses>);

}  // namespace
}  // namespace unbent::cpu
