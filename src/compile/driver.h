#pragma once

#include "compile/stages.h"

namespace unbent {

/// Runs the model's main graph stage by stage, and itself runs the control flow that no stage could hold.
/// `buffers` is empty, or as Executable::run_into takes them, for the model's outputs.
std::vector<Datum> run_stages(Stages& stages, std::vector<Datum> inputs, RunControl& control,
                              std::span<const Tensor* const> buffers = {});

}  // namespace unbent
