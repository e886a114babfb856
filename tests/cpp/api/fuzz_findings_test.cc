#include <gtest/gtest.h>

#include <filesystem>

#include "base/platform/mapped_file.h"
#include "targets.h"

namespace unbent::fuzz {
namespace {

/// Each input goes to both targets, which must take any bytes. Tests run from the root of the repository.
TEST(Fuzzing, FindingsStayFixed) {
  int count = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator("fuzz/findings")) {
    if (!entry.is_regular_file()) continue;
    const MappedFile file(entry.path());
    EXPECT_NO_THROW(try_model(file.bytes())) << entry.path();
    EXPECT_NO_THROW(try_tensor_file(file.bytes())) << entry.path();
    ++count;
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace unbent::fuzz
