#include <gtest/gtest.h>
#include <unbent/c_api.h>

#include <array>
#include <utility>

#include "base/platform/mapped_file.h"

namespace unbent {
namespace {

/// It has the inputs c: bool and x: float32[n, 64]; with c false it gives -x.
constexpr const char* kModel = "tests/fixtures/version1.unbent";
constexpr std::array kNames = {"c", "x"};

class CApi : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(unbent_open(kModel, nullptr, &session_), UNBENT_OK) << unbent_last_error();
  }
  void TearDown() override {
    unbent_close(session_);
    unbent_free_results(results_);
  }

  unbent_status run(const unbent_run_options* options = nullptr) {
    return unbent_run(session_, kNames.data(), inputs_.data(), inputs_.size(), options, &results_);
  }

  static bool error_has(const char* words) { return std::strstr(unbent_last_error(), words) != nullptr; }

  bool condition_ = false;
  Shape shape_ = {2, 64};
  std::vector<float> x_ = std::vector<float>(128, 3);
  std::array<unbent_tensor, 2> inputs_{
      {{UNBENT_BOOL, 0, nullptr, &condition_}, {UNBENT_FLOAT32, 2, shape_.data(), x_.data()}}};
  unbent_session* session_ = nullptr;
  unbent_results* results_ = nullptr;
};

TEST_F(CApi, DescribesTheModel) {
  EXPECT_EQ(unbent_api_version(), UNBENT_API_VERSION);
  ASSERT_EQ(unbent_input_count(session_), 2);
  const unbent_port& x = *unbent_input(session_, 1);
  EXPECT_STREQ(x.name, "x");
  EXPECT_EQ(x.dtype, UNBENT_FLOAT32);
  EXPECT_EQ(Shape(x.shape, x.shape + x.rank), (Shape{-1, 64}));
  EXPECT_EQ(unbent_output(session_, unbent_output_count(session_)), nullptr);
}

TEST_F(CApi, ResultsOutliveTheSession) {
  ASSERT_EQ(run(), UNBENT_OK);
  unbent_close(std::exchange(session_, nullptr));
  const unbent_tensor& y = *unbent_result(results_, 0);
  EXPECT_EQ(Shape(y.shape, y.shape + y.rank), shape_);
  EXPECT_EQ(static_cast<const float*>(y.data)[127], -3);
  EXPECT_EQ(unbent_result(results_, 1), nullptr);
}

TEST_F(CApi, WritesANamedOutputIntoABuffer) {
  std::vector<float> y(128);
  Shape shape = shape_;
  const char* name = unbent_output(session_, 0)->name;
  const unbent_tensor buffer{UNBENT_FLOAT32, 2, shape.data(), y.data()};
  const unbent_run_options options{
      .struct_size = sizeof options, .output_names = &name, .output_count = 1, .output_buffers = &buffer};
  shape[0] = 1;
  EXPECT_TRUE(run(&options) == UNBENT_ERROR &&
              error_has("the buffer is float32[1, 64], the value float32[2, 64]"));
  shape[0] = 2;
  ASSERT_EQ(run(&options), UNBENT_OK) << unbent_last_error();
  EXPECT_EQ(unbent_result(results_, 0)->data, y.data());
  EXPECT_EQ(y, std::vector<float>(128, -3));
}

TEST_F(CApi, BytesAreCopiedUnlessBorrowed) {
  const std::string model(MappedFile(kModel).bytes());
  for (const int32_t borrow : {0, 1}) {
    std::string scrap = model;
    const unbent_options options{.struct_size = sizeof options, .borrow_bytes = borrow};
    unbent_close(session_);
    ASSERT_EQ(unbent_open_bytes(scrap.data(), scrap.size(), &options, &session_), UNBENT_OK);
    if (borrow == 0) scrap.assign(scrap.size(), 0);
    // An empty input needs another variant, and so the model.
    shape_[0] = 0;
    EXPECT_EQ(run(), UNBENT_OK) << unbent_last_error();
    unbent_free_results(std::exchange(results_, nullptr));
    unbent_close(std::exchange(session_, nullptr));
  }
}

TEST_F(CApi, TheReferencePathRefusesToSkipPadding) {
  const unbent_options options{.struct_size = sizeof options, .reference = 1, .skip_padding = 1};
  unbent_session* refused = nullptr;
  EXPECT_TRUE(unbent_open(kModel, &options, &refused) == UNBENT_ERROR && error_has("skip_padding"));
}

TEST_F(CApi, WrongInputsAreErrors) {
  shape_[1] = 8;
  EXPECT_TRUE(run() == UNBENT_ERROR && error_has("input 'x': expected shape [n, 64], found [2, 8]"));
  inputs_[1].data = nullptr;
  EXPECT_TRUE(run() == UNBENT_ERROR && error_has("null"));
  inputs_[1].dtype = 14;
  EXPECT_TRUE(run() == UNBENT_ERROR && error_has("14"));
  EXPECT_EQ(results_, nullptr);
}

TEST_F(CApi, OptionsOfOlderAndNewerPrograms) {
  const MappedFile file(kModel);
  unbent_session* other = nullptr;
  unbent_options options{.struct_size = offsetof(unbent_options, plugins), .threads = 1, .plugin_count = 5};
  EXPECT_EQ(unbent_open_bytes(file.bytes().data(), file.bytes().size(), &options, &other), UNBENT_OK);
  unbent_close(other);
  options.struct_size = sizeof options + 8;
  EXPECT_TRUE(unbent_open(kModel, &options, &other) == UNBENT_ERROR && error_has("struct_size"));
  EXPECT_EQ(other, nullptr);
}

}  // namespace
}  // namespace unbent
