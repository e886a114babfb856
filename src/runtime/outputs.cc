// How a context hands over its outputs: in the caller's buffers, or in memory that it lends.

#include <algorithm>
#include <map>

#include "base/allowance.h"
#include "runtime/context.h"

namespace unbent {
namespace {

constexpr size_t kSmallestLent = 16384;

/// A block of strings owns them, and is never recycled.
Tensor export_strings(const View& view) {
  const Tensor borrowed = borrow(view);
  const Block* block = view.block;
  const bool is_alone =
      block != nullptr && block->size_class < 0 && block->references == 1 && block->memory.use_count() == 1;
  if (!is_alone || !view.is_dense() || 2 * footprint_of(borrowed) <= block->bytes) return borrowed.clone();
  return Tensor::view(DType::String, borrowed.shape(), view.data, {}, block->memory);
}

Tensor copy_of(const View& view, const Device& device) {
  if (view.dtype() == DType::String) return borrow(view).clone();
  Tensor copy(view.dtype(), {view.shape().begin(), view.shape().end()});
  if (copy.count() > 0) device.copy(view, LocalView(copy));
  return copy;
}

}  // namespace

bool Context::lies_in(const View& view, const Tensor& buffer) {
  for (int axis = 0; axis < view.rank() && view.count() > 0; ++axis) {
    if (view.dim(axis) > 1 && view.stride(axis) != buffer.strides()[axis]) return false;
  }
  return view.data == buffer.data();
}

bool Context::Offer::suits(const View& view) const {
  return buffer != nullptr && buffer->dtype() == view.dtype() &&
         std::ranges::equal(buffer->shape(), view.shape());
}

void Context::offer(std::span<const Datum> inputs, std::span<const Tensor* const> buffers) {
  offers_.clear();
  UNBENT_CHECK(buffers.empty() || buffers.size() == program_.outputs.size());
  for (const Tensor* buffer : buffers) {
    const int64_t held = buffer != nullptr ? count_starting_at(inputs, *buffer) : 0;
    const bool is_reachable = buffer != nullptr && (queue_ || buffer->on_host());
    offers_.push_back({held <= 1 && is_reachable ? buffer : nullptr, held > 0});
  }
}

/// Whether the slot, which is laid out, is a cache whose past is the input in the buffer.
bool Context::can_grow_into(int slot, const Tensor& buffer) const {
  const int input = program_.slots[slot].grown_from;
  if (input < 0 || !std::ranges::equal(buffer.shape(), views_[slot].shape())) return false;
  const View& past = views_[input];
  return lies_in(past, buffer) || (past.data == buffer.data() && past.is_dense() && buffer.is_dense());
}

/// Gives a slot that is laid out the buffer of an output that it will become, if there is one that it fills.
bool Context::take_offer(int slot) {
  View& view = views_[slot];
  for (auto [at, end] = outputs_from_.equal_range(slot); at != end; ++at) {
    auto& [buffer, holds_input, taken] = offers_[at->second];
    if (buffer == nullptr || taken || buffer->dtype() != view.dtype() || buffer->count() != view.count() ||
        (holds_input && !can_grow_into(slot, *buffer)))
      continue;
    // A block, so that its readers are counted and a scatter can update it in place.
    blocks_.adopt(view, Tensor::view(view.dtype(), {view.shape().begin(), view.shape().end()}, buffer->data(),
                                     holds_input ? buffer->strides() : Shape()));
    taken = true;
    return true;
  }
  return false;
}

/// Whether the output is in its buffer now.
bool Context::deliver(const View& view, const Offer& offer) const {
  const Tensor* buffer = offer.buffer;
  if (!offer.suits(view)) return false;
  if (offer.taken || offer.holds_input) return lies_in(view, *buffer);
  if (view.count() > 0) device_.copy(view, LocalView(*buffer));
  return true;
}

Tensor Context::export_tensor(View& view) {
  if (view.dtype() == DType::String) return export_strings(view);
  if (view.bytes() < kSmallestLent) return copy_of(view, device_);
  const Block* block = view.block;
  const bool whole = block != nullptr && block->size_class >= 0 && 2 * view.bytes() > block->bytes;
  if (!whole || block->references > 1 || !view.is_dense()) copy_dense(view, view);
  return blocks_.lend(view);
}

Datum Context::take_output(size_t index, const RunControl& control) {
  const int slot = program_.outputs[index].slot;
  View& view = views_[slot];
  if (!program_.slots[slot].is_sequence) {
    if (queue_) return fetch(view, control);
    return !offers_.empty() && deliver(view, offers_[index]) ? *offers_[index].buffer : export_tensor(view);
  }
  // Elements that share a block here are each a copy there.
  const CountedTensors counted;
  Sequence sequence;
  // Lent last, since a block no longer counts against the limit once it is.
  std::map<int64_t, HeldView> large;
  for (int64_t i = 0; i < view.dim(0); ++i) {
    LocalView element(view.dtype(), view.block->elements[i].rank);
    BlockPool::peek(view.block, i, element);
    if (queue_ || view.dtype() == DType::String || element.bytes() < kSmallestLent) {
      sequence.push_back(queue_ ? fetch(element, control) : copy_of(element, device_));
    } else {
      copy_dense(large.try_emplace(i, blocks_, element.dtype(), element.rank()).first->second, element);
      sequence.emplace_back();
    }
  }
  for (auto& [i, copy] : large) sequence[i] = blocks_.lend(copy);
  return sequence;
}

}  // namespace unbent
