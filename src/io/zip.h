#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "io/npy.h"

struct zip;

namespace unbent::files {

/// A zip archive over bytes that outlive it.
class ZipReader {
 public:
  explicit ZipReader(std::string_view bytes);

  std::vector<std::string> names() const;

  /// Gives `consume` the entry's contents and size, then verifies the checksum.
  void read(size_t index, FunctionRef<void(ReadBytes, size_t size)> consume) const;

 private:
  std::shared_ptr<zip> archive_;
  size_t archive_bytes_ = 0;
};

/// Writes beside `path` and then renames, so a failure leaves the old file whole.
void write_zip(const std::string& path, const std::map<std::string, std::string>& entries);

}  // namespace unbent::files
