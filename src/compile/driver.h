#pragma once

#include "compile/stages.h"

namespace unbent {

/// Runs the model's main graph stage by stage, and itself runs the control flow that no stage could hold.
std::vector<Datum> run_stages(Stages& stages, std::vector<Datum> inputs, RunControl& control);

}  // namespace unbent
