#include "io/zip.h"

#include <sys/stat.h>
#include <zip.h>

#include "base/check.h"

namespace unbent::files {
namespace {

/// What a deflate stream can give for each of its bytes, at most.
constexpr uint64_t kLargestRatio = 1032;

struct ZipError : zip_error_t {
  ZipError() : zip_error_t() { zip_error_init(this); }
  ~ZipError() { zip_error_fini(this); }
  ZipError(const ZipError&) = delete;
  ZipError& operator=(const ZipError&) = delete;
};

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

/// Takes over `source`, which may be null with the cause in `error`.
Archive open_archive(zip_source_t* source, int flags, ZipError& error) {
  zip_t* archive = source != nullptr ? zip_open_from_source(source, flags, &error) : nullptr;
  if (archive == nullptr) zip_source_free(source);
  return {archive, zip_discard};
}

bool add_stored(zip_t* archive, const std::string& name, const std::string& bytes) {
  zip_source_t* source = zip_source_buffer(archive, bytes.data(), bytes.size(), 0);
  const zip_int64_t index =
      source != nullptr ? zip_file_add(archive, name.c_str(), source, ZIP_FL_ENC_GUESS) : -1;
  if (index < 0) zip_source_free(source);
  return index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0;
}

}  // namespace

ZipReader::ZipReader(std::string_view bytes) {
  if (!bytes.starts_with("PK")) fail("this is not a .npz file");
  ZipError error;
  Archive archive =
      open_archive(zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error), ZIP_RDONLY, error);
  if (!archive) fail("the archive is cut off or damaged ({})", zip_error_strerror(&error));
  archive_ = std::move(archive);
  archive_bytes_ = bytes.size();
}

std::vector<std::string> ZipReader::names() const {
  std::vector<std::string> names(zip_get_num_entries(archive_.get(), 0));
  for (size_t index = 0; index < names.size(); ++index) {
    const char* name = zip_get_name(archive_.get(), index, ZIP_FL_ENC_RAW);
    if (name == nullptr) fail("the archive is damaged ({})", zip_strerror(archive_.get()));
    names[index] = name;
  }
  return names;
}

void ZipReader::read(size_t index, FunctionRef<void(ReadBytes, size_t)> consume) const {
  zip_stat_t entry;
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(zip_fopen_index(archive_.get(), index, 0),
                                                                zip_fclose);
  if (!file || zip_stat_index(archive_.get(), index, 0, &entry) != 0)
    fail("{}", zip_strerror(archive_.get()));
  if (entry.size / kLargestRatio > archive_bytes_) {
    fail("the archive is damaged: its {} bytes cannot hold an entry of {}", archive_bytes_, entry.size);
  }
  const auto read_some = [&](void* to, size_t bytes) {
    const zip_int64_t count = zip_fread(file.get(), to, bytes);
    if (count < 0) fail("the archive is damaged ({})", zip_file_strerror(file.get()));
    return static_cast<size_t>(count);
  };
  const auto read_all = [&](void* to, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
      const size_t count = read_some(static_cast<char*>(to) + done, bytes - done);
      if (count == 0) fail("the archive is damaged: an entry is shorter than its stated size");
      done += count;
    }
  };
  consume(read_all, entry.size);
  // libzip compares the checksum when a read meets the end.
  char extra = 0;
  if (read_some(&extra, 1) != 0) fail("the archive is damaged: an entry is longer than its array");
}

void write_zip(const std::string& path, const std::map<std::string, std::string>& entries) {
  struct stat existing{};
  if (stat(path.c_str(), &existing) == 0 && !S_ISREG(existing.st_mode)) {
    fail("cannot write '{}': it is not a regular file", path);
  }
  // libzip would remove the file instead.
  if (entries.empty()) fail("cannot write '{}': there is no array to save", path);
  ZipError error;
  Archive archive =
      open_archive(zip_source_file_create(path.c_str(), 0, -1, &error), ZIP_CREATE | ZIP_TRUNCATE, error);
  if (!archive) fail("cannot write '{}': {}", path, zip_error_strerror(&error));
  bool added = true;
  for (const auto& [name, bytes] : entries) added = added && add_stored(archive.get(), name, bytes);
  if (!added || zip_close(archive.get()) != 0)
    fail("cannot write '{}': {}", path, zip_strerror(archive.get()));
  std::ignore = archive.release();  // zip_close has freed it
}

}  // namespace unbent::files
