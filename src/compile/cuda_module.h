#pragma once

#include "backends/common/accelerator.h"

namespace unbent {

/// Null for a session on the CPU. Throws Error if the module or the device is missing.
std::unique_ptr<Accelerator> open_accelerator(const SessionOptions& options);

}  // namespace unbent
