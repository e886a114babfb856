#include "backends/cuda/epilogue.h"

#include "backends/cuda/specialised.h"

namespace unbent::cuda {

LoweredEpilogue::LoweredEpilogue(const ops::Epilogue& epilogue,
                                 std::shared_ptr<const PackedConstants> constants, const Values& operands,
                                 std::vector<KernelInput>& inputs)
    : stated_(epilogue), constants_(std::move(constants)), first_input_(inputs.size()) {
  for (Value* operand : std::span(operands).last(epilogue.operand_count() - 2))
    inputs.push_back({operand, Layout::Dense});
}

EpilogueForm LoweredEpilogue::form(i32 out) const {
  static_assert(EpilogueForm::kTanh == static_cast<int>(ops::Activation::Tanh));
  return {.activation = static_cast<i32>(stated_.activation),
          .has_scale = constants_->scale.count() > 0,
          .has_bias = constants_->bias.count() > 0,
          .has_gate = stated_.has_gate,
          .has_residual = stated_.has_residual,
          .clamps = stated_.clamp != ops::Range(),
          .is_rounded = out == kHalf && !stated_.has_gate && !stated_.has_residual};
}

Epilogue LoweredEpilogue::bind(const Call& call) const {
  return {.scale = constants_->scale.data<float>(),
          .bias = constants_->bias.data<float>(),
          .gate = stated_.has_gate ? call.input(first_input_).as<float>() : nullptr,
          .residual = stated_.has_residual ? call.input(first_input_ + (stated_.has_gate ? 1 : 0)).as<float>()
                                           : nullptr,
          .bounds = {stated_.bounds.low, stated_.bounds.high},
          .clamp = {stated_.clamp.low, stated_.clamp.high},
          .slope = stated_.slope};
}

bool LoweredEpilogue::packs(const Call& call, int64_t columns) const {
  const Epilogue bound = bind(call);
  return is_aligned(bound.gate, columns, kFloat, 4) && is_aligned(bound.residual, columns, kFloat, 4);
}

void LoweredEpilogue::finish(const Call& call, const View& sums, const View& out) const {
  if (sums.data == out.data && stated_ == ops::Epilogue() && constants_->bias.count() == 0) return;
  const Element element = element_of(out.dtype());
  const bool is_packed = packs(call, out.dim(-1)) && is_aligned(out.data, 0, element, 4);
  const FinishForm finishing{form(element), static_cast<i32>(out.dim(-1)), element, element_of(sums.dtype()),
                             is_packed ? 4 : 1};
  launch(call, {"epilogue", "finish", "FinishForm", "Finish"}, finishing,
         for_threads(out.count() / finishing.pack), Finish{sums.data, out.data, out.count(), bind(call)});
}

}  // namespace unbent::cuda
