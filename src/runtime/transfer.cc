// How a context moves its inputs and outputs when its device has memory of its own.

#include <algorithm>

#include "base/elements.h"
#include "runtime/context.h"

namespace unbent {

void upload(const Queue& queue, BlockPool& blocks, const Tensor& from, View& to) {
  constexpr int64_t kLargestMirror = 64;
  to.set_dense_layout(from.shape().data());
  blocks.allocate(to);
  queue.upload(from, to);
  if (from.on_host() && from.count() <= kLargestMirror && !is_float(from.dtype()))
    to.block->mirror = to_integers(from);
}

int64_t Context::fetch_element(const View& view, int64_t index) const {
  Block* block = view.block;
  const bool is_whole = block != nullptr && view.data == block->data && view.is_dense();
  if (is_whole && index < std::ssize(block->mirror)) return block->mirror[index];
  std::vector<int64_t> elements = to_integers(queue_->download(view));
  const int64_t element = elements.at(index);
  if (is_whole) block->mirror = std::move(elements);
  return element;
}

/// An input on the device that is also an output's buffer, as a cache is, stays there to be changed in place.
bool Context::place_in_buffer(View& view, const Tensor& tensor) {
  constexpr uintptr_t kWidestAccess = 16;
  const auto offer = std::ranges::find_if(offers_, [&](const Offer& each) {
    return each.buffer != nullptr && each.buffer->data() == tensor.data();
  });
  if (tensor.on_host() || offer == offers_.end() || offer->buffer->strides() != tensor.strides() ||
      reinterpret_cast<uintptr_t>(tensor.data()) % kWidestAccess != 0)
    return false;
  const Tensor& buffer = *offer->buffer;
  const Shape& shape = tensor.shape();
  const auto axis = static_cast<int>(std::ranges::mismatch(shape, buffer.shape()).in1 - shape.begin());
  Shape grown = shape;
  if (axis < tensor.rank()) grown[axis] = std::max(shape[axis], buffer.shape()[axis]);
  if (buffer.dtype() != tensor.dtype() || grown != buffer.shape() || tensor.count() == 0) return false;
  queue_->expect_here(buffer);
  blocks_.adopt(view, Tensor::view(tensor.dtype(), shape, tensor.data(), tensor.strides()));
  view.block->data = view.data;
  if (axis < tensor.rank()) {
    const Shape& strides = tensor.strides();
    const int64_t capacity = axis > 0 && strides[axis] > 0 ? strides[axis - 1] / strides[axis] : grown[axis];
    view.block->growth = {axis, shape[axis], capacity, tensor.count() / shape[axis], grown[axis]};
  }
  return true;
}

void Context::place(View& view, const Tensor& tensor) {
  if (queue_) {
    if (!place_in_buffer(view, tensor)) upload(*queue_, blocks_, tensor, view);
    return;
  }
  if (!tensor.on_host()) fail("expected a tensor on the host, found one on cuda:{}", tensor.device());
  view.set_layout(tensor.shape().data(), tensor.strides().data());
  view.data = tensor.data();
}

Tensor Context::fetch(const View& view, const RunControl& control) const {
  if (control.outputs_stay) return queue_->hand_over(view);
  const Tensor copy(view.dtype(), {view.shape().begin(), view.shape().end()});
  queue_->deliver(view, copy);
  return copy;
}

std::vector<Datum> Context::send_outputs(const RunControl& control) {
  std::vector<Datum> outputs;
  std::vector<size_t> into_buffers;
  for (size_t i = 0; i < program_.outputs.size(); ++i) {
    const int slot = program_.outputs[i].slot;
    View& view = views_[slot];
    const Offer offer = offers_.empty() || program_.slots[slot].is_sequence ? Offer() : offers_[i];
    // An input on the host must survive a run that fails.
    if (!offer.suits(view) || (offer.holds_input && offer.buffer->on_host())) {
      outputs.push_back(take_output(i, control));
      continue;
    }
    outputs.emplace_back(*offer.buffer);
    if (lies_in(view, *offer.buffer)) continue;
    // Whatever lies in the caller's memory is read before any of that is written.
    if (view.block != nullptr && view.block->size_class < 0) copy_dense(view, view);
    into_buffers.push_back(i);
  }
  for (const size_t i : into_buffers) queue_->deliver(views_[program_.outputs[i].slot], *offers_[i].buffer);
  for (const Program::Output& output : program_.outputs) blocks_.release(views_[output.slot]);
  queue_->end_run();
  return outputs;
}

}  // namespace unbent
