#pragma once

#include <map>

#include "kernels/cpu/map/steps.h"

namespace unbent::kernels {

/// The one loop that does the work of several steps.
struct JoinedStep {
  StepLoop loop = nullptr;
  Quantisation quantisation;
};

/// Finds the runs of steps that quantise to bytes, dequantise them or do both, with literal scales. The last
/// step of each becomes a Cast of the run's operand, and is given with the one loop that does all its work. A
/// run that quantises by computed parameters becomes a step of three operands: its own, the divisor and what
/// is added.
std::map<size_t, JoinedStep> join_quantisation(Formula& steps);

}  // namespace unbent::kernels
