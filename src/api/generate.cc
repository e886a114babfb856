#include <unbent/generate.h>

#include "api/session_impl.h"

namespace unbent {

Generator generate(const Session& session, const Prompt& prompt, const GenerateOptions& options,
                   const RunOptions& limits) {
  const auto impl = internals_of(session);
  return generation::start({impl, &impl->decoders}, prompt, options, limits, impl->memory_limit);
}

}  // namespace unbent
