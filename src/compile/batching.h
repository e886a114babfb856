#pragma once

#include "compile/stages.h"

namespace unbent {

/// Imports the model with one symbol for the rows of all inputs, and again with one for their length too, and
/// asks passes/batching for a proof of each.
Batching prove_batching(const Stages& stages);

}  // namespace unbent
