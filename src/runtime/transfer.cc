// How a context moves its inputs and outputs when its device has memory of its own.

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

void Context::place(View& view, const Tensor& tensor) {
  if (queue_) return upload(*queue_, blocks_, tensor, view);
  if (!tensor.on_host()) fail("expected a tensor on the host, found one on cuda:{}", tensor.device());
  view.set_layout(tensor.shape().data(), tensor.strides().data());
  view.data = tensor.data();
}

Tensor Context::fetch(const View& view, const RunControl& control) const {
  return control.outputs_stay ? queue_->hand_over(view, control.options().stream) : queue_->download(view);
}

}  // namespace unbent
