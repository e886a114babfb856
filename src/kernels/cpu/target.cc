#include "kernels/cpu/target.h"

#include <sys/auxv.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <cstdlib>

#include "base/check.h"

namespace unbent::kernels {

std::vector<Target> available_targets() {
  std::vector<Target> targets{{"baseline", Vectors::Baseline, ""}};
  [[maybe_unused]] const auto add_if = [&](bool is_present, Target target) {
    if (is_present) targets.push_back(target);
    return is_present;
  };
#if defined(__x86_64__)
  if (!add_if(
          __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"),
          {"avx2", Vectors::Avx2, ""})) {
    return targets;
  }
  add_if(__builtin_cpu_supports("avxvnni"), {"avx2_vnni", Vectors::Avx2, "vnni"});
#if defined(UNBENT_AVX512)
  if (add_if(__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                 __builtin_cpu_supports("avx512bw"),
             {"avx512", Vectors::Avx512, ""})) {
    add_if(__builtin_cpu_supports("avx512vnni"), {"avx512_vnni", Vectors::Avx512, "vnni"});
  }
#endif
#elif defined(__aarch64__)
  targets.push_back({"neon", Vectors::Neon, ""});
  add_if((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0, {"neon_dotprod", Vectors::Neon, "dotprod"});
  add_if((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0, {"neon_i8mm", Vectors::Neon, "i8mm"});
#endif
  return targets;
}

Target choose_target() {
  const std::vector<Target> targets = available_targets();
  const char* wanted = std::getenv("UNBENT_CPU_TARGET");
  if (wanted == nullptr || *wanted == '\0') return targets.back();
  std::string names;
  for (const Target& target : targets) {
    if (target.name == wanted) return target;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", target.name);
  }
  fail("UNBENT_CPU_TARGET is '{}', but this machine has: {}", wanted, names);
}

bool favours_pairs() {
#if defined(__x86_64__)
  constexpr unsigned kZen5 = 26;
  unsigned words[4] = {};
  __get_cpuid(1, &words[0], &words[1], &words[2], &words[3]);
  const unsigned family = (words[0] >> 8 & 0xf) + (words[0] >> 20 & 0xff);
  return __builtin_cpu_is("amd") && family >= kZen5;
#else
  return false;
#endif
}

bool may_use_extension(std::string_view extension) {
  for (const Target& target : available_targets()) {
    if (target.vectors == active_target().vectors && target.extension == extension) return true;
    if (target.name == active_target().name) break;
  }
  return false;
}

}  // namespace unbent::kernels
