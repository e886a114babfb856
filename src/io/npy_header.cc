#include "io/npy_header.h"

#include <algorithm>
#include <charconv>

#include "base/check.h"

namespace unbent::files {
namespace {

constexpr size_t kCodePointBytes = 4;

/// The few Python literals that a header can hold.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) malformed(token);
  }

  std::string_view quoted() {
    const char quote = take("\"") ? '"' : (expect("'"), '\'');
    const size_t end = rest_.find(quote);
    if (end == std::string_view::npos) malformed("a closing quote");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  bool boolean() {
    if (take("True")) return true;
    expect("False");
    return false;
  }

  int64_t size() {
    skip_spaces();
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), value);
    if (error != std::errc() || value < 0) malformed("a size");
    rest_ = {end, rest_.end()};
    take("L");  // as Python 2 wrote it
    return value;
  }

  Shape shape() {
    Shape sizes;
    expect("(");
    while (!take(")")) {
      sizes.push_back(size());
      take(",");
    }
    return sizes;
  }

 private:
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size())); }

  [[noreturn]] void malformed(std::string_view expected) const {
    fail("malformed .npy header: expected {}, found \"{}\"", expected, rest_.substr(0, 20));
  }

  std::string_view rest_;
};

void parse_type(std::string_view text, NpyHeader& header) {
  Scanner scanner(text);
  header.big_endian = scanner.take(">");
  if (!header.big_endian && !scanner.take("<") && !scanner.take("|")) scanner.take("=");
  if (scanner.take("O"))
    fail("the array holds pickled Python objects; save numbers, or strings as dtype=str");
  for (const char& kind : std::string_view("fiubUSV")) {
    if (!scanner.take({&kind, 1})) continue;
    const auto size = static_cast<size_t>(scanner.size());
    if (size > UINT32_MAX) break;
    header.kind = kind;
    header.element_bytes = kind == 'U' ? size * kCodePointBytes : size;
    return;
  }
  fail("NumPy's type '{}' has no counterpart in ONNX", text.substr(0, 20));
}

}  // namespace

NpyHeader parse_npy_header(std::string_view text) {
  NpyHeader header;
  bool has_shape = false;
  Scanner scanner(text);
  scanner.expect("{");
  while (!scanner.take("}")) {
    const std::string_view key = scanner.quoted();
    scanner.expect(":");
    if (key == "descr") {
      if (scanner.take("[")) fail("an array of records has no counterpart in ONNX");
      parse_type(scanner.quoted(), header);
    } else if (key == "fortran_order") {
      header.fortran_order = scanner.boolean();
    } else if (key == "shape") {
      header.shape = scanner.shape();
      has_shape = true;
    } else {
      fail("malformed .npy header: unknown key '{}'", key.substr(0, 20));
    }
    scanner.take(",");
  }
  if (header.kind == 0 || !has_shape) fail("malformed .npy header: it needs a type and a shape");
  if (header.shape.size() > kMaxRank) fail("rank {} is past the limit of {}", header.shape.size(), kMaxRank);
  return header;
}

std::string to_text(const NpyHeader& header) {
  std::string sizes;
  for (const int64_t size : header.shape) sizes += fmt::format("{}, ", size);
  return fmt::format("{{'descr': '{}{}{}', 'fortran_order': {}, 'shape': ({}), }}",
                     header.big_endian ? '>' : '<', header.kind,
                     header.element_bytes / (header.kind == 'U' ? kCodePointBytes : 1),
                     header.fortran_order ? "True" : "False", sizes);
}

}  // namespace unbent::files
