#include "backends/common/timing_cache.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>

#include "backends/common/timing_cache_v1.h"
#include "base/check.h"
#include "base/digest.h"
#include "base/platform/mapped_file.h"

namespace unbent {
namespace {

using Names = std::vector<std::string>;

/// Written by the last build that wrote version 1, on this machine.
constexpr const char* kVersion1 = "tests/fixtures/version1.timings";
constexpr const char* kMachine = "avx2, 25, 1, AMD EPYC, 512 KB";

std::string contents_of(const std::string& path) { return std::string(MappedFile(path).bytes()); }

std::string with_checksum(const std::string& text) {
  return fmt::format("{}checksum {:016x}{:016x}\n", text, digest_of(text).high, digest_of(text).low);
}

std::string recall(TimingCache& cache, const std::string& key, const Names& names) {
  return names[cache.choose(key, names, [&](size_t /*candidate*/) {
    ADD_FAILURE() << key << " was timed";
    return 1.0;
  })];
}

std::string conv(int side, int channels) {
  return fmt::format("conv [1, {0}, {0}, {1}] to [1, {0}, {0}, {1}] threads 2", side, channels);
}

TEST(TimingCache, ANameOutlastsItsPlace) {
  const SessionOptions options{.log_severity = 4, .tune = true, .timings = std::make_shared<std::string>()};
  const auto second_is_fastest = [](size_t candidate) { return candidate == 1 ? 1.0 : 2.0; };
  EXPECT_EQ(TimingCache(options, {"m"}).choose("key", Names{"a", "b", "c"}, second_is_fastest), 1);
  TimingCache later(options, {"m"});
  EXPECT_EQ(recall(later, "key", {"c", "new", "a", "b"}), "b");
  EXPECT_EQ(later.choose("key", Names{"a", "c"}, second_is_fastest), 1);
  EXPECT_EQ(*options.timings, with_checksum("unbent timing cache 2\nm\nc key\n"));
}

TEST(TimingCache, Version1GivesTheCandidatesThatItMeant) {
  TimingCache cache({.timing_cache = kVersion1}, {kMachine});
  // In an order that version 1 never had.
  const Names methods{"new", "fresh-winograd4", "winograd4", "winograd2", "direct"};
  EXPECT_EQ(recall(cache, conv(2, 16), methods), "direct");
  EXPECT_EQ(recall(cache, conv(14, 256), methods), "winograd4");
  EXPECT_EQ(recall(cache, conv(7, 512), methods), "winograd2");
  EXPECT_EQ(recall(cache, conv(4, 32), methods), "winograd2");
  EXPECT_EQ(recall(cache, conv(8, 64), methods), "winograd4");
  EXPECT_EQ(recall(cache, conv(12, 16), methods), "fresh-winograd4");
  const Names tilings{"new", "tall-blocks", "short-blocks", "by-columns", "by-rows", "modelled"};
  EXPECT_EQ(recall(cache, "linear float32 192x12x40 threads 2", tilings), "by-rows");
  EXPECT_EQ(recall(cache, "linear float32 196x256x1024 threads 2", tilings), "tall-blocks");
  EXPECT_EQ(recall(cache, "linear float32 196x256x1024 threads 2", {"modelled", "by-rows"}), "modelled");
}

TEST(TimingCache, OnlyTuningRewritesVersion1AndKeepsEveryEntry) {
  const std::string path = testing::TempDir() + fmt::format("timings.{}", getpid());
  std::filesystem::copy_file(kVersion1, path);
  const TimingCache reader({.timing_cache = path}, {kMachine});
  EXPECT_EQ(contents_of(path), contents_of(kVersion1));
  const TimingCache tuner({.tune = true, .timing_cache = path}, {kMachine});
  const std::string text = contents_of(path);
  std::filesystem::remove(path);
  EXPECT_TRUE(text.starts_with("unbent timing cache 2\n"));
  EXPECT_EQ(std::ranges::count(text, '\n'), std::ranges::count(contents_of(kVersion1), '\n'));
  EXPECT_NE(text.find("\nwinograd4 " + conv(14, 256)), std::string::npos);
}

TEST(TimingCache, Version1PlacesFollowTheWritersCostModel) {
  const auto name = [](const char* place, const char* machine) {
    return migrate_version1({{conv(14, 256), place}}, machine).at(conv(14, 256));
  };
  EXPECT_EQ(name("2", "avx2, x"), "direct");
  EXPECT_EQ(name("3", "avx2, x"), "fresh-winograd4");
  EXPECT_EQ(name("0", "avx512_vnni, x"), "fresh-winograd4");
  EXPECT_EQ(name("3", "avx512_vnni, x"), "winograd4");
  const TimingCache::Timings nonsense{
      {conv(14, 256), "4"}, {"linear a", "-1"}, {"conv [", "0"}, {"other", "0"}};
  EXPECT_TRUE(migrate_version1(nonsense, kMachine).empty());
}

TEST(TimingCache, Version1RanksOfALibraryAreNamedAtTheFirstLookUp) {
  const auto text =
      std::make_shared<std::string>(with_checksum("unbent timing cache 1\nm\n2 cublaslt a\n1 cublaslt b\n"));
  TimingCache cache({.tune = true, .timings = text}, {"m"});
  EXPECT_EQ(recall(cache, "cublaslt a", {"x", "y", "z"}), "z");
  EXPECT_EQ(*text, with_checksum("unbent timing cache 2\nm\nz cublaslt a\nrank:1 cublaslt b\n"));
  TimingCache later({.timings = text}, {"m"});
  EXPECT_EQ(recall(later, "cublaslt b", {"x", "y", "z"}), "y");
}

}  // namespace
}  // namespace unbent
