#include "cli/serve/joining.h"

#include <algorithm>

#include "base/shape.h"

namespace unbent::cli {
namespace {

/// Both are dense, and no size of `from` is past that of `to`.
void copy_into(Extents from_shape, const std::byte* from, Extents to_shape, std::byte* to, size_t width) {
  if (std::ranges::equal(from_shape.subspan(1), to_shape.subspan(1))) {
    std::copy_n(from, count_of(from_shape) * width, to);
    return;
  }
  const size_t from_step = count_of(from_shape.subspan(1)) * width;
  const size_t to_step = count_of(to_shape.subspan(1)) * width;
  for (int64_t i = 0; i < from_shape[0]; ++i)
    copy_into(from_shape.subspan(1), from + i * from_step, to_shape.subspan(1), to + i * to_step, width);
}

}  // namespace

int64_t rows_of(const Feed& feed) {
  int64_t rows = 0;
  for (const auto& [name, value] : feed) {
    const auto& tensor = std::get<Tensor>(value);
    if (tensor.rank() == 0 || tensor.count() == 0 || (rows != 0 && rows != tensor.shape()[0])) return 0;
    rows = tensor.shape()[0];
  }
  return rows;
}

Feed join_rows(const std::vector<const Feed*>& feeds) {
  Feed joined;
  for (const auto& [name, first] : *feeds.front()) {
    Shape shape(std::get<Tensor>(first).rank());
    for (const Feed* feed : feeds) {
      const Shape& part = std::get<Tensor>(feed->at(name)).shape();
      shape[0] += part[0];
      for (size_t axis = 1; axis < shape.size(); ++axis) shape[axis] = std::max(shape[axis], part[axis]);
    }
    const Tensor whole = Tensor::zeros(std::get<Tensor>(first).dtype(), shape);
    std::byte* to = whole.data();
    for (const Feed* feed : feeds) {
      const auto& part = std::get<Tensor>(feed->at(name));
      copy_into(part.shape(), part.data(), shape, to, size_of(whole.dtype()));
      to += part.shape()[0] * (whole.bytes() / shape[0]);
    }
    joined[name] = whole;
  }
  return joined;
}

Tensor corner_of(const Tensor& whole, int64_t first, Shape shape) {
  const std::byte* start = whole.data() + first * (whole.bytes() / whole.shape()[0]);
  return Tensor::view(whole.dtype(), std::move(shape), start, whole.strides(), whole.owner()).dense();
}

}  // namespace unbent::cli
