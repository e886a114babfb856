#include "kernels/cpu/map/map.h"

#include "backends/cpu/arrays.h"
#include "backends/cpu/lowering.h"
#include "base/cancellation.h"
#include "ir/core_ops.h"
#include "ops/map.h"

namespace unbent::cpu {
namespace {

class MapKernel final : public Kernel {
 public:
  explicit MapKernel(kernels::MapProgram program) : program_(std::move(program)) {}

  void run(Call& call) const override {
    auto& state = call.state<State>();
    const size_t inputs = call.input_count();
    if (call.layout_changed()) {
      state.arrays.resize(inputs + 1);
      for (size_t i = 0; i < inputs; ++i) state.arrays[i] = strided(call.input(i));
      state.arrays[inputs] = strided(call.output());
      state.plan.prepare(program_, state.arrays);
    }
    void* data[kernels::MapProgram::kMostColumns];
    for (size_t i = 0; i < inputs; ++i) data[i] = call.input(i).data;
    data[inputs] = call.output().data;
    state.plan.run(data, call.pool());
  }

 private:
  struct State {
    std::vector<kernels::Strided> arrays;
    kernels::MapPlan plan;
  };

  kernels::MapProgram program_;
};

/// For profiles.
std::string describe(const Formula& formula) {
  constexpr size_t kLongest = 40;
  std::string name = "Map";
  for (const Step& step : formula) {
    if (arity(step.fn) > 0 && name.size() < kLongest) name.append(" ").append(name_of(step.fn));
  }
  return name;
}

std::optional<kernels::MapProgram> program_of(const Node& node) {
  std::vector<DType> dtypes;
  dtypes.reserve(node.inputs.size());
  for (const Value* input : node.inputs) dtypes.push_back(input->dtype());
  return kernels::MapProgram::compile(node.as<ops::Map>()->formula, dtypes);
}

bool has_program(const Node& node) { return program_of(node).has_value(); }

std::optional<Lowered> lower_map(const Node& node, Lowering& /*with*/) {
  std::optional<kernels::MapProgram> program = program_of(node);
  if (!program) return std::nullopt;
  return Lowered{.kernel = std::make_unique<MapKernel>(std::move(*program)),
                 .inputs = operands_of(node),
                 .name = describe(node.as<ops::Map>()->formula)};
}

std::optional<Lowered> lower_iota(const Node& node, Lowering& /*with*/) {
  return lowered_as(node, [](Call& call) {
    auto* first = call.output().as<int64_t>();
    for_each_polled(0, call.output().count(), [=](int64_t i) { first[i] = i; });
  });
}

std::optional<Lowered> lower_size_tensor(const Node& node, Lowering& with) {
  return lowered_as(node, [sizes = with.sizes.scalars(node.as<SizeTensor>()->contents)](Call& call) {
    const View& out = call.output();
    for (size_t i = 0; i < sizes.size(); ++i) {
      const int64_t size = call.size(sizes[i]);
      if (out.dtype() == DType::I64) out.as<int64_t>()[i] = size;
      if (out.dtype() == DType::I32) out.as<int32_t>()[i] = static_cast<int32_t>(size);
      if (out.dtype() == DType::Bool) out.as<bool>()[i] = size != 0;
    }
  });
}

const Lowers<ops::Map> kMapLowering(lower_map, has_program, has_program);
const Lowers<ops::Iota> kIotaLowering(lower_iota);
const Lowers<SizeTensor> kSizeTensorLowering(lower_size_tensor);

}  // namespace
}  // namespace unbent::cpu
