#include "ops/linear_attention.h"

#include "backends/cpu/arrays.h"
#include "kernels/cpu/recurrent/linear_attention.h"

namespace unbent::cpu {
namespace {

using enum ops::LinearAttention::Input;

std::optional<Lowered> lower_linear_attention(const Node& node, Lowering& /*with*/) {
  const auto& op = *node.as<ops::LinearAttention>();
  Lowered lowered = lowered_as(node, [corrects = op.corrects, keeps_states = op.keeps_states](Call& call) {
    std::span<const int64_t> offsets;
    if (call.input_count() > kOffsets) {
      offsets = {call.input(kOffsets).as<int64_t>(), static_cast<size_t>(call.input(kOffsets).count())};
      ops::LinearAttention::check_offsets(offsets, call.input(kQueries).dim(1));
    }
    kernels::attend_linearly({.queries = strided(call.input(kQueries)),
                              .keys = strided(call.input(kKeys)),
                              .decays = strided(call.input(kDecays)),
                              .values = strided(call.input(kValues)),
                              .rates = strided(call.input(kRates)),
                              .state = call.input(kState).as<float>(),
                              .corrects = corrects,
                              .readings = call.output(0).as<float>(),
                              .last_state = call.output(1).as<float>(),
                              .all_states = keeps_states ? call.output(2).as<float>() : nullptr,
                              .offsets = offsets},
                             call.pool());
  });
  lowered.inputs[kValues].layout = Layout::Rows;
  lowered.inputs[kState].layout = Layout::Dense;
  if (node.inputs.size() > kOffsets) lowered.inputs[kOffsets].layout = Layout::Dense;
  return lowered;
}

const Lowers<ops::LinearAttention> kLinearAttentionLowering(lower_linear_attention);

}  // namespace
}  // namespace unbent::cpu
