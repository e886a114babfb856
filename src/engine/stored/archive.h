#pragma once

#include <map>

#include "ir/fact.h"

// The bytes of a stored graph. An Encoder and a Decoder take the same calls, so one function can list the
// members of a type for both: see `members` in stored_graph.h.

namespace unbent::ops {

/// Thrown by a writer that meets something with no stored form.
class Unstorable : public Error {
 public:
  using Error::Error;
};

class Encoder {
 public:
  template <class... T>
  void operator()(const T&... items) {
    (put(items), ...);
  }

  /// A reader can evaluate a size only once each of its symbols has been introduced.
  void introduce(int symbol);

  std::string bytes;

 private:
  void put(int64_t number);
  void put(std::string_view text);
  void put(const Dim& size);

  template <class T>
  void put(const std::optional<T>& item) {
    put(item.has_value());
    if (item) put(*item);
  }

  template <class T>
  void put(const std::vector<T>& items) {
    put(items.size());
    for (const T& item : items) put(item);
  }

  template <class T>
  void put(const T& item) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      put(static_cast<int64_t>(item));
    } else if constexpr (std::is_same_v<T, std::string>) {
      put(std::string_view(item));
    } else {
      T copy = item;
      members(*this, copy);
    }
  }

  /// The sizes that have been written, which are referred to by number from then on.
  std::map<Digest, int64_t> sizes_;
  std::map<int, int64_t> symbols_;
  int64_t size_count_ = 0;
};

/// Trusts nothing that it reads: it throws Error for bytes that no Encoder wrote.
class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : bytes_(bytes) {}

  template <class... T>
  void operator()(T&... items) {
    (get(items), ...);
  }

  template <class T>
  T read() {
    T item{};
    get(item);
    return item;
  }

  /// From `low` to `high`, inclusive.
  int64_t read_within(int64_t low, int64_t high);
  /// Of items that take at least a byte each.
  size_t read_count() { return read_within(0, std::ssize(bytes_) - 1); }
  /// Says what the symbol that the Encoder introduced here stands for.
  void introduce(const Dim& size) { sizes_.push_back(size); }

  bool at_end() const { return bytes_.empty(); }

 private:
  Dim read_size(int depth);
  void get(int64_t& number);
  void get(std::string_view& text);
  void get(DType& dtype);
  void get(Dim& size) { size = read_size(0); }

  template <class T>
  void get(std::optional<T>& item) {
    item = read<bool>() ? std::optional(read<T>()) : std::nullopt;
  }

  template <class T>
  void get(std::vector<T>& items) {
    items.clear();
    for (size_t left = read_count(); left > 0; --left) items.push_back(read<T>());
  }

  template <class T>
  void get(T& item) {
    if constexpr (std::is_enum_v<T>) {
      item = static_cast<T>(read_within(0, static_cast<int64_t>(last_of(*this, item))));
    } else if constexpr (std::is_integral_v<T>) {
      item = static_cast<T>(read_within(std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
    } else if constexpr (std::is_same_v<T, std::string>) {
      item = read<std::string_view>();
    } else {
      members(*this, item);
    }
  }

  std::string_view bytes_;
  Dims sizes_;
};

}  // namespace unbent::ops
