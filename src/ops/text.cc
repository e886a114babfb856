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

constexpr std::string_view kSpaces = " \t\n\v\f\r";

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
    for (int64_t i = 0; i < count; ++i) {
      charge.add(texts.emplace_back(text_of(i)).size());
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

std::vector<std::string_view> pieces_of(std::string_view rest, std::string_view delimiter, int64_t limit,
                                        MemoryCharge& charge, WorkMeter& meter) {
  std::vector<std::string_view> pieces;
  while (true) {
    charge.add(sizeof(std::string_view));
    meter.add();
    if (delimiter.empty()) rest.remove_prefix(std::min(rest.find_first_not_of(kSpaces), rest.size()));
    if (delimiter.empty() && rest.empty()) return pieces;
    size_t end = delimiter.empty() ? rest.find_first_of(kSpaces) : rest.find(delimiter);
    if (std::ssize(pieces) == limit) end = std::string_view::npos;
    pieces.push_back(rest.substr(0, end));
    if (end == std::string_view::npos) return pieces;
    rest.remove_prefix(end + delimiter.size());
  }
}

}  // namespace

std::string with_case(std::string_view text, bool upper) {
  const Utf8Locale locale;
  std::string result;
  std::mbstate_t state{};
  for (WorkMeter meter; !text.empty(); meter.add()) {
    wchar_t letter = 0;
    const size_t length = std::mbrtowc(&letter, text.data(), text.size(), &state);
    if (length > text.size()) fail("a string is not valid UTF-8");
    text.remove_prefix(std::max<size_t>(length, 1));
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
  std::vector<std::vector<std::string_view>> rows;
  MemoryCharge charge(x.count() * sizeof(std::vector<std::string_view>));
  WorkMeter meter;
  int64_t width = 0;
  for (int64_t i = 0; i < x.count(); ++i) {
    rows.push_back(pieces_of(text_at(x, i), delimiter, limit, charge, meter));
    counts.data<int64_t>()[i] = std::ssize(rows.back());
    width = std::max(width, std::ssize(rows.back()));
  }
  Shape shape = x.shape();
  shape.push_back(width);
  const auto piece = [&](int64_t i) {
    return std::string(i % width < std::ssize(rows[i / width]) ? rows[i / width][i % width] : "");
  };
  return {make_texts(shape, piece), counts};
}

struct MatchText::Pattern : RE2 {
  explicit Pattern(std::string_view text) : RE2({text.data(), text.size()}, Quiet) {}

  /// RE2 has locks of its own, which a fork may have left held. So the child of one compiles a copy.
  const RE2& in_this_process() const {
    if (born_in == process_generation()) return *this;
    const BriefLock lock;
    if (!copy || copy->born_in != process_generation()) {
      std::ignore = copy.release();
      copy = std::make_unique<Pattern>(pattern());
    }
    return *copy;
  }

  uint32_t born_in = process_generation();
  mutable std::unique_ptr<Pattern> copy;
};

MatchText::MatchText(std::string_view pattern) : pattern_(std::make_shared<const Pattern>(pattern)) {
  if (!pattern_->ok()) fail("the pattern '{}' is malformed: {}", pattern, pattern_->error());
}

void MatchText::fields(Fields& f) {
  std::string pattern = pattern_->pattern();
  f("pattern", pattern);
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

const Storable kStorable{CastText(DType::F32), ChangeCase(false), JoinText(), SplitText("", 0)};

}  // namespace unbent::ops
