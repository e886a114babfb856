#pragma once

#include <deque>

#include "runtime/kernel.h"

namespace unbent::cpu {

/// One thread's calls of the stages of a chain.
struct Lane {
  /// Each operand has a dtype and a rank, and the output is the last.
  template <class Operands>
  void add_stage(const Operands& operands, const Call& chain) {
    std::vector<View*> inputs;
    inputs.reserve(operands.size());
    for (const auto& operand : operands) inputs.push_back(&views.emplace_back(operand.dtype, operand.rank));
    inputs.pop_back();
    calls.emplace_back(std::move(inputs), std::vector<View*>{&views.back()}, chain.scalars(), nullptr,
                       chain.device());
  }

  /// Of all the stages, in order.
  std::deque<LocalView> views;
  std::vector<Call> calls;
};

}  // namespace unbent::cpu
