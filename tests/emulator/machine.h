#pragma once

// What an emulated kernel and the emulator share. Kernels include no standard header, to compile fast.

namespace emulator {

/// What a lane shows the rest of its warp.
struct Offer {
  int instruction;
  unsigned words[6];
  const void* address;
};

struct Machine {
  int thread;
  long block;
  void* shared;
  /// Waits for the whole block, and says whether any thread's `truth` held.
  bool (*meet_block)(bool truth);
  /// Waits for the whole warp, and gives the 32 offers.
  const Offer* (*meet_warp)(const Offer& offer);
  /// Poisons 16 bytes, and fills them only when this thread waits. With no `to`, it ends a group of copies.
  void (*start_copy)(void* to, const void* from, int bytes);
  void (*await_copies)(int pending_groups);
  /// What traffic.cuh adds to.
  long bytes_moved;
};

struct Kernel {
  unsigned most_threads;
  unsigned long argument_bytes;
  void (*run)(const void* arguments);
};

}  // namespace emulator
