#include <gtest/gtest.h>
#include <unbent/compare.h>
#include <unbent/error.h>
#include <unbent/stream.h>
#include <unbent/tensor_file.h>

#include "ops/strided.h"

namespace unbent {
namespace {

class Streamed : public testing::TestWithParam<const char*> {};

TEST_P(Streamed, GivesPyTorchsAnswerInAnyChunks) {
  const std::string folder = std::string("tests/fixtures/streams/") + GetParam();
  const Session session = Session::from_file(folder + "/model.onnx");
  const TensorFile file = TensorFile::open(folder + "/io.npz");
  const auto x = std::get<Tensor>(file.read(session.inputs()[0]));
  Stream stream = session.stream({{"x", 1}});
  ASSERT_EQ(stream.output_axes()[0], 1);
  for (const int64_t chunk : {1, 5, 100}) {
    std::vector<Tensor> pieces;
    for (int64_t at = 0; at < x.shape()[1]; at += chunk)
      pieces.push_back(stream.push({{"x", ops::sliced(x, 1, at, std::min(chunk, x.shape()[1] - at))}})[0]);
    pieces.push_back(stream.finish()[0]);
    EXPECT_EQ(compare(ops::concatenated(pieces, 1), file.read(session.outputs()[0]), 1e-4).mismatch, "")
        << chunk;
    EXPECT_THROW(stream.push({{"x", x}}), Error);
    stream.reset();
  }
}

INSTANTIATE_TEST_SUITE_P(Fixtures, Streamed,
                         testing::Values("codec", "grown_by_cat", "list_from_first_frame", "moving_average"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace unbent
