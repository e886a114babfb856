#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace unbent::kernels {

/// A target with VNNI is the one before it, but for the products of small integers.
enum class Target : uint8_t { Baseline, Avx2, Avx2Vnni, Avx512, Avx512Vnni, Neon };

constexpr bool has_avx(Target target) { return target != Target::Baseline && target != Target::Neon; }
constexpr bool has_vnni(Target target) { return target == Target::Avx2Vnni || target == Target::Avx512Vnni; }

std::string_view name_of(Target target);

/// The targets that this build and this processor both have, lowest first.
std::vector<Target> available_targets();

/// $UNBENT_CPU_TARGET, or else the best target. Throws Error if the variable names a target that is
/// not available.
Target choose_target();

/// The target of this process, fixed at first use.
inline Target active_target() {
  static const Target target = choose_target();
  return target;
}

}  // namespace unbent::kernels
