#include "base/platform/huge_pages.h"

#include <sys/mman.h>

#include "base/check.h"

namespace unbent {

std::shared_ptr<std::byte> map_huge(size_t bytes) {
  size_t span = bytes + kHugePage;
  void* start = mmap(nullptr, span, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail("out of memory: could not allocate {} bytes", bytes);
  void* aligned = start;
  size_t space = span;
  std::align(kHugePage, bytes, aligned, space);
  madvise(aligned, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(aligned), [start, span](std::byte*) { munmap(start, span); }};
}

}  // namespace unbent
