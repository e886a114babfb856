#include "kernels/cpu/target.h"

#include <cstdlib>

#include "base/check.h"

namespace unbent::kernels {

Target choose_target() {
  const std::vector<Target> targets = available_targets();
  const char* wanted = std::getenv("UNBENT_CPU_TARGET");
  if (wanted == nullptr || *wanted == '\0') return targets.back();
  std::string names;
  for (const Target target : targets) {
    if (name_of(target) == wanted) return target;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", name_of(target));
  }
  fail("UNBENT_CPU_TARGET is '{}', but this machine has: {}", wanted, names);
}

std::string_view name_of(Target target) {
  switch (target) {
    case Target::Avx2:
      return "avx2";
    case Target::Avx2Vnni:
      return "avx2_vnni";
    case Target::Avx512:
      return "avx512";
    case Target::Avx512Vnni:
      return "avx512_vnni";
    case Target::Neon:
      return "neon";
    default:
      return "baseline";
  }
}

std::vector<Target> available_targets() {
  std::vector<Target> targets{Target::Baseline};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) {
    return targets;
  }
  targets.push_back(Target::Avx2);
  if (__builtin_cpu_supports("avxvnni")) targets.push_back(Target::Avx2Vnni);
#if defined(UNBENT_AVX512)
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw")) {
    targets.push_back(Target::Avx512);
    if (__builtin_cpu_supports("avx512vnni")) targets.push_back(Target::Avx512Vnni);
  }
#endif
#elif defined(__aarch64__)
  targets.push_back(Target::Neon);
#endif
  return targets;
}

}  // namespace unbent::kernels
