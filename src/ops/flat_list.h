#pragma once

#include <span>

#include "ir/fields.h"

namespace unbent::ops {

/// A long list of plain records in an op. It is one field, of bytes, so walking the op's fields does not
/// visit each record. Any bytes must be a valid T.
template <class T>
class FlatList {
 public:
  FlatList() = default;
  explicit FlatList(std::span<const T> items)
      : bytes_(reinterpret_cast<const char*>(items.data()), items.size_bytes()) {}

  int64_t size() const { return static_cast<int64_t>(bytes_.size() / sizeof(T)); }
  const T* begin() const { return reinterpret_cast<const T*>(bytes_.data()); }
  const T* end() const { return begin() + size(); }
  const T& operator[](int64_t index) const { return begin()[index]; }
  void push_back(const T& item) { bytes_.append(reinterpret_cast<const char*>(&item), sizeof item); }

  Digest digest() const { return digest_of(bytes_); }
  void fields(Fields& f) { f("", bytes_); }

 private:
  std::string bytes_;
};

/// Text that stands for lists among an op's fields, where they themselves are set aside.
template <class... T>
std::string fingerprint_of(const FlatList<T>&... lists) {
  const Digest parts[] = {lists.digest()...};
  const Digest whole = digest_of(parts, sizeof parts);
  return fmt::format("{:016x}{:016x}", whole.high, whole.low);
}

}  // namespace unbent::ops
