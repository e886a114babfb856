#include "runtime/blocks.h"

#include <algorithm>
#include <bit>

#include "base/allowance.h"
#include "base/check.h"

namespace unbent {
namespace {

constexpr size_t kSmallest = 64;
constexpr int kSequenceClass = -2;
/// What an element of a sequence counts for, beside its data: its record and its block's.
constexpr size_t kElementBytes = 256;

/// Four classes to a doubling, so that a block wastes a fifth at most.
int class_of(size_t bytes) {
  const size_t last = std::max(bytes, kSmallest) - 1;
  const int shift = static_cast<int>(std::bit_width(last)) - 3;
  return 4 * shift + static_cast<int>((last >> shift) & 3);
}

size_t bytes_of(int size_class) { return static_cast<size_t>(5 + size_class % 4) << (size_class / 4); }

/// Small blocks come in few sizes, so that runs of similar shapes get the same addresses. Allocating is slow
/// there, so a larger spare block serves too.
int class_on_queue(size_t bytes, std::span<const std::vector<Block*>> spares) {
  constexpr size_t kAlwaysServes = size_t{2} << 20;
  const size_t spare = Queue::spare_after(bytes);
  const size_t room = spare == bytes ? std::bit_ceil(bytes + spare) : bytes + spare;
  const int last =
      std::min(class_of(std::max(kAlwaysServes, room + room / 2)), static_cast<int>(spares.size()) - 1);
  for (int each = class_of(room); each <= last; ++each) {
    if (!spares[each].empty()) return each;
  }
  return class_of(room);
}

/// Freeing a device's memory waits for all its work, and gives the next run new addresses.
constexpr size_t kKeptOnQueue = size_t{256} << 20;

Block* pop(std::vector<Block*>& list) {
  Block* block = list.back();
  list.pop_back();
  return block;
}

}  // namespace

BlockPool::BlockPool(const Device& device)
    : device_(device), is_on_queue_(dynamic_cast<const Queue*>(&device) != nullptr) {}

Block* BlockPool::new_block() { return blank_.empty() ? &blocks_.emplace_back() : pop(blank_); }

Block* BlockPool::new_block(std::shared_ptr<const void> memory, int size_class) {
  Block* block = new_block();
  block->data = static_cast<std::byte*>(const_cast<void*>(memory.get()));
  block->memory = std::move(memory);
  block->size_class = size_class;
  block->bytes = bytes_of(size_class);
  return block;
}

void BlockPool::charge(size_t bytes) {
  const auto fits = [&] { return held_ <= limit_ && bytes <= limit_ - held_; };
  if (!fits()) trim();
  if (!fits()) fail_past_memory_limit(bytes, held_, limit_);
  held_ += bytes;
}

Block* BlockPool::acquire(size_t bytes) {
  const int size_class = is_on_queue_ ? class_on_queue(bytes, spare_) : class_of(bytes);
  Block* block = nullptr;
  if (std::vector<Block*>& spare = spare_.at(size_class); !spare.empty()) {
    block = pop(spare);
    idle_ -= block->bytes;
  } else {
    // A state that keeps growing leaves a spare block of every smaller class behind it.
    constexpr size_t kIdleAllowed = size_t{64} << 20;
    if (idle_ > std::max(is_on_queue_ ? kKeptOnQueue : kIdleAllowed, 2 * peak_)) trim();
    const size_t capacity = bytes_of(size_class);
    charge(capacity);
    refund(capacity);  // until the allocation has not thrown
    block = new_block(device_.allocate(capacity), size_class);
    held_ += capacity;
  }
  peak_ = std::max(peak_, held_ - idle_);
  return block;
}

Block* BlockPool::new_sequence() {
  Block* block = sequences_.empty() ? new_block() : pop(sequences_);
  block->size_class = kSequenceClass;
  return block;
}

void BlockPool::adopt(View& view, const Tensor& tensor) {
  view.set_layout(tensor.shape().data(), tensor.strides().data());
  const size_t bytes = footprint_of(tensor);
  charge(bytes);
  Block* block = new_block();
  block->memory = tensor.owner();
  block->bytes = bytes;
  assign(view, block, tensor.data());
}

void BlockPool::recycle(Block* block) {
  block->growth.axis = -1;
  block->mirror.clear();
  if (block->size_class >= 0) {
    spare_[block->size_class].push_back(block);
    idle_ += block->bytes;
    return;
  }
  refund(block->bytes);
  if (block->size_class != kSequenceClass) {
    blank_.push_back(&(*block = {}));
    return;
  }
  for (const Block::Element& element : block->elements) {
    if (element.block != nullptr && --element.block->references == 0) recycle(element.block);
  }
  block->bytes = 0;
  block->elements.clear();
  block->layouts.clear();
  sequences_.push_back(block);
}

void BlockPool::push(Block* sequence, const View& tensor) {
  charge(kElementBytes);
  sequence->bytes += kElementBytes;
  sequence->elements.push_back({tensor.data, tensor.block, tensor.rank(), sequence->layouts.size()});
  if (tensor.block != nullptr) ++tensor.block->references;
  for (const int64_t size : tensor.shape()) sequence->layouts.push_back(size);
  for (const int64_t stride : tensor.strides()) sequence->layouts.push_back(stride);
}

void BlockPool::peek(const Block* sequence, int64_t index, View& into) {
  const Block::Element& element = sequence->elements.at(index);
  UNBENT_CHECK(element.rank == into.rank());
  const int64_t* shape = sequence->layouts.data() + element.layout;
  into.set_layout(shape, shape + element.rank);
  into.data = element.data;
  into.block = element.block;
}

Tensor BlockPool::lend(View& view) {
  Block* block = std::exchange(view.block, nullptr);
  UNBENT_CHECK(block->references == 1 && block->size_class >= 0);
  const auto loan = std::make_shared<Loan>(block->memory, block->size_class, runs_);
  refund(block->bytes);
  blank_.push_back(&(*block = {}));
  loans_.push_back(loan);
  const auto give_back = [loan](const void*) { loan->returned.store(true, std::memory_order_release); };
  return Tensor::view(view.dtype(), {view.shape().begin(), view.shape().end()}, view.data, {},
                      std::shared_ptr<const void>(view.data, give_back));
}

void BlockPool::begin_run(size_t limit) {
  limit_ = limit;
  peak_ = held_ - idle_;
  ++runs_;
  std::erase_if(loans_, [&](const std::shared_ptr<Loan>& loan) {
    // A caller that keeps its outputs must not have them all kept here too once it lets them go.
    constexpr int64_t kOldestLoan = 3;
    if (!loan->returned.load(std::memory_order_acquire)) return runs_ - loan->run >= kOldestLoan;
    Block* block = new_block(loan->memory, loan->size_class);
    held_ += block->bytes;
    recycle(block);
    return true;
  });
}

void BlockPool::sort_spares() {
  for (std::vector<Block*>& spare : spare_) std::ranges::sort(spare, {}, &Block::data);
}

void BlockPool::end_run() {
  constexpr size_t kAlwaysKept = size_t{8} << 20;
  if (idle_ > std::max(is_on_queue_ ? kKeptOnQueue : kAlwaysKept, 3 * peak_)) trim();
}

void BlockPool::trim() {
  for (std::vector<Block*>& spare : spare_) {
    while (!spare.empty()) blank_.push_back(&(*pop(spare) = {}));
  }
  refund(std::exchange(idle_, 0));
}

}  // namespace unbent
