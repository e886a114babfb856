#pragma once

#include <array>
#include <deque>

#include "runtime/device.h"

namespace unbent {

/// Counted memory, for a value whose size or lifetime is not known when the arena is planned.
struct Block {
  /// A tensor in a sequence. Its shape, then its strides, start at `layout` in `Block::layouts`.
  struct Element {
    std::byte* data;
    Block* block;
    int rank;
    size_t layout;
  };

  /// Room to append along an axis. Views see only what was filled when they were made, so
  /// whichever sees all of it may append without disturbing the others.
  struct Growth {
    int axis = -1;
    int64_t filled = 0;
    int64_t capacity = 0;
    /// Elements in one step along the axis, over all the other axes.
    int64_t section = 0;
    /// In the caller's memory, how far it may be filled.
    int64_t limit = INT64_MAX;
  };

  std::byte* data = nullptr;
  std::shared_ptr<const void> memory;
  size_t bytes = 0;
  int references = 0;
  /// Which free list it goes back to; negative if its memory is not the pool's.
  int size_class = -1;
  Growth growth;
  /// On a device with its own memory: the first elements as integers, if the host knows them. A kernel
  /// that changes a block in place clears it.
  std::vector<int64_t> mirror;

  /// A sequence's view sees the first so many of these, and appends on the same terms.
  std::vector<Element> elements;
  std::vector<int64_t> layouts;
};

/// The memory of one context. Blocks are recycled, so a warm run allocates nothing.
class BlockPool {
 public:
  explicit BlockPool(const Device& device);

  /// Gives `view` memory of its own for its layout, which must have no gaps.
  void allocate(View& view) { assign(view, acquire(view.bytes())); }
  /// A block for `assign`. Throws Error past the limit.
  Block* acquire(size_t bytes);
  Block* new_sequence();
  /// Makes `view` hold a tensor that something else allocated.
  void adopt(View& view, const Tensor& tensor);

  /// Points `view` at memory within `block`, which may be null.
  void assign(View& view, Block* block, std::byte* data) {
    if (block != nullptr) ++block->references;
    release(view);
    view.block = block;
    view.data = data;
  }
  void assign(View& view, Block* block) { assign(view, block, block->data); }

  /// Makes `to` the same value as `from`.
  void share(View& to, const View& from) {
    to.set_layout(from.shape().data(), from.strides().data());
    assign(to, from.block, from.data);
  }

  void release(View& view) {
    Block* block = std::exchange(view.block, nullptr);
    if (block != nullptr && --block->references == 0) recycle(block);
  }

  /// Adds a tensor at the end of a sequence's block.
  void push(Block* sequence, const View& tensor);
  /// Points `into`, which has the element's rank, at an element without counting the reference.
  static void peek(const Block* sequence, int64_t index, View& into);

  /// Hands the memory of a dense view, the only one of its block, to the caller. It is used again
  /// if the caller drops it soon.
  Tensor lend(View& view);

  /// Counts memory held elsewhere against the limit. Throws Error past it.
  void charge(size_t bytes);
  void refund(size_t bytes) { held_ -= bytes; }
  size_t bytes_in_use() const { return held_ - idle_; }

  void begin_run(size_t limit);
  /// Orders the spare blocks, so that runs that ask for the same blocks get the same addresses.
  void sort_spares();
  /// Frees the spare blocks if there are many more than the run used.
  void end_run();

 private:
  struct Loan {
    std::shared_ptr<const void> memory;
    int size_class = 0;
    int64_t run = 0;
    std::atomic<bool> returned{false};
  };

  Block* new_block();
  Block* new_block(std::shared_ptr<const void> memory, int size_class);
  void recycle(Block* block);
  void trim();

  const Device& device_;
  bool is_on_queue_;
  std::deque<Block> blocks_;
  std::vector<Block*> blank_;
  std::vector<Block*> sequences_;
  std::array<std::vector<Block*>, 256> spare_;
  std::vector<std::shared_ptr<Loan>> loans_;
  int64_t runs_ = 0;
  size_t limit_ = SIZE_MAX;
  /// Bytes in all, and those in spare blocks.
  size_t held_ = 0;
  size_t idle_ = 0;
  size_t peak_ = 0;
};

/// Gives `to` a block that holds a dense copy of the tensor.
void upload(const Queue& queue, BlockPool& blocks, const Tensor& from, View& to);

/// A LocalView that releases its block when it goes out of scope.
class HeldView : public LocalView {
 public:
  HeldView(BlockPool& blocks, DType dtype, int rank) : LocalView(dtype, rank), blocks_(blocks) {}
  ~HeldView() { blocks_.release(*this); }

 private:
  BlockPool& blocks_;
};

}  // namespace unbent
