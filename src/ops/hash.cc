#include "ops/hash.h"

#include <bit>

#include "base/cancellation.h"
#include "ir/storable.h"
#include "ops/inference.h"
#include "ops/text.h"

namespace unbent::ops {
namespace {

uint32_t murmur(std::string_view bytes, uint32_t hash) {
  const auto scrambled = [](uint32_t word) { return std::rotl(word * 0xCC9E2D51, 15) * 0x1B873593; };
  const auto length = static_cast<uint32_t>(bytes.size());
  for (uint32_t word = 0; bytes.size() >= sizeof word; bytes.remove_prefix(sizeof word)) {
    std::memcpy(&word, bytes.data(), sizeof word);
    hash = std::rotl(hash ^ scrambled(word), 13) * 5 + 0xE6546B64;
  }
  uint32_t tail = 0;
  for (size_t i = 0; i < bytes.size(); ++i) tail |= uint32_t{static_cast<uint8_t>(bytes[i])} << (8 * i);
  hash ^= scrambled(tail) ^ length;
  hash = (hash ^ (hash >> 16)) * 0x85EBCA6B;
  hash = (hash ^ (hash >> 13)) * 0xC2B2AE35;
  return hash ^ (hash >> 16);
}

}  // namespace

Facts MurmurHash::infer(Inference& in) const {
  expect_tensors(in, 1);
  if (size_of(in[0].dtype) < 4) fail("expected strings or numbers of 32 or 64 bits, found {}", in[0].dtype);
  if (dtype != DType::I32 && dtype != DType::U32) fail("a hash must be int32 or uint32, not {}", dtype);
  return {tensor_fact(dtype, in[0].shape)};
}

std::vector<Datum> MurmurHash::evaluate(const Evaluation& call) const {
  const Tensor x = call.dense(0);
  const Tensor out = call.allocate();
  const size_t size = size_of(x.dtype());
  WorkMeter meter;
  for (int64_t i = 0; i < x.count(); ++i) {
    const std::string_view bytes =
        x.dtype() == DType::String ? text_at(x, i) : std::string_view(x.data<char>() + i * size, size);
    meter.add(1 + std::ssize(bytes));
    out.data<uint32_t>()[i] = murmur(bytes, static_cast<uint32_t>(seed));
  }
  return {out};
}

const Storable kStorable{MurmurHash(0, DType::U32)};

}  // namespace unbent::ops
