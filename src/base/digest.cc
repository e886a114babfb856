#include "base/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace unbent {

Digest digest_with_avx2(const void* data, size_t bytes);

Digest digest_of(const void* data, size_t bytes) {
#if defined(__x86_64__)
  // Opening an engine file hashes all its weights.
  constexpr size_t kLong = 4096;
  if (bytes >= kLong && __builtin_cpu_supports("avx2")) return digest_with_avx2(data, bytes);
#endif
  const XXH128_hash_t hash = XXH3_128bits(data, bytes);
  return {hash.low64, hash.high64};
}

}  // namespace unbent
