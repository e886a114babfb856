// xxHash picks its instructions when it is compiled, so the build gives this file AVX2.

#if defined(__x86_64__)

#include "base/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace unbent {

Digest digest_with_avx2(const void* data, size_t bytes) {
  const XXH128_hash_t hash = XXH3_128bits(data, bytes);
  return {hash.low64, hash.high64};
}

}  // namespace unbent

#endif
