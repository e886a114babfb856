#include "ops/text.h"

#include <re2/re2.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <clocale>
#include <cmath>
#include <cwctype>

#include "base/allowance.h"
#include "base/elements.h"
#include "base/platform/fork.h"
#include "ir/storable.h"
#include "ops/inference.h"
#include "ops/strided.h"

namespace unbent::ops {
namespace {

/// Puts this thread in a UTF-8 locale while it lives, whatever the host program chose.
class Utf8Locale {
 public:
  Utf8Locale() {
    static const locale_t utf8 = [] {
      const BriefLock lock;  // it takes a lock of the C library's, which a fork would leave held
      return newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    }();
    if (utf8 == nullptr) fail("the locale C.UTF-8 is not installed");
    previous_ = uselocale(utf8);
  }
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;
  ~Utf8Locale() { uselocale(previous_); }

 private:
  locale_t previous_;
};

void expect_text(const Inference& in, size_t count) {
  expect_tensors(in, count);
  for (size_t i = 0; i < count; ++i) expect_dtype(in[i], DType::String, "the input");
}

Tensor make_texts(const Shape& shape, FunctionRef<std::string(int64_t)> text_of) {
  const int64_t count = checked_count(shape);
  std::vector<std::string> texts;
  {
    MemoryCharge charge(count * string_footprint(0));
    texts.reserve(count);
    WorkMeter meter;
    // A charge costs more than a short string does.
    constexpr size_t kChargedAtOnce = 4096;
    size_t owed = 0;
    for (int64_t i = 0; i < count; ++i) {
      owed += texts.emplace_back(text_of(i)).size();
      if (owed >= kChargedAtOnce) charge.add(std::exchange(owed, 0));
      meter.add(1 + std::ssize(texts.back()));
    }
  }
  return Tensor::of_strings(shape, std::move(texts));
}

/// The shortest text that reads back as the same number.
std::string number_text(const Tensor& x, int64_t i) {
  if (x.dtype() == DType::U64) return std::to_string(static_cast<uint64_t>(integer_at(x, i)));
  if (!is_float(x.dtype())) return std::to_string(integer_at(x, i));
  const double value = real_at(x, i);
  if (!std::isfinite(value)) return std::isnan(value) ? "NaN" : value < 0 ? "-INF" : "INF";
  return x.dtype() == DType::F64 ? fmt::format("{}", value) : fmt::format("{}", static_cast<float>(value));
}

template <class T>
bool parses(std::string_view text, T& value) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end();
}

void set_from_text(const Tensor& out, int64_t i, std::string_view text) {
  const std::string_view number = text.substr(text.starts_with('+') ? 1 : 0);
  const bool whole = !is_float(out.dtype());
  if (int64_t value = 0; whole && parses(number, value)) return set_integer(out, i, value);
  if (uint64_t value = 0; whole && parses(number, value))
    return set_integer(out, i, static_cast<int64_t>(value));
  if (double value = 0; parses(number, value)) return set_real(out, i, value);
  fail("expected a number, found '{}'", text);
}

/// The pieces of each of many strings, which count against the memory limit.
class Pieces {
 public:
  void add(std::string_view piece) {
    constexpr size_t kChargedAtOnce = 256;
    if (all_.size() % kChargedAtOnce == 0) charge_.add(kChargedAtOnce * sizeof(std::string_view));
    meter_.add(1 + std::ssize(piece));
    all_.push_back(piece);
  }

  /// Gives how many pieces the string has.
  int64_t end_row() {
    meter_.add();
    starts_.push_back(std::ssize(all_));
    const int64_t count = starts_.back() - starts_[starts_.size() - 2];
    width_ = std::max(width_, count);
    return count;
  }

  std::span<const std::string_view> row(int64_t index) const {
    return std::span(all_).subspan(starts_[index], starts_[index + 1] - starts_[index]);
  }
  int64_t width() const { return width_; }

  /// Along a new last axis. All the padding is one string.
  Tensor padded(Shape shape, std::string_view padding) const {
    struct Storage {
      Tensor texts;
      Tensor elements;
    };
    const int64_t count = std::ssize(all_);
    shape.push_back(width_);
    const auto storage = std::make_shared<Storage>(Storage{
        make_texts({count + 1}, [&](int64_t i) { return std::string(i < count ? all_[i] : padding); }),
        Tensor(DType::String, shape)});
    const auto* texts = storage->texts.data<const std::string*>();
    auto* to = storage->elements.data<const std::string*>();
    WorkMeter meter;
    for (size_t i = 0; i + 1 < starts_.size(); ++i, to += width_, meter.add(1 + width_))
      std::fill(std::copy(texts + starts_[i], texts + starts_[i + 1], to), to + width_, texts[count]);
    return Tensor::view(DType::String, std::move(shape), storage->elements.data(), {}, storage);
  }

 private:
  MemoryCharge charge_;
  WorkMeter meter_;
  std::vector<std::string_view> all_;
  std::vector<int64_t> starts_{0};
  int64_t width_ = 0;
};

bool is_space(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }
bool is_ascii(char byte) { return static_cast<uint8_t>(byte) < 0x80; }
bool starts_letter(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) != 0x80; }

void split(std::string_view rest, std::string_view delimiter, int64_t limit, Pieces& pieces) {
  for (int64_t cuts = 0;; ++cuts) {
    if (delimiter.empty()) rest = {std::ranges::find_if_not(rest, is_space), rest.end()};
    if (delimiter.empty() && rest.empty()) return;
    const size_t end = cuts == limit       ? rest.size()
                       : delimiter.empty() ? std::ranges::find_if(rest, is_space) - rest.begin()
                                           : rest.find(delimiter);
    pieces.add(rest.substr(0, end));
    if (end >= rest.size()) return;
    rest.remove_prefix(end + delimiter.size());
  }
}

/// Takes the first letter off a text that is not empty. Needs a Utf8Locale.
wchar_t take_letter(std::string_view& text) {
  wchar_t letter = 0;
  std::mbstate_t state{};
  const size_t length = std::mbrtowc(&letter, text.data(), text.size(), &state);
  if (length > text.size()) fail("a string is not valid UTF-8");
  text.remove_prefix(std::max<size_t>(length, 1));
  return letter;
}

void expect_utf8(std::string_view text) {
  if (std::ranges::all_of(text, is_ascii)) return;
  const Utf8Locale locale;
  for (WorkMeter meter; !text.empty(); meter.add()) take_letter(text);
}

/// Where the letter that starts at `first` ends.
size_t end_of_letter(std::string_view text, size_t first) {
  size_t end = first + 1;
  while (end < text.size() && !starts_letter(text[end])) ++end;
  return end;
}

void cut(std::string_view text, const RE2& pattern, const Tokenise::Rules& rules, Pieces& tokens) {
  const auto offer = [&](size_t first, size_t end) {
    const std::string_view token = text.substr(first, end - first);
    const bool is_long = std::ranges::count_if(token, starts_letter) >= rules.least_letters;
    if (is_long) tokens.add(token);
    return is_long;
  };
  re2::StringPiece match;
  size_t from = 0;
  // A search may read all that is left.
  for (WorkMeter meter; from < text.size(); meter.add(std::ssize(text))) {
    if (!pattern.Match({text.data(), text.size()}, from, text.size(), RE2::UNANCHORED, &match, 1)) break;
    const size_t start = match.data() - text.data();
    if (rules.separates) offer(from, start);
    from = start + match.size();
    if (rules.separates ? !match.empty() : offer(start, from)) continue;
    from = end_of_letter(text, start);
  }
  if (rules.separates && from < text.size()) offer(from, text.size());
}

}  // namespace

std::string with_case(std::string_view text, bool upper) {
  if (std::ranges::all_of(text, is_ascii)) {
    std::string result(text);
    const char first = upper ? 'a' : 'A';
    for (char& byte : result)
      byte = static_cast<char>(byte ^ (static_cast<uint8_t>(byte - first) < 26 ? 0x20 : 0));
    return result;
  }
  const Utf8Locale locale;
  std::string result;
  std::mbstate_t state{};
  for (WorkMeter meter; !text.empty(); meter.add()) {
    const wchar_t letter = take_letter(text);
    char bytes[MB_LEN_MAX];
    result.append(
        bytes,
        std::wcrtomb(bytes, static_cast<wchar_t>(upper ? std::towupper(letter) : std::towlower(letter)),
                     &state));
  }
  return result;
}

Facts CastText::infer(Inference& in) const {
  expect_tensors(in, 1);
  dtype == DType::String ? expect_numbers(in[0], true) : expect_text(in, 1);
  return {tensor_fact(dtype, in[0].shape)};
}

std::vector<Datum> CastText::evaluate(const Evaluation& call) const {
  const Tensor x = call.dense(0);
  if (dtype == DType::String) return {make_texts(x.shape(), [&](int64_t i) { return number_text(x, i); })};
  const Tensor out = call.allocate();
  for_each_polled(0, x.count(), [&](int64_t i) { set_from_text(out, i, text_at(x, i)); });
  return {out};
}

Facts ChangeCase::infer(Inference& in) const {
  expect_text(in, 1);
  return {tensor_fact(DType::String, in[0].shape)};
}

std::vector<Datum> ChangeCase::evaluate(const Evaluation& call) const {
  const Tensor x = call.dense(0);
  return {make_texts(x.shape(), [&](int64_t i) { return with_case(text_at(x, i), upper); })};
}

Facts JoinText::infer(Inference& in) const {
  expect_text(in, 2);
  expect_rank(in[1], rank_of(in[0]), "the second input");
  Dims shape;
  for (int axis = 0; axis < rank_of(in[0]); ++axis)
    shape.push_back(broadcast_size(in, in[0].shape[axis], in[1].shape[axis], axis));
  return {tensor_fact(DType::String, std::move(shape))};
}

std::vector<Datum> JoinText::evaluate(const Evaluation& call) const {
  const Shape shape = call.shape();
  const Tensor front = expanded(call.tensor(0), shape).dense();
  const Tensor back = expanded(call.tensor(1), shape).dense();
  return {
      make_texts(shape, [&](int64_t i) { return std::string(text_at(front, i)).append(text_at(back, i)); })};
}

Facts SplitText::infer(Inference& in) const {
  expect_text(in, 1);
  return {tensor_fact(DType::String, joined(in[0].shape, {in.fresh()})),
          tensor_fact(DType::I64, in[0].shape)};
}

std::vector<Datum> SplitText::evaluate(const Evaluation& call) const {
  const Tensor x = call.dense(0);
  const Tensor counts = call.allocate(1);
  Pieces pieces;
  for (int64_t i = 0; i < x.count(); ++i) {
    split(text_at(x, i), delimiter, limit, pieces);
    counts.data<int64_t>()[i] = pieces.end_row();
  }
  return {pieces.padded(x.shape(), ""), counts};
}

struct Pattern : RE2 {
  Pattern(std::string_view text, bool longest) : RE2({text.data(), text.size()}, options_for(longest)) {
    if (!ok()) fail("the pattern '{}' is malformed: {}", text, error());
  }

  static Options options_for(bool longest) {
    Options chosen(Quiet);
    chosen.set_longest_match(longest);
    return chosen;
  }

  /// RE2 has locks of its own, which a fork may have left held. So the child of one compiles a copy.
  const RE2& in_this_process() const {
    if (born_in == process_generation()) return *this;
    const BriefLock lock;
    if (!copy || copy->born_in != process_generation()) {
      std::ignore = copy.release();
      copy = std::make_unique<Pattern>(pattern(), options().longest_match());
    }
    return *copy;
  }

  uint32_t born_in = process_generation();
  mutable std::unique_ptr<Pattern> copy;
};

MatchText::MatchText(std::string_view pattern)
    : source_(pattern), pattern_(std::make_shared<const Pattern>(pattern, false)) {}

void MatchText::fields(Fields& f) {
  f("pattern", source_);
  if (!pattern_) pattern_ = std::make_shared<const Pattern>(source_, false);
}

Facts MatchText::infer(Inference& in) const {
  expect_text(in, 1);
  return {tensor_fact(DType::Bool, in[0].shape)};
}

std::vector<Datum> MatchText::evaluate(const Evaluation& call) const {
  const Tensor x = call.dense(0);
  const Tensor out = call.allocate();
  const RE2& pattern = pattern_->in_this_process();
  WorkMeter meter;
  for (int64_t i = 0; i < x.count(); ++i) {
    const std::string_view text = text_at(x, i);
    meter.add(1 + std::ssize(text));
    out.data<bool>()[i] = RE2::FullMatch({text.data(), text.size()}, pattern);
  }
  return {out};
}

Tokenise::Tokenise(Rules rules) : rules_(std::move(rules)) { compile(); }

void Tokenise::compile() {
  for (const std::string& source : rules_.patterns)
    patterns_.push_back(std::make_shared<Pattern>(source, true));
}

void Tokenise::fields(Fields& f) {
  f("patterns", rules_.patterns)("separates", rules_.separates)("least_letters", rules_.least_letters, 1);
  f("marks", rules_.marks)("padding", rules_.padding);
  if (patterns_.size() != rules_.patterns.size()) compile();
}

Facts Tokenise::infer(Inference& in) const {
  expect_text(in, 1);
  if (rules_.least_letters < 1)
    fail("the least length of a token must be positive, but is {}", rules_.least_letters);
  return {tensor_fact(DType::String, joined(in[0].shape, {in.fresh()}))};
}

std::vector<Datum> Tokenise::evaluate(const Evaluation& call) const {
  const Tensor x = call.dense(0);
  auto tokens = std::make_unique<Pieces>();
  for (int64_t i = 0; i < x.count(); ++i) {
    std::string_view text = text_at(x, i);
    expect_utf8(text);
    for (size_t length = 0; !text.empty(); text.remove_prefix(length)) {
      length = patterns_.empty() ? end_of_letter(text, 0) : text.size();
      tokens->add(text.substr(0, length));
    }
    tokens->end_row();
  }
  const auto revise = [&](FunctionRef<void(std::span<const std::string_view>, Pieces&)> revise_row) {
    auto revised = std::make_unique<Pieces>();
    for (int64_t i = 0; i < x.count(); ++i) {
      revise_row(tokens->row(i), *revised);
      revised->end_row();
    }
    tokens = std::move(revised);
  };
  for (const auto& each : patterns_) {
    const RE2& pattern = each->in_this_process();
    revise([&](std::span<const std::string_view> row, Pieces& revised) {
      for (const std::string_view text : row) cut(text, pattern, rules_, revised);
    });
  }
  if (rules_.marks && tokens->width() > 0) {
    revise([](std::span<const std::string_view> row, Pieces& revised) {
      revised.add("\2");
      for (const std::string_view token : row) revised.add(token);
      revised.add("\3");
    });
  }
  return {tokens->padded(x.shape(), rules_.padding)};
}

const Storable kStorable{CastText(DType::F32), ChangeCase(false), JoinText(),
                         SplitText("", 0),     MatchText(),       Tokenise()};

}  // namespace unbent::ops
