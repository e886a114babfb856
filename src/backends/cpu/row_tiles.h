#pragma once

#include <cstdint>

// Threads can divide a row chain in two ways. Each may take tiles of rows through all the stages, and so
// stream all the weights for each tile. Or they go through the stages together and share the columns of each
// product: then they meet after every stage, and each fetches the rows that the others wrote.

namespace unbent::cpu {

struct ChainWork {
  int64_t stages = 0;
  /// Elements of all the products' weights.
  int64_t weights = 0;
  /// The columns that the products read, summed.
  int64_t depths = 0;
  /// The most columns that one stage reads and writes.
  int64_t widest = 1;
};

struct Core {
  /// The multiplications that it does in the time that one element takes to come from beyond its own caches.
  /// A tile of this many rows hides the streaming of the weights.
  int64_t balance;
  int64_t level2_bytes;
};

Core this_core();

/// A multiple of `threads`, or 0 if it is quicker for them to share columns.
int64_t count_row_tiles(const ChainWork& work, int64_t rows, int64_t threads, const Core& core);

}  // namespace unbent::cpu
