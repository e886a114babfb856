#include <gtest/gtest.h>
#include <unbent/functional.h>

#include <algorithm>
#include <array>
#include <thread>

namespace unbent::build {
namespace {

using Floats = std::vector<float>;

Floats floats_of(const Datum& datum) {
  const auto& tensor = std::get<Tensor>(datum);
  return {tensor.data<float>(), tensor.data<float>() + tensor.count()};
}

/// The kernels of one run whose names hold `word`.
int64_t count_kernels(const Session& session, const Feed& feed, const std::vector<std::string>& names,
                      std::string_view word) {
  std::vector<KernelEvent> events;
  session.run(feed, names, {.profile = &events});
  return std::ranges::count_if(
      events, [&](const KernelEvent& event) { return event.kernel.find(word) != std::string::npos; });
}

class Outputs : public testing::Test {
 protected:
  static Session open() {
    const Network net;
    const Value x = net.input("x", DType::F32, {"n"});
    net.output("sums", cumsum(x, 0));
    net.output("twice", x * 2);
    return Session::from_bytes(net.to_onnx());
  }

  Tensor part(int64_t first, int64_t count) { return Tensor::view(DType::F32, {count}, &memory_[first]); }

  std::string error_of(const std::vector<std::string>& names, const Buffers& buffers) {
    try {
      session_.run_into(feed_, names, buffers);
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }

  Session session_ = open();
  Floats memory_{1, 2, 3, 0, 0, 0, 0, 0};
  Feed feed_{{"x", part(0, 3)}};
};

TEST_F(Outputs, OnlyThoseAskedForAreComputed) {
  EXPECT_EQ(count_kernels(session_, feed_, {}, "PrefixScan"), 1);
  EXPECT_EQ(count_kernels(session_, feed_, {"twice"}, "PrefixScan"), 0);
}

TEST_F(Outputs, ABufferIsTheResult) {
  const std::vector<Datum> results = session_.run_into(feed_, {}, {{"twice", part(4, 3)}});
  EXPECT_EQ(floats_of(results[0]), (Floats{1, 3, 6}));
  EXPECT_EQ(std::get<Tensor>(results[1]).data<float>(), &memory_[4]);
  EXPECT_EQ(memory_, (Floats{1, 2, 3, 0, 2, 4, 6, 0}));
}

TEST_F(Outputs, BuffersThatOverlapAreWrittenLastAndInOrder) {
  session_.run_into(feed_, {"twice", "sums"}, {{"sums", part(1, 3)}, {"twice", part(3, 3)}});
  EXPECT_EQ(memory_, (Floats{1, 1, 3, 6, 4, 6, 0, 0}));
}

TEST_F(Outputs, ABufferMayBeMisaligned) {
  alignas(float) std::array<std::byte, 13> bytes{};
  const Tensor buffer = Tensor::view(DType::F32, {3}, &bytes[1]);
  session_.run_into(feed_, {"sums"}, {{"sums", buffer}});
  EXPECT_EQ(floats_of(buffer.clone()), (Floats{1, 3, 6}));
}

TEST_F(Outputs, WrongBuffersAreErrors) {
  EXPECT_EQ(error_of({}, {{"sums", part(4, 2)}}),
            "output 'sums': the buffer is float32[2], the value float32[3]");
  EXPECT_EQ(error_of({}, {{"sums", Tensor(DType::I32, {3})}}),
            "output 'sums': the buffer is int32[3], the value float32[3]");
  EXPECT_EQ(error_of({}, {{"sums", Tensor::view(DType::F32, {3}, &memory_[3], {2})}}),
            "output 'sums': expected a dense buffer, found the strides [2] for the shape [3]");
  EXPECT_EQ(error_of({"sums"}, {{"twice", part(4, 3)}}),
            "there is a buffer for 'twice', which is not among the outputs asked for");
  // The first is the input, which a run that fails must leave as it was.
  EXPECT_NE(error_of({}, {{"sums", part(0, 3)}, {"twice", part(4, 4)}}), "");
  EXPECT_EQ(memory_, (Floats{1, 2, 3, 0, 0, 0, 0, 0}));
}

/// With `is_cache` off, a second reader of the keys' past keeps them from being one.
Session open_decoder(bool is_cache) {
  const Network net;
  const Value x = net.input("x", DType::F32, {1, 2, "fresh", 4});
  const Value past = net.input("past_k", DType::F32, {1, 2, "past", 4});
  const Value k = cat({past, x * 2}, 2);
  const Value v = cat({net.input("past_v", DType::F32, {1, 2, "past", 4}), x * 3}, 2);
  const Value y = matmul(softmax(matmul(x, permute(k, {0, 1, 3, 2})), 3), v);
  net.output("y", is_cache ? y : y + sum(past, {0, 1, 2}));
  net.output("k", k);
  net.output("v", v);
  return Session::from_bytes(net.to_onnx());
}

TEST(Caches, GrowInTheFirstRowsOfALongerBuffer) {
  for (const bool is_cache : {true, false}) {
    const Session session = open_decoder(is_cache);
    const std::array rooms = {Tensor::zeros(DType::F32, {1, 2, 64, 4}),
                              Tensor::zeros(DType::F32, {1, 2, 64, 4})};
    const auto first = [&](size_t which, int64_t rows) {
      return Tensor::view(DType::F32, {1, 2, rows, 4}, rooms[which].data(), rooms[which].strides());
    };
    int64_t length = 0;
    for (const int64_t fresh : {1, 20, 1, 1, 6, 2}) {
      Floats numbers(8 * fresh);
      for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<float>((i + length) % 11) / 11;
      const Feed feed{{"x", Tensor::of({1, 2, fresh, 4}, numbers)},
                      {"past_k", first(0, length)},
                      {"past_v", first(1, length)}};
      const std::vector<Datum> expected = session.run(feed);
      EXPECT_EQ(count_kernels(session, feed, {}, "+ cache"), is_cache && length > 0 ? 1 : 0);
      length += fresh;
      const std::vector<Datum> found =
          session.run_into(feed, {}, {{"k", first(0, length)}, {"v", first(1, length)}});
      EXPECT_EQ(floats_of(found[0]), floats_of(expected[0]));
      for (size_t i = 0; i < 2; ++i)
        EXPECT_EQ(floats_of(first(i, length).clone()), floats_of(expected[1 + i]));
    }
    const Feed feed{{"x", Tensor::zeros(DType::F32, {1, 2, 1, 4})},
                    {"past_k", first(0, 3).clone()},
                    {"past_v", first(1, 3)}};
    EXPECT_THROW(session.run_into(feed, {}, {{"k", first(0, 4)}}), Error);
  }
}

/// Each output reads one of two tables that are too large to fold.
Session open_tables() {
  const Network net;
  const Value rows = net.input("rows", DType::I64, {"n"});
  const Value line = net.constant(Tensor::of({256}, Floats(256, 1)));
  const auto table = [&](double step) {
    return cumsum(broadcast_to(unsqueeze(line * step, 0), {256, 256}), 0);
  };
  net.output("ones", amax(take(table(1), rows, 0), {1}));
  net.output("twos", amax(take(table(2), rows, 0), {1}));
  return Session::from_bytes(net.to_onnx());
}

TEST(LargeConstants, AreComputedOnceForAllVariants) {
  const Session session = open_tables();
  const Feed feed{{"rows", Tensor::of<int64_t>({2}, {0, 9})}};
  EXPECT_EQ(count_kernels(session, feed, {}, "PrefixScan"), 2);
  EXPECT_EQ(count_kernels(session, feed, {"twos"}, "PrefixScan"), 0);
  EXPECT_EQ(floats_of(session.run(feed, {"twos"})[0]), (Floats{2, 20}));
  EXPECT_EQ(floats_of(session.run(feed, {"ones"})[0]), (Floats{1, 10}));
}

TEST(LargeConstants, AreComputedOnceForAllCallers) {
  const Session session = open_tables();
  const Feed feed{{"rows", Tensor::of({4096}, std::vector<int64_t>(4096, 9))}};
  std::atomic<int64_t> scans = 0;
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int run = 0; run < 20; ++run) scans += count_kernels(session, feed, {}, "PrefixScan");
      EXPECT_EQ(floats_of(session.run(feed)[1]), Floats(4096, 20));
    });
  }
  callers.clear();
  EXPECT_EQ(scans, 2);
}

}  // namespace
}  // namespace unbent::build
