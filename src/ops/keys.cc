#include "ops/keys.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/cancellation.h"
#include "base/elements.h"
#include "ir/storable.h"
#include "ops/inference.h"
#include "ops/text.h"
#include "ops/word_table.h"

namespace unbent::ops {
namespace {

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

/// Its high bits are the best.
uint64_t hash_of(uint64_t word) {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  return (word ^ (word >> 32)) * kGoldenRatio;
}

/// Rows that are one number each, as most are.
struct KeyWords {
  uint64_t hash(int64_t row) const { return hash_of(words[row]); }
  bool same(int64_t a, int64_t b) const { return words[a] == words[b]; }

  const uint64_t* words;
};

/// The rows of a dense matrix, as words that are equal where the elements are, or for strings their hashes.
class KeyRows {
 public:
  explicit KeyRows(const Tensor& x) : x_(x), width_(x.shape()[1]), words_(x) {
    if (x.dtype() == DType::I64 || x.dtype() == DType::U64) return;
    words_ = Tensor(DType::I64, x.shape());
    const std::span words(words_.data<int64_t>(), x.count());
    if (x.dtype() == DType::String) {
      for_each_polled(0, x.count(), [&](int64_t i) { words[i] = hash_of(text_at(x, i)); });
    } else {
      load_words(x.dtype(), x.data<std::byte>(), words);
    }
  }

  std::optional<KeyWords> as_words() const {
    return width_ == 1 && !is_text_ ? std::optional(KeyWords{words_.data<uint64_t>()}) : std::nullopt;
  }

  uint64_t hash(int64_t row) const {
    uint64_t hash = 0;
    for (int64_t i = row * width_; i < (row + 1) * width_; ++i) hash = hash_of(hash ^ word(i));
    return hash;
  }

  bool same(int64_t a, int64_t b) const { return first_difference(a, b) == width_; }

  bool precedes(int64_t a, int64_t b) const {
    const int64_t column = first_difference(a, b);
    if (column == width_) return false;
    const auto [i, j] = std::pair(a * width_ + column, b * width_ + column);
    return x_.dtype() == DType::String ? text_at(x_, i) < text_at(x_, j) : rank(i) < rank(j);
  }

 private:
  uint64_t word(int64_t i) const { return words_.data<uint64_t>()[i]; }

  int64_t first_difference(int64_t a, int64_t b) const {
    int64_t column = 0;
    for (int64_t i = a * width_, j = b * width_; column < width_ && word(i) == word(j); ++column, ++i, ++j) {
      if (is_text_ && text_at(x_, i) != text_at(x_, j)) break;
    }
    return column;
  }

  uint64_t rank(int64_t i) const {
    constexpr uint64_t kSignBit = uint64_t{1} << 63;
    if (!is_real_) return x_.dtype() == DType::U64 ? word(i) : word(i) ^ kSignBit;
    // NaN has every bit set.
    return word(i) < kSignBit || word(i) == UINT64_MAX ? word(i) | kSignBit : ~word(i);
  }

  const Tensor& x_;
  bool is_text_ = x_.dtype() == DType::String;
  bool is_real_ = is_float(x_.dtype());
  int64_t width_;
  Tensor words_;
};

/// Numbers equal rows alike, in the order in which they come, and gives the first row of each number. The
/// hash table is flat, since one of nodes takes seconds to free when a run is cancelled.
template <class Keys>
Tensor number_rows(const Keys& keys, int64_t width, std::span<int64_t> numbers) {
  const int bits = std::bit_width(numbers.size() + numbers.size() / 2 + 1);
  // Each is 0, or a number plus 1.
  const Tensor table = Tensor::zeros(DType::U32, {int64_t{1} << bits});
  const Tensor firsts(DType::I64, {std::ssize(numbers)});
  auto* slots = table.data<uint32_t>();
  auto* first = firsts.data<int64_t>();
  int64_t count = 0;
  WorkMeter meter;
  for (int64_t row = 0; row < std::ssize(numbers); ++row, meter.add(1 + width)) {
    if (row + 8 < std::ssize(numbers) && width == 1)
      __builtin_prefetch(slots + (keys.hash(row + 8) >> (64 - bits)));
    size_t slot = keys.hash(row) >> (64 - bits);
    while (slots[slot] != 0 && !keys.same(first[slots[slot] - 1], row))
      slot = (slot + 1) & ((size_t{1} << bits) - 1);
    if (slots[slot] == 0) {
      if (count == UINT32_MAX) fail("expected at most {} different values", count);
      first[count] = row;
      slots[slot] = static_cast<uint32_t>(++count);
    }
    numbers[row] = slots[slot] - 1;
  }
  return Tensor::view(DType::I64, {count}, first, {}, firsts.owner());
}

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
  const std::span numbers(inverse.data<int64_t>(), inverse.count());
  const KeyRows keys(x);
  const std::optional<KeyWords> words = keys.as_words();
  const Tensor firsts = words ? number_rows(*words, 1, numbers) : number_rows(keys, x.shape()[1], numbers);
  const std::span first(firsts.data<int64_t>(), firsts.count());
  if (sorted) {
    WorkMeter meter;
    std::ranges::sort(first, [&](int64_t a, int64_t b) {
      meter.add(x.shape()[1]);
      return keys.precedes(a, b);
    });
    const Tensor places(DType::I64, firsts.shape());
    auto* place = places.data<int64_t>();
    for_each_polled(0, firsts.count(), [&](int64_t i) { place[numbers[first[i]]] = i; });
    for_each_polled(0, inverse.count(), [&](int64_t row) { numbers[row] = place[numbers[row]]; });
  }
  const Tensor counts = Tensor::zeros(DType::I64, firsts.shape());
  for_each_polled(0, inverse.count(),
                  [&, count = counts.data<int64_t>()](int64_t row) { ++count[numbers[row]]; });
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
