#include <gtest/gtest.h>
#include <unbent/c_api.h>
#include <unbent/functional.h>
#include <unbent/generate.h>

#include <array>

namespace unbent::build {
namespace {

using Tokens = std::vector<int64_t>;

/// Its cache is the tokens so far. The best next one is the remainder by 7 of their sum and "offset".
std::string summing_decoder() {
  const Network net;
  const Value ids = net.input("input_ids", DType::I64, {"batch", "length"});
  const Value past = net.input("past", DType::I64, {"batch", "seen"});
  const Value offset = net.input("offset", DType::I64, {});
  const Value present = net.op("Concat", {past, ids}, {{"axis", int64_t{1}}});
  const Value sum = net.op("Add", {net.op("ReduceSum", {present, Tensor::of<int64_t>({1}, {1})}), offset});
  const Value is_best = net.op(
      "Equal", {net.op("Mod", {sum, net.constant(7)}), Tensor::of<int64_t>({7}, {0, 1, 2, 3, 4, 5, 6})});
  net.output("logits", net.op("Cast", {is_best}, {{"to", int64_t{1}}}));
  net.output("present", present);
  return net.to_onnx();
}

Tokens all_of(Generator& generator) {
  Tokens tokens;
  while (const std::optional<Tensor> step = generator.next())
    tokens.insert(tokens.end(), step->data<int64_t>(), step->data<int64_t>() + step->count());
  return tokens;
}

TEST(Generate, EndsAndResumes) {
  const Prompt prompt{.input_ids = Tensor::of<int64_t>({2, 2}, {1, 2, 9, 5}),
                      .attention_mask = Tensor::of<bool>({2, 2}, {true, true, false, true}),
                      .max_new_tokens = 10};
  Generator generator = generate(
      Session::from_bytes(summing_decoder()), prompt,
      {.eos_token_ids = {6}, .pad_token_id = -1, .inputs = {{"offset", Tensor::of<int64_t>({}, {0})}}});
  EXPECT_THROW(generator.next({.interrupted = [] { return true; }}), Cancelled);
  EXPECT_EQ(all_of(generator), (Tokens{3, 5, 6, 3, -1, 6}));
  generator.resume({.input_ids = Tensor::of<int64_t>({2, 1}, {3, 3}), .max_new_tokens = 2});
  EXPECT_EQ(all_of(generator), (Tokens{1, 1, 2, 2}));
}

TEST(Generate, InC) {
  const std::string model = summing_decoder();
  unbent_session* session = nullptr;
  ASSERT_EQ(unbent_open_bytes(model.data(), model.size(), nullptr, &session), UNBENT_OK);
  std::array<int64_t, 2> shape = {1, 2};
  std::array<int32_t, 2> prompt = {1, 2};
  const unbent_tensor ids{UNBENT_INT32, 2, shape.data(), prompt.data()};
  unbent_generator* generator = nullptr;
  EXPECT_EQ(unbent_generate(session, &ids, nullptr, 2, nullptr, &generator), UNBENT_ERROR);
  EXPECT_NE(std::strstr(unbent_last_error(), "'offset'"), nullptr);

  int64_t one = 1;
  const char* name = "offset";
  const unbent_tensor offset{UNBENT_INT64, 0, nullptr, &one};
  const unbent_generate_options options{.struct_size = sizeof options,
                                        .temperature = 2,
                                        .top_k = 1,
                                        .input_names = &name,
                                        .inputs = &offset,
                                        .input_count = 1};
  ASSERT_EQ(unbent_generate(session, &ids, nullptr, 2, &options, &generator), UNBENT_OK)
      << unbent_last_error();
  unbent_close(session);
  const auto rest = [&] {
    Tokens all;
    const int64_t* tokens = nullptr;
    while (unbent_next_tokens(generator, nullptr, &tokens) == UNBENT_OK && tokens != nullptr)
      all.push_back(tokens[0]);
    return all;
  };
  EXPECT_EQ(rest(), (Tokens{4, 1}));
  EXPECT_EQ(unbent_resume(generator, nullptr, nullptr, 1), UNBENT_ERROR);
  EXPECT_EQ(unbent_resume(generator, &ids, nullptr, 1), UNBENT_OK);
  EXPECT_EQ(rest(), Tokens{5});
  EXPECT_EQ(unbent_next_tokens(generator, nullptr, nullptr), UNBENT_ERROR);
  unbent_free_generator(generator);
}

}  // namespace
}  // namespace unbent::build
