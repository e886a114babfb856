#pragma once

// Include this before any Highway header. A file that is compiled for every target reads:
//
//   #include "kernels/cpu/dispatch.h"
//   #undef HWY_TARGET_INCLUDE
//   #define HWY_TARGET_INCLUDE "kernels/cpu/this_file.cc"
//   #include <hwy/foreach_target.h>
//   #include <hwy/highway.h>
//
// and, under `#if HWY_ONCE`, calls `UNBENT_DISPATCH(function)(arguments)`.

#include <cstdlib>

#include "kernels/cpu/target.h"

// One-lane vectors are the baseline on every compiler, so that it is the same code everywhere.
#define HWY_BROKEN_EMU128 1
#define HWY_DISABLE_PCLMUL_AES
#define HWY_BASELINE_TARGETS HWY_SCALAR
#if defined(UNBENT_AVX512) && defined(__x86_64__)
#define HWY_DISABLED_TARGETS (~(HWY_SCALAR | HWY_AVX2 | HWY_AVX3))
#else
#define HWY_DISABLED_TARGETS (~(HWY_SCALAR | HWY_AVX2 | HWY_NEON))
#endif

namespace unbent::kernels {

/// Highway's own dispatch is state of the whole process, which other libraries share.
template <class Function>
Function* pick_target(Function* baseline, std::type_identity_t<Function*> avx2,
                      std::type_identity_t<Function*> avx512, std::type_identity_t<Function*> neon) {
  switch (active_target().vectors) {
    case Vectors::Avx2:
      return avx2;
    case Vectors::Avx512:
      return avx512;
    case Vectors::Neon:
      return neon;
    default:
      return baseline;
  }
}

}  // namespace unbent::kernels

#define UNBENT_DISPATCH(function)                                                                           \
  ::unbent::kernels::pick_target(&N_SCALAR::function, HWY_CHOOSE_AVX2(function), HWY_CHOOSE_AVX3(function), \
                                 HWY_CHOOSE_NEON(function))

/// Calls a function that only the AVX targets have, and that gives a `Result`. The active target is one of
/// them.
#if defined(__x86_64__)
#define UNBENT_DISPATCH_AVX(Result, function, ...)                                                \
  ::unbent::kernels::pick_target(&N_AVX2::function, &N_AVX2::function, HWY_CHOOSE_AVX3(function), \
                                 nullptr)(__VA_ARGS__)
#else
#define UNBENT_DISPATCH_AVX(Result, function, ...) [](const auto&...) -> Result { std::abort(); }(__VA_ARGS__)
#endif
