#include "base/platform/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <system_error>

#include "base/check.h"
#include "base/run_control.h"

namespace unbent {

AtomicFile::AtomicFile(std::string path, const char* role)
    : role_(role),
      path_(std::move(path)),
      temporary_(fmt::format("{}.{}-{:.0f}.tmp", path_, syscall(SYS_gettid), 1e6 * now_seconds())) {
  struct stat status{};
  if (stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode))
    fail("cannot write {} '{}': it is not a regular file", role_, path_);
  descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_with_errno();
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::fail_with_errno() const {
  fail("cannot write {} '{}': {}", role_, path_, std::generic_category().message(errno));
}

void AtomicFile::write_at(size_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_with_errno();
    bytes.remove_prefix(written);
    offset += written;
  }
}

void AtomicFile::commit() {
  if (fsync(descriptor_) != 0 || std::rename(temporary_.c_str(), path_.c_str()) != 0) fail_with_errno();
  temporary_.clear();
}

}  // namespace unbent
