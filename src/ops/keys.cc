#include "ops/keys.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>
#include <unordered_map>

#include "base/allowance.h"
#include "base/cancellation.h"
#include "base/elements.h"
#include "ir/storable.h"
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
  for_each_polled(row * x.shape()[1], (row + 1) * x.shape()[1], [&](int64_t i) {
    if (x.dtype() == DType::String) {
      // Two zeros end a string, so a zero within one is followed by a 1.
      for (const char byte : text_at(x, i)) key.append(1, byte).append(byte == 0 ? 1 : 0, 1);
      key.append(2, 0);
    } else {
      const uint64_t bits = ordered_bits(x, i);
      for (int shift = 56; shift >= 0; shift -= 8) key.push_back(static_cast<char>(bits >> shift));
    }
  });
  return key;
}

/// Numbers equal keys alike, in the order in which they come. It is a flat hash table, since one of nodes
/// takes seconds to free when a run is cancelled.
class Groups {
 public:
  struct Group {
    int64_t first;
    int64_t count;
    size_t key_start;
    size_t key_size;
  };

  explicit Groups(int64_t rows)
      : slots_(Tensor::zeros(DType::I64, {static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * rows))})) {}

  int64_t size() const { return std::ssize(groups_); }
  const Group& operator[](int64_t group) const { return groups_[group]; }
  std::string_view key(int64_t group) const {
    return {keys_.data() + groups_[group].key_start, groups_[group].key_size};
  }

  /// Gives the number of the row's group.
  int64_t add(std::string_view row_key, int64_t row) {
    const size_t mask = slots_.count() - 1;
    auto* slots = slots_.data<int64_t>();
    size_t slot = std::hash<std::string_view>()(row_key) & mask;
    while (slots[slot] != 0 && key(slots[slot] - 1) != row_key) slot = (slot + 1) & mask;
    if (slots[slot] == 0) {
      charge_.add(sizeof(Group) + row_key.size());
      groups_.push_back({row, 0, keys_.size(), row_key.size()});
      keys_ += row_key;
      slots[slot] = size();
    }
    ++groups_[slots[slot] - 1].count;
    return slots[slot] - 1;
  }

 private:
  /// 0, or a group's number plus 1.
  Tensor slots_;
  MemoryCharge charge_;
  std::deque<Group> groups_;
  std::string keys_;
};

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
  const Tensor x = call.dense(0);
  const Tensor inverse = call.allocate(1);
  auto* group_of = inverse.data<int64_t>();
  Groups groups(inverse.count());
  WorkMeter meter;
  for (int64_t row = 0; row < inverse.count(); ++row) {
    const std::string key = key_of(x, row);
    meter.add(1 + std::ssize(key));
    group_of[row] = groups.add(key, row);
  }

  const Tensor by_place(DType::I64, {groups.size()});
  const std::span order(by_place.data<int64_t>(), groups.size());
  for_each_polled(0, groups.size(), [&](int64_t i) { order[i] = i; });
  const auto precedes = [&](int64_t a, int64_t b) {
    meter.add();
    return groups.key(a) < groups.key(b);
  };
  if (sorted) std::ranges::sort(order, precedes);
  const Tensor firsts(DType::I64, by_place.shape());
  const Tensor counts(DType::I64, by_place.shape());
  const Tensor places(DType::I64, by_place.shape());
  for_each_polled(0, groups.size(), [&](int64_t i) {
    firsts.data<int64_t>()[i] = groups[order[i]].first;
    counts.data<int64_t>()[i] = groups[order[i]].count;
    places.data<int64_t>()[order[i]] = i;
  });
  for_each_polled(0, inverse.count(),
                  [&](int64_t row) { group_of[row] = places.data<int64_t>()[group_of[row]]; });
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
  for_each_polled(0, keys.shape()[0], [&](int64_t row) {
    const std::string key = key_of(dense, row);
    all += key;
    table.numbers[key] = row;
  });
  table.digest = digest_of(all);
  table_ = std::make_shared<const Table>(std::move(table));
}

void FindRows::fields(Fields& f) {
  std::string digest = fmt::format("{:016x}{:016x}", table_->digest.high, table_->digest.low);
  f("keys", digest);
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
  WorkMeter meter;
  for (int64_t row = 0; row < out.count(); ++row) {
    const std::string key = key_of(x, row);
    meter.add(1 + std::ssize(key));
    const auto found = table_->numbers.find(key);
    out.data<int64_t>()[row] = found == table_->numbers.end() ? -1 : found->second;
  }
  return {out};
}

const Storable kStorable{UniqueRows(false)};

}  // namespace unbent::ops
