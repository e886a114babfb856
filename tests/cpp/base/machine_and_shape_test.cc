#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>

#include "base/check.h"
#include "base/platform/machine.h"
#include "base/shape.h"

namespace unbent {
namespace {

TEST(Cgroup, TakesTheTightestLimitOfAnyAncestor) {
  const std::filesystem::path root =
      std::filesystem::path(testing::TempDir()) / fmt::format("cgroup{}", getpid());
  const auto write = [&](const char* name, const char* text) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  };
  write("v2", "0::/pod/task\n");
  write("pod/cpu.max", "250000 100000\n");
  write("pod/memory.max", "max\n");
  write("pod/task/cpu.max", "max 100000\n");
  write("pod/task/memory.max", "1048576\n");
  write("v1", "4:cpu,cpuacct:/job\n3:memory:/job\n");
  write("cpu/job/cpu.cfs_quota_us", "-1\n");
  write("cpu/job/cpu.cfs_period_us", "100000\n");
  write("memory/job/memory.limit_in_bytes", "4096\n");

  EXPECT_EQ(read_cgroup_limits(root / "v2", root).cores, 2.5);
  EXPECT_EQ(read_cgroup_limits(root / "v2", root).bytes, 1048576);
  EXPECT_EQ(read_cgroup_limits(root / "v1", root).cores, std::nullopt);
  EXPECT_EQ(read_cgroup_limits(root / "v1", root).bytes, 4096);
  std::filesystem::remove_all(root);
}

TEST(CacheSizes, AreOneCoresPartOfTheDataCaches) {
  const std::filesystem::path root =
      std::filesystem::path(testing::TempDir()) / fmt::format("cpu{}", getpid());
  const auto write = [&](const std::string& name, const char* text) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << "\n";
  };
  EXPECT_EQ(read_cache_sizes(root).level2, 1 << 20);

  // Four cores of two threads each share the second level.
  write("topology/thread_siblings", "00000001,00000001");
  int index = 0;
  for (const auto& [level, type, size, cpus] : {std::tuple{"1", "Data", "48K", "00000001,00000001"},
                                                {"1", "Instruction", "64K", "00000001,00000001"},
                                                {"2", "Unified", "3072K", "0000000f,0000000f"},
                                                {"3", "Unified", "32768K", "ffffffff,ffffffff"}}) {
    const std::string cache = fmt::format("cache/index{}/", index++);
    write(cache + "level", level);
    write(cache + "type", type);
    write(cache + "size", size);
    write(cache + "shared_cpu_map", cpus);
  }
  EXPECT_EQ(read_cache_sizes(root).level1, 48 << 10);
  EXPECT_EQ(read_cache_sizes(root).level2, 768 << 10);
  std::filesystem::remove_all(root);
}

TEST(Tensor, AReshapeOfAnyViewKeepsRowMajorOrder) {
  std::vector<int32_t> numbers(72);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::mt19937 random(0);
  const std::vector<Shape> shapes{{2, 1, 6, 6}, {4, 3, 3, 2}, {1, 8, 9, 1}, {2, 2, 2, 9}, {72, 1, 1, 1}};
  std::vector<int> order{0, 1, 2, 3};
  for (int round = 0; round < 300; ++round) {
    std::ranges::shuffle(order, random);
    const Tensor view = Tensor::of(shapes[random() % shapes.size()], numbers).transposed(order);
    Shape target = shapes[random() % shapes.size()];
    std::ranges::shuffle(target, random);
    ASSERT_EQ(std::memcmp(view.reshaped(target).clone().data(), view.clone().data(), view.bytes()), 0)
        << "round " << round;
  }
}

TEST(Tensor, RefusesSizesThatOverflow) {
  EXPECT_THROW(Tensor(DType::F32, {int64_t{1} << 40, int64_t{1} << 40}), Error);
  EXPECT_THROW(Tensor(DType::F32, {2, -1}), Error);
}

}  // namespace
}  // namespace unbent
