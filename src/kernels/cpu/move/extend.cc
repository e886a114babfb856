#include "kernels/cpu/move/extend.h"

#include <algorithm>
#include <cstring>

#include "base/cancellation.h"
#include "kernels/cpu/move/copy.h"

namespace unbent::kernels {

Stretch::Stretch(const Strided& whole, int axis, int64_t first, int64_t count)
    : part_{whole.data, whole.dtype, {shape_, whole.shape.size()}, whole.strides} {
  std::ranges::copy(whole.shape, shape_);
  shape_[axis] = count;
  if (part_.count() > 0) part_.data = whole.as() + first * whole.strides[axis] * whole.element_size();
}

bool must_spread(const Strided& past, const Strided& longer) {
  if (past.data != longer.data || past.count() == 0) return false;
  for (int axis = 0; axis < past.rank(); ++axis) {
    if (past.shape[axis] > 1 && past.strides[axis] != longer.strides[axis]) return true;
  }
  return false;
}

void extend(const Strided& past, const Strided& longer, int axis, int64_t first, ThreadPool& pool) {
  if (past.count() == 0) return;
  if (past.data != longer.data) {
    const int64_t count = past.shape[axis] - first;
    if (count > 0) copy(Stretch(past, axis, first, count), Stretch(longer, axis, first, count), pool);
    return;
  }
  if (!must_spread(past, longer)) return;
  // Each section lands on the start of the next, which must have left by then.
  const int64_t from = count_of(past.shape.subspan(axis)) * past.element_size();
  const int64_t to = count_of(longer.shape.subspan(axis)) * past.element_size();
  WorkMeter meter;
  for (int64_t section = count_of(past.shape.first(axis)) - 1; section > 0; --section) {
    meter.add(from / past.element_size());
    std::memmove(longer.as() + section * to, past.as() + section * from, from);
  }
}

}  // namespace unbent::kernels
