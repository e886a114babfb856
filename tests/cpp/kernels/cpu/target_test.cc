#include "kernels/cpu/target.h"

#include <gtest/gtest.h>

namespace unbent::kernels {
namespace {

/// Refuses a target that this machine lacks before any thread starts, as a session does. Thrown from a
/// pool's threads at once, the error hangs GCC 12's TSan.
struct ChosenTarget : testing::Environment {
  void SetUp() override { active_target(); }
};

[[maybe_unused]] const testing::Environment* const kChosenTarget =
    testing::AddGlobalTestEnvironment(new ChosenTarget);

}  // namespace
}  // namespace unbent::kernels
