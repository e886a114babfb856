#pragma once

#include "passes/rewriter.h"

namespace unbent::cpu {

/// A tensor that is cut and joined again along several axes in turn, as by a reflection padding or a roll, is
/// copied once.
void join_mosaics(passes::Rewriter& rewriter);

}  // namespace unbent::cpu
