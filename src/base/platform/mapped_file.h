#pragma once

#include <unbent/tensor.h>

#include <string_view>

namespace unbent {

/// A file mapped read-only. Copies share the mapping.
class MappedFile {
 public:
  /// Throws Error, with the path and the cause, unless it is a regular file that can be read.
  explicit MappedFile(const std::string& path);

  std::string_view bytes() const { return {static_cast<const char*>(owner_.get()), size_}; }
  /// For tensors that view the file.
  const std::shared_ptr<const void>& owner() const { return owner_; }

  /// Throws Error if the file has been written to since it was mapped. Deleting it, or renaming
  /// another over it, is harmless.
  void expect_unchanged() const;

 private:
  std::shared_ptr<const void> owner_;
  size_t size_ = 0;
};

/// The bytes that a tensor's elements lie within.
std::span<const std::byte> extent_of(const Tensor& tensor);

bool is_mapped(const Tensor& tensor);

/// Says of a mapping, by its owner, that runs may read from it directly; any other owner is ignored.
void allow_direct_reads(const std::shared_ptr<const void>& owner);
bool allows_direct_reads(const Tensor& tensor);

/// As `MappedFile::expect_unchanged`, for a tensor that `is_mapped`.
void expect_unchanged(const Tensor& tensor);

/// If the tensor views a mapped file, takes its pages out of resident memory. They stay readable.
void release_pages(const Tensor& tensor);

}  // namespace unbent
