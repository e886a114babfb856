#include "cli/serve/text_message.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/check.h"

namespace unbent::cli {

class TextMessage::Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  /// Up to `closer`, or with none to the end of the text.
  void read_fields(TextMessage& message, char closer, int depth) {
    constexpr int kDeepest = 32;
    if (depth > kDeepest) fail("line {}: messages nest past the limit of {}", line_, kDeepest);
    while (closer != '\0' ? !accept(closer) : !at_end()) {
      TextMessage field;
      field.name_ = read_word(closer != '\0' ? fmt::format("a field or '{}'", closer) : "a field");
      field.path_ = message.path_.empty() ? field.name_ : message.path_ + '.' + field.name_;
      accept(':');
      if (!accept('[')) {
        message.fields_.push_back(with_value(field, depth));
      } else if (!accept(']')) {
        do message.fields_.push_back(with_value(field, depth));
        while (accept(','));
        if (!accept(']')) expected("',' or ']'");
      }
      if (!accept(',')) accept(';');
    }
  }

 private:
  /// Skips spaces and comments.
  bool at_end() {
    for (bool in_comment = false; !rest_.empty(); rest_.remove_prefix(1)) {
      in_comment = (in_comment || rest_[0] == '#') && rest_[0] != '\n';
      if (!in_comment && std::isspace(static_cast<unsigned char>(rest_[0])) == 0) return false;
      line_ += rest_[0] == '\n' ? 1 : 0;
    }
    return true;
  }

  bool accept(char mark) {
    if (at_end() || rest_[0] != mark) return false;
    rest_.remove_prefix(1);
    return true;
  }

  [[noreturn]] void expected(std::string_view what) const {
    fail("line {}: expected {}, found {}", line_, what,
         rest_.empty() ? "the end" : fmt::format("'{:.20}'", rest_.substr(0, rest_.find('\n'))));
  }

  std::string read_word(std::string_view what) {
    at_end();
    const auto* end = std::ranges::find_if_not(rest_, [](unsigned char letter) {
      return std::isalnum(letter) != 0 || std::string_view("_.+-").find(static_cast<char>(letter)) < 4;
    });
    std::string word(rest_.begin(), end);
    if (word.empty()) expected(what);
    rest_.remove_prefix(word.size());
    return word;
  }

  /// After the backslash.
  char read_escape() {
    constexpr std::string_view kNames = "abfnrtv\\'\"?";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"?";
    if (const size_t at = rest_.empty() ? kNames.size() : kNames.find(rest_[0]); at < kNames.size()) {
      rest_.remove_prefix(1);
      return kMeanings[at];
    }
    const bool is_hexadecimal = rest_.starts_with('x');
    const std::string_view digits = is_hexadecimal ? rest_.substr(1, 2) : rest_.substr(0, 3);
    uint8_t byte = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), byte, is_hexadecimal ? 16 : 8);
    if (error != std::errc()) expected("an escape");
    rest_.remove_prefix(end - rest_.data());
    return static_cast<char>(byte);
  }

  /// Strings that follow each other are one.
  std::string read_strings() {
    std::string text;
    while (!at_end() && (rest_[0] == '"' || rest_[0] == '\'')) {
      const char quote = rest_[0];
      for (rest_.remove_prefix(1); !rest_.starts_with(quote);) {
        if (rest_.empty() || rest_[0] == '\n') expected("the end of the string");
        const char letter = rest_[0];
        rest_.remove_prefix(1);
        text += letter == '\\' ? read_escape() : letter;
      }
      rest_.remove_prefix(1);
    }
    return text;
  }

  TextMessage with_value(TextMessage field, int depth) {
    at_end();
    field.line_ = line_;
    if (accept('{')) {
      read_fields(field, '}', depth + 1);
    } else if (accept('<')) {
      read_fields(field, '>', depth + 1);
    } else if (rest_.starts_with('"') || rest_.starts_with('\'')) {
      field.kind_ = Kind::Text;
      field.value_ = read_strings();
    } else {
      field.kind_ = Kind::Word;
      field.value_ = read_word(fmt::format("a value for '{:.60}'", field.name_));
    }
    return field;
  }

  std::string_view rest_;
  int line_ = 1;
};

TextMessage TextMessage::parse(std::string_view text) {
  TextMessage message;
  Parser(text).read_fields(message, '\0', 0);
  return message;
}

void TextMessage::refuse(std::string_view cause) const {
  fail("line {}: '{:.200}': {}", line_, path_, cause);
}

std::vector<TextMessage*> TextMessage::all(std::string_view name, Kind kind) {
  constexpr std::array kKinds = {"a message", "a string in quotes", "a number or word"};
  std::vector<TextMessage*> found;
  for (TextMessage& field : fields_) {
    if (field.name_ != name) continue;
    if (field.kind_ != kind) {
      field.refuse(fmt::format("expected {}, found {}", kKinds[static_cast<int>(kind)],
                               kKinds[static_cast<int>(field.kind_)]));
    }
    field.is_read_ = true;
    found.push_back(&field);
  }
  return found;
}

TextMessage* TextMessage::one(std::string_view name, Kind kind) {
  const std::vector<TextMessage*> found = all(name, kind);
  if (found.size() > 1) found[1]->refuse("it is given twice");
  return found.empty() ? nullptr : found[0];
}

int64_t TextMessage::to_integer(int64_t least, int64_t most) const {
  char* end = nullptr;
  errno = 0;
  const int64_t number = std::strtoll(value_.c_str(), &end, 0);
  if (errno != 0 || *end != '\0' || number < least || number > most)
    refuse(fmt::format("expected an integer from {} to {}, found {:.40}", least, most, value_));
  return number;
}

std::optional<std::string> TextMessage::text(std::string_view name) {
  const TextMessage* field = one(name, Kind::Text);
  return field != nullptr && !field->value_.empty() ? std::optional(field->value_) : std::nullopt;
}

std::optional<std::string> TextMessage::word(std::string_view name, const std::vector<std::string>& choices) {
  const TextMessage* field = one(name, Kind::Word);
  if (field == nullptr) return std::nullopt;
  if (std::ranges::count(choices, field->value_) == 0)
    field->refuse(fmt::format("expected {}, found {:.40}", fmt::join(choices, " or "), field->value_));
  return field->value_;
}

bool TextMessage::boolean(std::string_view name) {
  const std::string value = word(name, {"true", "false", "True", "False", "t", "f", "1", "0"}).value_or("0");
  return value[0] == 't' || value[0] == 'T' || value[0] == '1';
}

std::optional<int64_t> TextMessage::integer(std::string_view name, int64_t least, int64_t most) {
  const TextMessage* field = one(name, Kind::Word);
  return field != nullptr ? std::optional(field->to_integer(least, most)) : std::nullopt;
}

std::vector<int64_t> TextMessage::integers(std::string_view name, int64_t least, int64_t most) {
  std::vector<int64_t> numbers;
  for (const TextMessage* field : all(name, Kind::Word)) numbers.push_back(field->to_integer(least, most));
  return numbers;
}

TextMessage* TextMessage::message(std::string_view name) { return one(name, Kind::Message); }

std::vector<TextMessage*> TextMessage::messages(std::string_view name) { return all(name, Kind::Message); }

bool TextMessage::skip(std::string_view name) {
  bool found = false;
  for (TextMessage& field : fields_) {
    if (field.name_ != name) continue;
    found = field.is_read_ = true;
    field.fields_.clear();
  }
  return found;
}

void TextMessage::expect_all_read() const {
  for (const TextMessage& field : fields_) {
    if (!field.is_read_) field.refuse("this setting is not supported");
    field.expect_all_read();
  }
}

}  // namespace unbent::cli
