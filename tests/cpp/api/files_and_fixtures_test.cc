// What the Python tests cover too, here so that it runs under the sanitizers.
#include <gtest/gtest.h>
#include <unbent/compare.h>
#include <unbent/tensor_file.h>
#include <unistd.h>

#include <filesystem>
#include <random>
#include <thread>

#include "base/platform/mapped_file.h"
#include "io/npy.h"

namespace unbent {
namespace {

namespace fs = std::filesystem;

/// Tests run from the root of the repository.
constexpr const char* kFixtures = "tests/fixtures";

struct Example {
  Feed feed;
  std::vector<Datum> answers;
};

std::vector<Example> examples_of(const fs::path& folder, const Session& session) {
  std::vector<Example> examples;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() != ".npz") continue;
    const TensorFile file = TensorFile::open(entry.path());
    Example& example = examples.emplace_back();
    for (const ValueInfo& input : session.inputs()) example.feed[input.name] = file.read(input);
    for (const ValueInfo& output : session.outputs()) example.answers.push_back(file.read(output));
  }
  return examples;
}

void expect_right(const Session& session, const Example& example, Precision precision) {
  const std::vector<Datum> outputs = session.run(example.feed);
  for (size_t i = 0; i < outputs.size(); ++i) {
    EXPECT_EQ(compare(outputs[i], example.answers[i], default_tolerance(precision)).mismatch, "");
  }
}

TEST(Fixtures, AreRightInBothPrecisions) {
  int cases = 0;
  for (const fs::directory_entry& folder : fs::directory_iterator(kFixtures)) {
    if (!fs::exists(folder.path() / "io.npz")) continue;
    ++cases;
    for (const Precision precision : {Precision::Fp32, Precision::Fp16}) {
      SCOPED_TRACE(folder.path().string() + (precision == Precision::Fp16 ? " in fp16" : ""));
      const Session session =
          Session::from_file(folder.path() / "model.onnx", {.threads = 2, .precision = precision});
      for (const Example& example : examples_of(folder, session)) expect_right(session, example, precision);
    }
  }
  EXPECT_GE(cases, 16);
}

TEST(Fixtures, ServeEightThreadsWithDifferentShapes) {
  for (const char* name : {"minilm", "parseq_stock", "generate", "viterbi", "masked_scatter"}) {
    const fs::path folder = fs::path(kFixtures) / name;
    const Session session = Session::from_file(folder / "model.onnx", {.threads = 2});
    const std::vector<Example> examples = examples_of(folder, session);
    std::vector<std::jthread> callers(8);
    for (size_t first = 0; first < callers.size(); ++first) {
      callers[first] = std::jthread([&, first] {
        SCOPED_TRACE(name);
        for (size_t turn = first; turn < first + 3; ++turn)
          expect_right(session, examples[turn % examples.size()], Precision::Fp32);
      });
    }
  }
}

Feed samples() {
  const std::vector<int> order{1, 0};
  return {{"numbers", Tensor::of<float>({2, 3}, {1, 2, 3, 4, 5, 6}).transposed(order)},
          {"a/b:0 é", Tensor::of<bool>({}, {true})},
          {"empty", Tensor::zeros(DType::I64, {0, 4})},
          {"text", Tensor::of_strings({3}, {"", "été", "🙂"})},
          {"bytes", Tensor::of_strings({1}, {"\xff"})},
          {"list", Sequence{Tensor::zeros(DType::BF16, {2}), Tensor::zeros(DType::BF16, {1})}}};
}

std::string saved_samples() {
  const std::string path = testing::TempDir() + "unbent-" + std::to_string(getpid()) + ".npz";
  save_npz(path, samples());
  std::string bytes(MappedFile(path).bytes());
  fs::remove(path);
  return bytes;
}

TEST(TensorFile, ReadsWhatWasSaved) {
  const std::string bytes = saved_samples();
  const TensorFile file(bytes, TensorFile::Format::Npz, "samples");
  for (const auto& [name, value] : samples()) {
    EXPECT_EQ(compare(file.read({.name = name, .dtype = DType::BF16}), value, 0).mismatch, "") << name;
  }
  EXPECT_FALSE(file.contains("absent"));
}

/// Damages the file in many ways, and gives how many were refused. The rest must read as tensors.
int count_refusals(const std::string& whole, TensorFile::Format format) {
  constexpr std::string_view kTelling("\0\xff(),9'-<>UST", 13);
  std::minstd_rand random(1);
  int refusals = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    // Of exact size, so that a read past the end is seen.
    std::vector<char> bytes(whole.begin(),
                            trial % 8 == 0 ? whole.begin() + 1 + random() % whole.size() : whole.end());
    for (int edits = trial % 4; edits > 0; --edits) {
      bytes[random() % bytes.size()] =
          trial % 3 == 0 ? static_cast<char>(random()) : kTelling[random() % kTelling.size()];
    }
    try {
      const TensorFile file({bytes.data(), bytes.size()}, format, "damaged");
      for (const std::string& name : file.names().empty() ? std::vector<std::string>{""} : file.names()) {
        const Datum value = file.read({.name = name, .dtype = DType::BF16});
        EXPECT_EQ(compare(value, value, 0).mismatch, "");
      }
    } catch (const Error&) {
      ++refusals;
    }
  }
  return refusals;
}

TEST(TensorFile, RefusesDamageWithAnError) {
  EXPECT_GT(count_refusals(saved_samples(), TensorFile::Format::Npz), 750);
  for (const char* name : {"numbers", "text"}) {
    EXPECT_GT(count_refusals(files::write_npy(std::get<Tensor>(samples()[name])), TensorFile::Format::Npy),
              750);
  }
}

}  // namespace
}  // namespace unbent
