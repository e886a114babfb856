#pragma once

#include <string>
#include <string_view>

namespace unbent {

/// Writes beside a file, and takes its place in one step on `commit`. Until then the old file stays
/// whole, whatever happens. Every failure throws Error with the path and the cause.
class AtomicFile {
 public:
  /// `role`, such as "the engine file", is for errors.
  AtomicFile(std::string path, const char* role);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  /// Gaps between what is written read as zeros.
  void write_at(size_t offset, std::string_view bytes);
  /// Waits until the bytes are on the disk.
  void commit();

 private:
  [[noreturn]] void fail_with_errno() const;

  const char* role_;
  std::string path_;
  std::string temporary_;
  int descriptor_ = -1;
};

}  // namespace unbent
