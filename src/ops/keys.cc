#include "ops/keys.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_map>

#include "base/elements.h"
#include "ops/inference.h"
#include "ops/text.h"

namespace unbent::ops {
namespace {

constexpr uint64_t kSignBit = uint64_t{1} << 63;

uint64_t ordered_bits(const Tensor& x, int64_t offset) {
  if (!is_float(x.dtype())) return integer_at(x, offset) ^ (x.dtype() == DType::U64 ? 0 : kSignBit);
  const double value = real_at(x, offset);
  if (std::isnan(value)) return UINT64_MAX;
  return value < 0 ? ~std::bit_cast<uint64_t>(value) : std::bit_cast<uint64_t>(value) | kSignBit;
}

/// Bytes that sort as the row of the dense matrix does.
std::string key_of(const Tensor& x, int64_t row) {
  std::string key;
  for (int64_t i = row * x.shape()[1]; i < (row + 1) * x.shape()[1]; ++i) {
    if (x.dtype() == DType::String) {
      // Two zeros end a string, so a zero within one is followed by a 1.
      for (const char byte : text_at(x, i)) key.append(1, byte).append(byte == 0 ? 1 : 0, 1);
      key.append(2, 0);
    } else {
      const uint64_t bits = ordered_bits(x, i);
      for (int shift = 56; shift >= 0; shift -= 8) key.push_back(static_cast<char>(bits >> shift));
    }
  }
  return key;
}

void expect_matrix(const Inference& in) {
  expect_tensors(in, 1);
  expect_rank(in[0], 2, "the rows");
}

}  // namespace

Facts UniqueRows::infer(Inference& in) const {
  expect_matrix(in);
  const Fact each = tensor_fact(DType::I64, {in.fresh()});
  return {each, tensor_fact(DType::I64, {in[0].shape[0]}), each};
}

std::vector<Datum> UniqueRows::evaluate(const Evaluation& call) const {
  struct Group {
    const std::string* key;
    int64_t first;
    int64_t count = 0;
  };
  const Tensor x = call.dense(0);
  const Tensor inverse = call.allocate(1);
  const std::span<int64_t> group_of(inverse.data<int64_t>(), inverse.count());
  std::unordered_map<std::string, int64_t> numbers;
  std::vector<Group> groups;
  for (int64_t row = 0; row < inverse.count(); ++row) {
    const auto [entry, is_new] = numbers.try_emplace(key_of(x, row), groups.size());
    if (is_new) groups.push_back({&entry->first, row});
    group_of[row] = entry->second;
    ++groups[entry->second].count;
  }
  if (sorted) std::ranges::sort(groups, [](const Group& a, const Group& b) { return *a.key < *b.key; });
  const Tensor firsts(DType::I64, {std::ssize(groups)});
  const Tensor counts(DType::I64, {std::ssize(groups)});
  std::vector<int64_t> place(groups.size());
  for (int64_t i = 0; i < std::ssize(groups); ++i) {
    firsts.data<int64_t>()[i] = groups[i].first;
    counts.data<int64_t>()[i] = groups[i].count;
    place[group_of[groups[i].first]] = i;
  }
  for (int64_t& group : group_of) group = place[group];
  return {firsts, inverse, counts};
}

struct FindRows::Table {
  DType dtype;
  int64_t width;
  Digest digest;
  std::unordered_map<std::string, int64_t> numbers;
};

FindRows::FindRows(const Tensor& keys) {
  UNBENT_CHECK(keys.rank() == 2);
  const Tensor dense = keys.dense();
  Table table{keys.dtype(), keys.shape()[1]};
  std::string all;
  for (int64_t row = 0; row < keys.shape()[0]; ++row) {
    const std::string key = key_of(dense, row);
    all += key;
    table.numbers[key] = row;
  }
  table.digest = digest_of(all);
  table_ = std::make_shared<const Table>(std::move(table));
}

std::string FindRows::attributes() const {
  return fmt::format("{:016x}{:016x}", table_->digest.high, table_->digest.low);
}

Facts FindRows::infer(Inference& in) const {
  expect_matrix(in);
  expect_dtype(in[0], table_->dtype, "what is looked up");
  agree(in, table_->width, in[0].shape[1], "the width of a key");
  return {tensor_fact(DType::I64, {in[0].shape[0]})};
}

std::vector<Datum> FindRows::evaluate(const Evaluation& call) const {
  const Tensor x = call.dense(0);
  const Tensor out = call.allocate();
  for (int64_t row = 0; row < out.count(); ++row) {
    const auto found = table_->numbers.find(key_of(x, row));
    out.data<int64_t>()[row] = found == table_->numbers.end() ? -1 : found->second;
  }
  return {out};
}

}  // namespace unbent::ops
