#pragma once

#include "stream/timeline.h"

namespace unbent::stream {

/// Frames that wait to be read. Each lies in one piece, whatever the time axis.
class Queue {
 public:
  explicit Queue(const Track& track);

  /// Negative while frames that have not come yet are owed to `drop`.
  int64_t size() const { return size_; }

  /// `frames` has the track's dtype and, but for time, its shape.
  void append(const Tensor& frames);
  /// Only before any is dropped.
  void prepend(const Tensor& frames);
  void drop(int64_t count);
  /// Good until the next `append`.
  Tensor front(int64_t count) const;

 private:
  void make_room(int64_t count);

  const Track& track_;
  Shape strides_;
  int64_t frame_bytes_;
  std::shared_ptr<std::byte> memory_;
  int64_t capacity_ = 0;
  int64_t first_ = 0;
  int64_t size_ = 0;
};

}  // namespace unbent::stream
