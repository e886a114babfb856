#pragma once

#include "compile/stages.h"

namespace unbent {

/// The model's outputs as it declares them, with what importing it tells of the rest.
std::vector<ValueInfo> infer_outputs(const Stages& stages);

}  // namespace unbent
