#include "base/blanks.h"

namespace unbent {

std::string fill_blanks(std::string_view message, size_t count, FunctionRef<std::string(size_t)> text_of) {
  std::string text;
  for (size_t filled = 0; !message.empty();) {
    const bool is_blank = filled < count && message.starts_with("{}");
    text += is_blank ? text_of(filled++) : std::string(1, message.front());
    message.remove_prefix(is_blank || message.starts_with("{{") ? 2 : 1);
  }
  return text;
}

std::string escape_blanks(std::string_view text) {
  std::string message;
  for (const char letter : text) message.append(letter == '{' ? 2 : 1, letter);
  return message;
}

}  // namespace unbent
