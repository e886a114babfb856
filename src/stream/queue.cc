#include "stream/queue.h"

#include "kernels/cpu/move/copy.h"

namespace unbent::stream {

Queue::Queue(const Track& track)
    : track_(track),
      strides_(dense_strides(track.frame)),
      frame_bytes_(checked_count(track.frame) * static_cast<int64_t>(size_of(track.dtype))) {
  strides_[track.axis] = count_of(track.frame);
}

void Queue::append(const Tensor& frames) {
  const int64_t given = frames.shape()[track_.axis];
  const int64_t owed = std::clamp<int64_t>(-size_, 0, given);
  size_ += owed;
  if (owed == given) return;
  int64_t shape[kMaxRank];
  std::ranges::copy(frames.shape(), shape);
  shape[track_.axis] = given - owed;
  make_room(given - owed);
  const auto element_size = static_cast<int64_t>(size_of(track_.dtype));
  kernels::CopyPlan(element_size, {shape, strides_.size()}, frames.strides(), strides_)
      .run(frames.data() + owed * frames.strides()[track_.axis] * element_size,
           memory_.get() + (first_ + size_) * frame_bytes_, ThreadPool::serial());
  size_ += given - owed;
}

void Queue::prepend(const Tensor& frames) {
  const Tensor waiting = front(size_).clone();
  drop(size_);
  append(frames);
  append(waiting);
}

void Queue::drop(int64_t count) {
  size_ -= count;
  first_ = size_ > 0 ? first_ + count : 0;
}

Tensor Queue::front(int64_t count) const {
  UNBENT_CHECK(count <= size_);
  return Tensor::view(track_.dtype, track_.shape(count), memory_.get() + first_ * frame_bytes_, strides_);
}

/// A move leaves room for as many frames again as it moved, so each frame is moved about once.
void Queue::make_room(int64_t count) {
  if (first_ + size_ + count <= capacity_) return;
  const std::shared_ptr<std::byte> old = memory_;
  if (const int64_t wanted = 2 * size_ + count; wanted > capacity_) {
    memory_ = allocate(checked_count(Shape{wanted, frame_bytes_}));
    capacity_ = wanted;
  }
  if (size_ > 0) std::memmove(memory_.get(), old.get() + first_ * frame_bytes_, size_ * frame_bytes_);
  first_ = 0;
}

}  // namespace unbent::stream
