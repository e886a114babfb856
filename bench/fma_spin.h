#pragma once

namespace unbent::bench {

inline constexpr long kSteps = 4'000'000;

// Each function runs enough independent chains to fill every pipe, and gives the FLOPs that it did.
// They are assembly so that no compiler can shorten or spill them.
#if defined(__x86_64__)

#define CHAINS(r, op) ".irp n,0,1,2,3,4,5,6,7,8,9,10,11\n" op " %%" r "15, %%" r "15, %%" r "\\n\n.endr\n"
#define SPIN(r, steps)                                                                                 \
  asm volatile("vzeroall\n1:\n" CHAINS(r, "vfmadd231ps") "dec %0\njnz 1b\nvzeroupper"                  \
               : "+r"(steps)                                                                           \
               :                                                                                       \
               : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", \
                 "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")

inline double spin() {
  long steps = kSteps;
  if (__builtin_cpu_supports("avx512f")) {
    SPIN("zmm", steps);
    return 2.0 * 16 * 12 * kSteps;
  }
  if (!__builtin_cpu_supports("fma")) return 0;
  SPIN("ymm", steps);
  return 2.0 * 8 * 12 * kSteps;
}

#elif defined(__aarch64__)

#define CHAINS(op) ".irp n,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" op "\n.endr\n"

inline double spin() {
  long steps = kSteps;
  asm volatile("movi v0.4s, 0\n" CHAINS("movi v\\n\\().4s, 0") "1:\n"  //
               CHAINS("fmla v\\n\\().4s, v0.4s, v0.4s") "subs %0, %0, 1\nb.ne 1b"
               : "+r"(steps)
               :
               : "cc", "v0", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26",
                 "v27", "v28", "v29", "v30", "v31");
  return 2.0 * 4 * 16 * kSteps;
}

#else

inline double spin() { return 0; }

#endif

}  // namespace unbent::bench
