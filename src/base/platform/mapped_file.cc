#include "base/platform/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

#include "base/check.h"

namespace unbent {
namespace {

struct Mapping {
  void operator()(const void* data) const {
    if (data != nullptr) munmap(const_cast<void*>(data), status.st_size);
    close(descriptor);
  }

  std::string path;
  int descriptor;
  struct stat status;
  bool direct_reads = false;
};

void expect_as_mapped(const Mapping& mapping) {
  struct stat now{};
  if (fstat(mapping.descriptor, &now) != 0 || now.st_size != mapping.status.st_size ||
      now.st_mtim.tv_sec != mapping.status.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != mapping.status.st_mtim.tv_nsec) {
    fail("'{}' was overwritten after it was loaded; load it again", mapping.path);
  }
}

}  // namespace

MappedFile::MappedFile(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  Mapping mapping{path, open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), {}};
  const auto refuse = [&](const std::string& cause) {
    if (mapping.descriptor >= 0) close(mapping.descriptor);
    fail("cannot read '{}': {}", path, cause);
  };
  if (mapping.descriptor < 0 || fstat(mapping.descriptor, &mapping.status) != 0) {
    refuse(std::generic_category().message(errno));
  }
  if (!S_ISREG(mapping.status.st_mode)) {
    refuse(S_ISDIR(mapping.status.st_mode) ? "it is a folder" : "it is not a regular file");
  }
  size_ = mapping.status.st_size;
  const void* data =
      size_ == 0 ? nullptr : mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, mapping.descriptor, 0);
  if (data == MAP_FAILED) refuse(std::generic_category().message(errno));
  owner_ = std::shared_ptr<const void>(data, mapping);
}

void MappedFile::expect_unchanged() const { expect_as_mapped(*std::get_deleter<Mapping>(owner_)); }

void expect_unchanged(const Tensor& tensor) { expect_as_mapped(*std::get_deleter<Mapping>(tensor.owner())); }

void allow_direct_reads(const std::shared_ptr<const void>& owner) {
  if (auto* mapping = std::get_deleter<Mapping>(owner)) mapping->direct_reads = true;
}

bool allows_direct_reads(const Tensor& tensor) {
  return is_mapped(tensor) && std::get_deleter<Mapping>(tensor.owner())->direct_reads;
}

std::span<const std::byte> extent_of(const Tensor& tensor) {
  if (tensor.count() == 0) return {};
  int64_t lowest = 0;
  int64_t highest = 0;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t reach = (tensor.shape()[axis] - 1) * tensor.strides()[axis];
    (reach < 0 ? lowest : highest) += reach;
  }
  const auto size = static_cast<int64_t>(size_of(tensor.dtype()));
  return {tensor.data() + lowest * size, tensor.data() + (highest + 1) * size};
}

bool is_mapped(const Tensor& tensor) { return std::get_deleter<Mapping>(tensor.owner()) != nullptr; }

void release_pages(const Tensor& tensor) {
  if (!is_mapped(tensor) || tensor.count() == 0) return;
  const std::span<const std::byte> extent = extent_of(tensor);
  const size_t lead = reinterpret_cast<uintptr_t>(extent.data()) % sysconf(_SC_PAGE_SIZE);
  madvise(const_cast<std::byte*>(extent.data() - lead), extent.size() + lead, MADV_DONTNEED);
}

}  // namespace unbent
