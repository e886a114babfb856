#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace unbent::kernels {

/// The instructions that every kernel is compiled for.
enum class Vectors : uint8_t { Baseline, Avx2, Avx512, Neon };

/// Vectors, and perhaps an extension that only product tiles use.
struct Target {
  std::string_view name;
  Vectors vectors;
  std::string_view extension;
};

constexpr std::string_view name_of(const Target& target) { return target.name; }
constexpr bool has_avx(const Target& target) {
  return target.vectors == Vectors::Avx2 || target.vectors == Vectors::Avx512;
}

/// The targets that this build and this processor both have, lowest first.
std::vector<Target> available_targets();

/// $UNBENT_CPU_TARGET, or else the best target. Throws Error if the variable names a target that is
/// not available.
Target choose_target();

/// The target of this process, fixed at first use.
inline const Target& active_target() {
  static const Target target = choose_target();
  return target;
}

/// Whether the processor adds vectors in other pipes than those that multiply them, and paired products have
/// measured faster on it.
bool favours_pairs();

/// Whether the active target has this extension, or a lower one with the same vectors does. All have "".
bool may_use_extension(std::string_view extension);

}  // namespace unbent::kernels
