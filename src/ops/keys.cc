#include "ops/keys.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>

#include "base/allowance.h"
#include "base/cancellation.h"
#include "base/elements.h"
#include "ir/storable.h"
#include "ops/inference.h"
#include "ops/text.h"
#include "ops/word_table.h"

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

void load_words(DType dtype, const std::byte* elements, std::span<int64_t> words) {
  constexpr size_t kPiece = 512;
  double reals[kPiece];
  WorkMeter meter;
  for (size_t first = 0; first < words.size(); first += kPiece, meter.add(kPiece)) {
    const std::span piece = words.subspan(first, std::min(kPiece, words.size() - first));
    if (!is_float(dtype)) {
      load(dtype, elements + first * size_of(dtype), 1, piece);
      continue;
    }
    load(dtype, elements + first * size_of(dtype), 1, std::span(reals, piece.size()));
    // Adding 0 turns -0 into 0.
    for (size_t i = 0; i < piece.size(); ++i)
      piece[i] = std::isnan(reals[i]) ? -1 : std::bit_cast<int64_t>(reals[i] + 0.0);
  }
}

int64_t hash_of(std::string_view text) { return static_cast<int64_t>(std::hash<std::string_view>()(text)); }

}  // namespace

Facts UniqueRows::infer(Inference& in) const {
  expect_tensors(in, 1);
  expect_rank(in[0], 2, "the rows");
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

FindKeys::FindKeys(const Tensor& keys) : dtype_(keys.dtype()) {
  const Tensor dense = keys.dense();
  std::vector<int64_t> words(dense.count());
  if (dtype_ == DType::String) {
    std::string letters;
    for (int64_t i = 0; i < dense.count(); ++i) words[i] = std::ssize(letters.append(text_at(dense, i)));
    letters_ = FlatList<char>(letters);
  } else {
    load_words(dtype_, dense.data(), words);
  }
  words_ = FlatList<int64_t>(words);
  index();
}

std::string_view FindKeys::text(int64_t position) const {
  return {letters_.begin() + (position == 0 ? 0 : words_[position - 1]), letters_.begin() + words_[position]};
}

void FindKeys::index() {
  fingerprint_ = fingerprint_of(words_, letters_);
  if (dtype_ != DType::String) {
    table_ = std::make_shared<WordTable>(words_);
    return;
  }
  const auto is_outside = [&](int64_t end) { return end < 0 || end > letters_.size(); };
  if (!std::ranges::is_sorted(words_) || std::ranges::any_of(words_, is_outside))
    fail("the ends of the keys must rise from 0 to {}", letters_.size());
  std::vector<int64_t> hashes(words_.size());
  for_each_polled(0, words_.size(), [&](int64_t i) { hashes[i] = hash_of(text(i)); });
  table_ = std::make_shared<WordTable>(hashes, [&](int64_t a, int64_t b) { return text(a) == text(b); });
}

void FindKeys::fields(Fields& f) {
  f("dtype", dtype_)("keys", fingerprint_).aside(words_).aside(letters_);
  if (!table_) index();
}

Facts FindKeys::infer(Inference& in) const {
  expect_tensors(in, 1);
  expect_dtype(in[0], dtype_, "what is looked up");
  return {tensor_fact(DType::I64, in[0].shape)};
}

void FindKeys::find(const std::byte* elements, std::span<int64_t> positions) const {
  if (dtype_ == DType::I64) return table_->find_all(reinterpret_cast<const int64_t*>(elements), positions);
  if (dtype_ != DType::String) {
    load_words(dtype_, elements, positions);
    return table_->find_all(positions.data(), positions);
  }
  const auto* texts = reinterpret_cast<const std::string* const*>(elements);
  WorkMeter meter;
  for (size_t i = 0; i < positions.size(); ++i) {
    const std::string_view sought = texts[i] != nullptr ? *texts[i] : std::string_view();
    meter.add(1 + std::ssize(sought));
    // Padding is one string, many times over.
    positions[i] = i > 0 && texts[i] == texts[i - 1]
                       ? positions[i - 1]
                       : table_->probe(hash_of(sought), [&](int64_t key) { return text(key) == sought; });
  }
}

std::vector<Datum> FindKeys::evaluate(const Evaluation& call) const {
  const Tensor out = call.allocate();
  find(call.dense(0).data(), {out.data<int64_t>(), static_cast<size_t>(out.count())});
  return {out};
}

const Storable kStorable{UniqueRows(false), FindKeys()};

}  // namespace unbent::ops
