#pragma once

#include <optional>
#include <string>
#include <vector>

namespace unbent::cli {

/// A message in Protobuf's text format, read with no schema. Each getter marks its field as read, and throws
/// Error, with the line, if the field holds something else or, being single, is given twice.
class TextMessage {
 public:
  static TextMessage parse(std::string_view text);

  std::optional<std::string> text(std::string_view name);
  /// An enumerator, which must be one of `choices`.
  std::optional<std::string> word(std::string_view name, const std::vector<std::string>& choices);
  bool boolean(std::string_view name);
  std::optional<int64_t> integer(std::string_view name, int64_t least, int64_t most = INT32_MAX);
  std::vector<int64_t> integers(std::string_view name, int64_t least, int64_t most = INT64_MAX);
  /// Null if it is absent.
  TextMessage* message(std::string_view name);
  std::vector<TextMessage*> messages(std::string_view name);
  /// Marks a field as read, with all that it holds. False if it is absent.
  bool skip(std::string_view name);

  /// Throws Error, naming the first field at any depth that has not been read.
  void expect_all_read() const;
  /// Throws Error with the line and name of this message.
  [[noreturn]] void refuse(std::string_view cause) const;

 private:
  class Parser;
  enum class Kind : uint8_t { Message, Text, Word };

  std::vector<TextMessage*> all(std::string_view name, Kind kind);
  TextMessage* one(std::string_view name, Kind kind);
  int64_t to_integer(int64_t least, int64_t most) const;

  std::string name_;
  /// As in "dynamic_batching.preferred_batch_size".
  std::string path_;
  int line_ = 0;
  Kind kind_ = Kind::Message;
  std::string value_;
  std::vector<TextMessage> fields_;
  bool is_read_ = false;
};

}  // namespace unbent::cli
