#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace unbent::kernels {

enum class Target : uint8_t { Baseline, Avx2, Avx512, Neon };

std::string_view name_of(Target target);

/// The targets that this build and this processor both have, lowest first.
std::vector<Target> available_targets();

/// $UNBENT_CPU_TARGET, or else the best target whose tests have been run. Throws Error if the
/// variable names a target that is not available.
Target choose_target();

/// The target of this process, fixed at first use.
inline Target active_target() {
  static const Target target = choose_target();
  return target;
}

}  // namespace unbent::kernels
