#include <gtest/gtest.h>
#include <unbent/session.h>

#include <cstdlib>

namespace {
thread_local int64_t allocations = 0;
}

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes == 0 ? 1 : bytes);
}

void* operator new(size_t bytes) {
  void* memory = operator new(bytes, std::nothrow);
  return memory != nullptr ? memory : throw std::bad_alloc();
}

[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { operator delete(memory); }

namespace unbent {
namespace {

/// Tensors are counted too, through the blocks that own them.
int64_t warm_allocations(const Session& session, const Feed& feed) {
  for (int round = 0; round < 2; ++round) session.run(feed);
  const int64_t before = allocations;
  session.run(feed);
  return allocations - before;
}

TEST(WarmLoop, AllocatesNothingAsItsCachesGrow) {
  const Session session = Session::from_file("tests/fixtures/generate/model.onnx", {.threads = 1});
  const auto tokens = [](int64_t count) {
    return Feed{{"prompt", Tensor::of<int64_t>({1, 2}, {1, 2})}, {"count", Tensor::of<int64_t>({}, {count})}};
  };
  EXPECT_EQ(warm_allocations(session, tokens(24)), warm_allocations(session, tokens(3)));
}

TEST(WarmLoop, AllocatesNothingAsItsSequencesGrow) {
  const Session session = Session::from_file("tests/fixtures/viterbi/model.onnx", {.threads = 1});
  const int64_t tags =
      std::get<int64_t>(session.inputs().at(0).shape.value_or(std::vector<ValueInfo::Dimension>()).at(2));
  const auto steps = [&](int64_t count) {
    return Feed{{"emissions", Tensor::zeros(DType::F32, {count, 1, tags})},
                {"mask", Tensor::zeros(DType::Bool, {count, 1})}};
  };
  EXPECT_EQ(warm_allocations(session, steps(60)), warm_allocations(session, steps(3)));
}

}  // namespace
}  // namespace unbent
