#include <unbent/tensor.h>

#include <algorithm>

#include "base/check.h"
#include "base/memory.h"
#include "base/shape.h"

namespace unbent {
namespace {

/// Goes through memcpy because weights in a mapped file may be unaligned.
template <size_t kSize>
void copy_elements(const Tensor& from, std::byte* to) {
  constexpr auto kStep = static_cast<int64_t>(kSize);
  const int64_t length = from.shape().back();
  const int64_t step = from.strides().back() * kStep;
  for_each_index(Extents(from.shape()).first(from.shape().size() - 1), [&](Extents index) {
    const std::byte* row = from.data();
    for (size_t axis = 0; axis < index.size(); ++axis) row += index[axis] * from.strides()[axis] * kStep;
    if (step == kStep) {
      std::memcpy(to, row, length * kSize);
    } else {
      for (int64_t i = 0; i < length; ++i) std::memcpy(to + i * kStep, row + i * step, kSize);
    }
    to += length * kStep;
  });
}

Tensor dense_copy(const Tensor& from) {
  if (!from.on_host()) fail("expected a tensor on the host, found one on cuda:{}", from.device());
  Tensor to(from.dtype(), from.shape());
  if (to.count() == 0) return to;
  if (from.is_dense()) {
    std::memcpy(to.data(), from.data(), to.bytes());
    return to;
  }
  switch (size_of(from.dtype())) {
    case 1:
      copy_elements<1>(from, to.data());
      break;
    case 2:
      copy_elements<2>(from, to.data());
      break;
    case 4:
      copy_elements<4>(from, to.data());
      break;
    default:
      copy_elements<8>(from, to.data());
  }
  return to;
}

}  // namespace

Tensor::Tensor(DType dtype, Shape shape) {
  std::shared_ptr<std::byte> memory = allocate(static_cast<size_t>(checked_count(shape)) * size_of(dtype));
  const std::byte* first = memory.get();
  *this = view(dtype, std::move(shape), first, {}, std::move(memory));
  if (dtype == DType::String) std::memset(data_, 0, bytes());
}

Tensor Tensor::view(DType dtype, Shape shape, const void* data, Shape strides,
                    std::shared_ptr<const void> owner) {
  if (shape.size() > kMaxRank) fail("rank {} is past the limit of {}", shape.size(), kMaxRank);
  if (!strides.empty() && strides.size() != shape.size()) {
    fail("strides {} do not match shape {}", to_string(strides), to_string(shape));
  }
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.count_ = checked_count(shape);
  tensor.strides_ = strides.empty() ? dense_strides(shape) : std::move(strides);
  tensor.shape_ = std::move(shape);
  tensor.data_ = const_cast<void*>(data);
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape));
  std::memset(tensor.data_, 0, tensor.bytes());
  return tensor;
}

Tensor Tensor::of_strings(Shape shape, std::vector<std::string> strings) {
  struct Storage {
    std::vector<std::string> strings;
    std::vector<const std::string*> elements;
  };
  auto storage = std::make_shared<Storage>();
  storage->strings = std::move(strings);
  for (const std::string& text : storage->strings) storage->elements.push_back(&text);
  Tensor tensor =
      view(DType::String, std::move(shape), static_cast<const void*>(storage->elements.data()), {}, storage);
  tensor.expect_count(storage->elements.size());
  return tensor;
}

void Tensor::expect_count(size_t count) const {
  if (count != static_cast<size_t>(count_))
    fail("{} elements do not fill shape {}", count, to_string(shape_));
}

Tensor Tensor::on_device(int device) const {
  Tensor tensor = *this;
  tensor.device_ = device;
  return tensor;
}

bool Tensor::is_dense() const { return unbent::is_dense(shape_, strides_); }

Tensor Tensor::dense() const {
  const bool aligned = reinterpret_cast<uintptr_t>(data_) % size_of(dtype_) == 0;
  return on_host() && aligned && is_dense() ? view(dtype_, shape_, data_, {}, owner_) : clone();
}

Tensor Tensor::clone() const {
  Tensor copy = dense_copy(*this);
  if (dtype_ != DType::String) return copy;
  std::vector<std::string> strings;
  for (const std::string* text : std::span(copy.data<const std::string*>(), static_cast<size_t>(count_))) {
    strings.push_back(text != nullptr ? *text : "");
  }
  return of_strings(shape_, std::move(strings));
}

Tensor Tensor::reshaped(Shape shape) const {
  if (checked_count(shape) != count_) fail("cannot reshape {} to {}", to_string(shape_), to_string(shape));
  Shape strides(shape.size());
  if (!reshape_strides(shape_, strides_, shape, strides.data())) return clone().reshaped(std::move(shape));
  return view(dtype_, std::move(shape), data_, std::move(strides), owner_).on_device(device_);
}

Tensor Tensor::transposed(std::span<const int> order) const {
  UNBENT_CHECK(order.size() == shape_.size());
  Tensor result = *this;
  for (size_t axis = 0; axis < order.size(); ++axis) {
    result.shape_[axis] = shape_.at(order[axis]);
    result.strides_[axis] = strides_.at(order[axis]);
  }
  return result;
}

}  // namespace unbent
