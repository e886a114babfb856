#include <unbent/tensor.h>

#include <algorithm>

#include "base/allowance.h"
#include "base/cancellation.h"
#include "base/check.h"
#include "base/memory.h"
#include "base/shape.h"

namespace unbent {
namespace {

/// Covers [0, count) with pieces, and polls between them.
template <class Work>
void in_pieces(size_t count, const Work& work) {
  constexpr size_t kPiece = size_t{4} << 20;
  for (size_t first = 0; first < count; first += kPiece) {
    if (first > 0) poll_cancellation();
    work(first, std::min(kPiece, count - first));
  }
}

void clear(const Tensor& dense) {
  in_pieces(dense.bytes(),
            [&](size_t first, size_t length) { std::memset(dense.data() + first, 0, length); });
}

void copy_bytes(std::byte* to, const std::byte* from, size_t bytes) {
  in_pieces(bytes, [&](size_t first, size_t length) { std::memcpy(to + first, from + first, length); });
}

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
      copy_bytes(to, row, length * kSize);
    } else {
      in_pieces(length, [=](int64_t first, int64_t count) {
        for (int64_t i = first; i < first + count; ++i) std::memcpy(to + i * kStep, row + i * step, kSize);
      });
    }
    to += length * kStep;
  });
}

Tensor dense_copy(const Tensor& from) {
  if (!from.on_host()) fail("expected a tensor on the host, found one on cuda:{}", from.device());
  Tensor to(from.dtype(), from.shape());
  if (to.count() == 0) return to;
  if (from.is_dense()) {
    copy_bytes(to.data(), from.data(), to.bytes());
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

std::vector<std::string> texts_of(const Tensor& dense) {
  const MemoryCharge charge(footprint_of(dense));
  std::vector<std::string> texts;
  texts.reserve(dense.count());
  WorkMeter meter;
  for (const std::string* text : std::span(dense.data<const std::string*>(), dense.count()))
    meter.add(1 + std::ssize(texts.emplace_back(text != nullptr ? *text : "")));
  return texts;
}

}  // namespace

Tensor::Tensor(DType dtype, Shape shape) {
  std::shared_ptr<std::byte> memory = allocate(static_cast<size_t>(checked_count(shape)) * size_of(dtype));
  const std::byte* first = memory.get();
  *this = view(dtype, std::move(shape), first, {}, std::move(memory));
  if (dtype == DType::String) clear(*this);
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
  clear(tensor);
  return tensor;
}

Tensor Tensor::of_strings(Shape shape, std::vector<std::string> strings) {
  struct Storage {
    std::vector<std::string> strings;
    std::vector<const std::string*> elements;
    MemoryCharge charge;
  };
  auto storage = std::make_shared<Storage>();
  storage->strings = std::move(strings);
  storage->elements.reserve(storage->strings.size());
  for (const std::string& text : storage->strings) storage->elements.push_back(&text);
  Tensor tensor =
      view(DType::String, std::move(shape), static_cast<const void*>(storage->elements.data()), {}, storage);
  tensor.expect_count(storage->elements.size());
  if (MemoryCharge::counts_tensors()) storage->charge.add(footprint_of(tensor));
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
  return of_strings(shape_, texts_of(copy));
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
