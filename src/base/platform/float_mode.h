#pragma once

#include <cfenv>
#include <cstdint>

namespace unbent {

/// While it lives, the thread rounds to nearest, keeps denormals and traps nothing. Then the caller's
/// mode and flags are back.
class DefaultFloatMode {
 public:
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

#if defined(__x86_64__)
  // Saving the x87 state too, which nothing here uses, would cost a fifth of a microsecond.
  DefaultFloatMode() : saved_(__builtin_ia32_stmxcsr()) {
    __builtin_ia32_ldmxcsr(kDefault | (saved_ & kFlags));
  }
  ~DefaultFloatMode() { __builtin_ia32_ldmxcsr(saved_); }

 private:
  static constexpr uint32_t kDefault = 0x1f80;
  static constexpr uint32_t kFlags = 0x3f;

  uint32_t saved_;
#else
  DefaultFloatMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
#endif
};

}  // namespace unbent
