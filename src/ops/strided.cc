#include "ops/strided.h"

#include <array>

#include "base/check.h"
#include "base/elements.h"

namespace unbent::ops {
namespace {

constexpr int64_t kBlock = 512;
/// A cursor polls between runs.
constexpr int64_t kLongestRun = 1 << 18;

template <size_t kSize>
void copy_each(std::byte* to, int64_t to_step, const std::byte* from, int64_t from_step, int64_t count) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_step, from + i * from_step, kSize);
}

void copy_run(int64_t size, std::byte* to, int64_t to_step, const std::byte* from, int64_t from_step,
              int64_t count) {
  if (to_step == size && from_step == size) {
    std::memcpy(to, from, count * size);
  } else {
    const auto copy = size == 1   ? copy_each<1>
                      : size == 2 ? copy_each<2>
                      : size == 4 ? copy_each<4>
                                  : copy_each<8>;
    copy(to, to_step, from, from_step, count);
  }
}

/// Hands over the tensor's elements a block at a time.
void for_each_block(const Tensor& tensor,
                    FunctionRef<void(const std::byte*, int64_t first, int64_t count)> use) {
  std::array<std::byte, kBlock * sizeof(int64_t)> block;
  Cursor cursor(tensor);
  for (int64_t first = 0; first < tensor.count(); first += kBlock) {
    const int64_t count = std::min(kBlock, tensor.count() - first);
    cursor.read(block.data(), count);
    use(block.data(), first, count);
  }
}

Tensor with_layout(const Tensor& tensor, Shape shape, Shape strides, int64_t offset = 0) {
  const std::byte* first = tensor.data() + offset * static_cast<int64_t>(size_of(tensor.dtype()));
  return Tensor::view(tensor.dtype(), std::move(shape), first, std::move(strides), tensor.owner())
      .on_device(tensor.device());
}

}  // namespace

Cursor::Cursor(const Tensor& tensor)
    : data_(tensor.data()),
      element_size_(static_cast<int64_t>(size_of(tensor.dtype()))),
      sizes_{1},
      strides_{0} {
  for (int axis = tensor.rank(); axis-- > 0;) {
    const int64_t size = tensor.shape()[axis];
    if (size <= 1) continue;
    const int64_t stride = tensor.strides()[axis] * element_size_;
    if (sizes_.back() == 1) strides_.back() = stride;
    if (stride == strides_.back() * sizes_.back()) {
      sizes_.back() *= size;
    } else {
      sizes_.push_back(size);
      strides_.push_back(stride);
    }
  }
  index_.resize(sizes_.size());
}

std::byte* Cursor::next_run(int64_t& count) {
  std::byte* run = data_ + offset_;
  count = std::min({count, kLongestRun, sizes_[0] - index_[0]});
  meter_.add(count);
  int64_t carry = count;
  for (size_t axis = 0; axis < sizes_.size(); ++axis, carry = 1) {
    index_[axis] += carry;
    offset_ += carry * strides_[axis];
    if (index_[axis] < sizes_[axis]) break;
    index_[axis] = 0;
    offset_ -= sizes_[axis] * strides_[axis];
  }
  return run;
}

void Cursor::read(std::byte* to, int64_t count) {
  for (int64_t done = 0, length = 0; done < count; done += length) {
    length = count - done;
    const std::byte* run = next_run(length);
    copy_run(element_size_, to + done * element_size_, element_size_, run, strides_[0], length);
  }
}

void Cursor::write(const std::byte* from, int64_t count) {
  for (int64_t done = 0, length = 0; done < count; done += length) {
    length = count - done;
    std::byte* run = next_run(length);
    copy_run(element_size_, run, strides_[0], from + done * element_size_, element_size_, length);
  }
}

Tensor expanded(const Tensor& tensor, const Shape& shape) {
  UNBENT_CHECK(shape.size() == tensor.shape().size());
  Shape strides = tensor.strides();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (tensor.shape()[axis] == shape[axis]) continue;
    UNBENT_CHECK(tensor.shape()[axis] == 1);
    strides[axis] = 0;
  }
  return with_layout(tensor, shape, std::move(strides));
}

Tensor sliced(const Tensor& tensor, int axis, int64_t start, int64_t count, int64_t step) {
  Shape shape = tensor.shape();
  Shape strides = tensor.strides();
  const int64_t offset = count > 0 && tensor.count() > 0 ? start * strides[axis] : 0;
  shape[axis] = count;
  if (count > 1) strides[axis] *= step;
  return with_layout(tensor, std::move(shape), std::move(strides), offset);
}

Tensor without_repeats(const Tensor& tensor) {
  Shape shape = tensor.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (tensor.strides()[axis] == 0) shape[axis] = std::min<int64_t>(shape[axis], 1);
  }
  return with_layout(tensor, std::move(shape), tensor.strides());
}

void copy_into(const Tensor& to, const Tensor& from) {
  UNBENT_CHECK(to.shape() == from.shape() && size_of(to.dtype()) == size_of(from.dtype()));
  if (to.is_dense()) return Cursor(from).read(to.data(), to.count());
  Cursor cursor(to);
  if (from.is_dense()) return cursor.write(from.data(), to.count());
  for_each_block(
      from, [&](const std::byte* block, int64_t /*first*/, int64_t count) { cursor.write(block, count); });
}

Tensor concatenated(std::span<const Tensor> parts, int axis) {
  Shape shape = parts.front().shape();
  shape[axis] = 0;
  for (const Tensor& part : parts) {
    if (__builtin_add_overflow(shape[axis], part.shape()[axis], &shape[axis]))
      fail("the joined size overflows");
  }
  const Tensor whole(parts.front().dtype(), shape);
  int64_t start = 0;
  for (const Tensor& part : parts) {
    copy_into(sliced(whole, axis, start, part.shape()[axis]), part);
    start += part.shape()[axis];
  }
  return owning(whole);
}

void convert(DType from_dtype, const std::byte* from, DType to_dtype, std::byte* to, int64_t count,
             bool saturate) {
  const bool to_float8 = is_float(to_dtype) && size_of(to_dtype) == 1;
  const bool as_reals = is_float(from_dtype) || to_float8 || (from_dtype == DType::U64 && is_float(to_dtype));
  for (int64_t first = 0; first < count; first += kBlock) {
    const auto length = static_cast<size_t>(std::min(kBlock, count - first));
    const std::byte* source = from + first * size_of(from_dtype);
    std::byte* target = to + first * size_of(to_dtype);
    if (from_dtype == DType::U64 && to_dtype == DType::F32) {
      // By way of a double it would be rounded twice.
      std::array<int64_t, kBlock> bits;
      load(from_dtype, source, 1, std::span(bits).first(length));
      std::transform(bits.begin(), bits.begin() + length, reinterpret_cast<float*>(target),
                     [](int64_t value) { return static_cast<float>(static_cast<uint64_t>(value)); });
    } else if (as_reals) {
      std::array<double, kBlock> reals;
      load(from_dtype, source, 1, std::span(reals).first(length));
      store(to_dtype, std::span(reals).first(length), target, saturate);
    } else {
      std::array<int64_t, kBlock> integers;
      load(from_dtype, source, 1, std::span(integers).first(length));
      store(to_dtype, std::span(integers).first(length), target);
    }
  }
}

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor.dense();
  Tensor result(dtype, tensor.shape());
  for_each_block(tensor, [&](const std::byte* block, int64_t first, int64_t count) {
    convert(tensor.dtype(), block, dtype, result.data() + first * size_of(dtype), count);
  });
  return result;
}

int64_t normal_index(int64_t index, int64_t size) {
  if (index < -size || index >= size) {
    fail("index {} is out of range: expected {} to {} for an axis of size {}", index, -size, size - 1, size);
  }
  return index < 0 ? index + size : index;
}

}  // namespace unbent::ops
