#include "backends/cpu/arrays.h"
#include "kernels/cpu/generate/progression.h"
#include "kernels/cpu/generate/random.h"
#include "ops/progression.h"
#include "ops/random.h"

namespace unbent::cpu {
namespace {

std::optional<Lowered> lower_progression(const Node& node, Lowering& /*with*/) {
  const DType dtype = node.output()->dtype();
  if (dtype != DType::I64 && dtype != DType::F32 && dtype != DType::F64) return std::nullopt;
  return lowered_as(node, [](Call& call) {
    kernels::fill_progression(call.input(0).data, call.input(1).data, strided(call.output()), call.pool());
  });
}

std::optional<Lowered> lower_random(const Node& node, Lowering& /*with*/) {
  return lowered_as(node, [op = std::static_pointer_cast<const ops::Random>(node.op)](Call& call) {
    kernels::draw(op->take(call.output().count()), op->distribution() == ops::Random::Distribution::Normal,
                  strided(call.output()), call.pool());
  });
}

std::optional<Lowered> lower_pick_classes(const Node& node, Lowering& /*with*/) {
  const auto run = [](Call& call) {
    kernels::pick_classes(strided(call.input(0)), strided(call.input(1)), call.output().as<int64_t>(),
                          call.pool());
  };
  return Lowered{.kernel = make_kernel(run), .inputs = operands_of(node, Layout::Dense)};
}

const Lowers<ops::Progression> kProgressionLowering(lower_progression);
const Lowers<ops::Random> kRandomLowering(lower_random);
const Lowers<ops::PickClasses> kPickClassesLowering(lower_pick_classes);

}  // namespace
}  // namespace unbent::cpu
