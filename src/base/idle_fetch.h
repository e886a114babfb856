#pragma once

#include <cstddef>

// A decoder reads all its weights from memory for each token, in the same order, and each core can only draw
// so much. So a thread learns which weights follow which, and fetches the next while it waits for the others.

namespace unbent {

/// Says that this thread is about to read these bytes, once and as fast as memory gives them.
void note_streaming(const void* start, size_t bytes);

/// Says that it is about to need its cache for something else, past which nothing is fetched.
void note_other_work();

/// Asks for a few more lines of what came next the last time. False if enough is in the cache, or none is
/// known.
bool fetch_while_idle();

}  // namespace unbent
