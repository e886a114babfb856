#include "base/elements.h"

#include <cmath>

#include "base/allowance.h"
#include "base/cancellation.h"
#include "base/check.h"
#include "base/narrow_float.h"

namespace unbent {
namespace {

template <class Stored, class T, class Convert>
void load_as(const void* from, int64_t stride, std::span<T> to, Convert convert) {
  const auto* bytes = static_cast<const std::byte*>(from);
  const int64_t step = stride * static_cast<int64_t>(sizeof(Stored));
  for (int64_t i = 0; i < std::ssize(to); ++i) {
    Stored element;
    std::memcpy(&element, bytes + i * step, sizeof element);
    to[i] = static_cast<T>(convert(element));
  }
}

template <class Stored, class T, class Convert>
void store_as(std::span<const T> from, void* to, Convert convert) {
  for (size_t i = 0; i < from.size(); ++i) {
    const auto element = static_cast<Stored>(convert(from[i]));
    std::memcpy(static_cast<std::byte*>(to) + i * sizeof element, &element, sizeof element);
  }
}

constexpr auto kSame = [](auto value) { return value; };

template <class T>
void load_integers(DType dtype, const void* from, int64_t stride, std::span<T> to) {
  switch (dtype) {
    case DType::I64:
      return load_as<int64_t>(from, stride, to, kSame);
    case DType::U64:
      return load_as<uint64_t>(from, stride, to, kSame);
    case DType::I32:
      return load_as<int32_t>(from, stride, to, kSame);
    case DType::U32:
      return load_as<uint32_t>(from, stride, to, kSame);
    case DType::I16:
      return load_as<int16_t>(from, stride, to, kSame);
    case DType::U16:
      return load_as<uint16_t>(from, stride, to, kSame);
    case DType::Bool:
      return load_as<uint8_t>(from, stride, to, [](uint8_t bits) { return bits != 0; });
    default:
      UNBENT_CHECK(is_integer(dtype));
      const int64_t lowest = lowest_integer(dtype);
      const int64_t mask = highest_integer(dtype) - lowest;
      return load_as<uint8_t>(from, stride, to,
                              [=](uint8_t bits) { return ((bits - lowest) & mask) + lowest; });
  }
}

/// Float32, float64 and the 16-bit floats overflow to inf whatever is asked.
uint16_t encode(DType dtype, double value, bool saturate) {
  return encode_float(dtype, value, saturate && size_of(dtype) == 1);
}

std::byte* address(const Tensor& tensor, int64_t offset) {
  return tensor.data() + offset * static_cast<int64_t>(size_of(tensor.dtype()));
}

constexpr size_t kBetweenPolls = 1 << 16;

template <class T>
std::vector<T> to_vector(const Tensor& tensor) {
  if (tensor.dtype() == DType::String) fail("expected numbers, found strings");
  const auto count = static_cast<size_t>(tensor.count());
  const MemoryCharge charge(count * sizeof(T));
  const Tensor dense = tensor.is_dense() ? tensor : tensor.dense();
  std::vector<T> elements;
  elements.reserve(count);
  for (size_t first = 0; first < count; first += kBetweenPolls) {
    if (first > 0) poll_cancellation();
    elements.resize(std::min(first + kBetweenPolls, count));
    load(dense.dtype(), dense.data() + first * size_of(dense.dtype()), 1, std::span(elements).subspan(first));
  }
  return elements;
}

template <class T>
Tensor from_span(DType dtype, Shape shape, std::span<const T> elements) {
  Tensor tensor(dtype, std::move(shape));
  UNBENT_CHECK(tensor.count() == std::ssize(elements));
  for (size_t first = 0; first < elements.size(); first += kBetweenPolls) {
    if (first > 0) poll_cancellation();
    store(dtype, elements.subspan(first, std::min(kBetweenPolls, elements.size() - first)),
          tensor.data() + first * size_of(dtype));
  }
  return tensor;
}

}  // namespace

int bits_of(DType dtype) {
  using enum DType;
  if (dtype == I4 || dtype == U4 || dtype == F4E2M1) return 4;
  if (dtype == I2 || dtype == U2) return 2;
  return dtype == Bool ? 1 : static_cast<int>(size_of(dtype)) * 8;
}

int64_t lowest_integer(DType dtype) { return is_signed_integer(dtype) ? ~highest_integer(dtype) : 0; }

int64_t highest_integer(DType dtype) {
  return static_cast<int64_t>(UINT64_MAX >> (64 - bits_of(dtype) + (is_signed_integer(dtype) ? 1 : 0)));
}

double round_to(DType dtype, double value, bool saturate) {
  if (dtype == DType::F64) return value;
  if (dtype == DType::F32) return static_cast<float>(value);
  if (is_float(dtype)) return decode_float(dtype, encode(dtype, value, saturate));
  const int64_t integer = truncate_to(dtype, value);
  return dtype == DType::U64 ? static_cast<double>(static_cast<uint64_t>(integer))
                             : static_cast<double>(integer);
}

int64_t truncate_to(DType dtype, double value) {
  if (dtype == DType::Bool) return value != 0 ? 1 : 0;
  if (std::isnan(value)) return 0;
  const int64_t highest = highest_integer(dtype);
  const int64_t lowest = lowest_integer(dtype);
  if (value >= static_cast<double>(static_cast<uint64_t>(highest))) return highest;
  if (value <= static_cast<double>(lowest)) return lowest;
  return value < 0 ? static_cast<int64_t>(value) : static_cast<int64_t>(static_cast<uint64_t>(value));
}

int64_t wrap_to(DType dtype, int64_t value) {
  if (dtype == DType::Bool) return value != 0 ? 1 : 0;
  const int spare = 64 - bits_of(dtype);
  const uint64_t raised = static_cast<uint64_t>(value) << spare;
  return is_signed_integer(dtype) ? static_cast<int64_t>(raised) >> spare
                                  : static_cast<int64_t>(raised >> spare);
}

void load(DType dtype, const void* from, int64_t stride, std::span<double> to) {
  const auto decode = [dtype](uint16_t bits) { return decode_float(dtype, bits); };
  if (!is_float(dtype)) return load_integers(dtype, from, stride, to);
  if (dtype == DType::F64) return load_as<double>(from, stride, to, kSame);
  if (dtype == DType::F32) return load_as<float>(from, stride, to, kSame);
  if (size_of(dtype) == 2) return load_as<uint16_t>(from, stride, to, decode);
  load_as<uint8_t>(from, stride, to, decode);
}

void load(DType dtype, const void* from, int64_t stride, std::span<int64_t> to) {
  if (!is_float(dtype)) return load_integers(dtype, from, stride, to);
  const int64_t step = stride * static_cast<int64_t>(size_of(dtype));
  for (int64_t i = 0; i < std::ssize(to); ++i) {
    double real = 0;
    load(dtype, static_cast<const std::byte*>(from) + i * step, 1, std::span(&real, 1));
    to[i] = truncate_to(DType::I64, real);
  }
}

void store(DType dtype, std::span<const double> from, void* to, bool saturate) {
  const auto narrow = [=](double value) { return encode(dtype, value, saturate); };
  if (dtype == DType::F64) return store_as<double>(from, to, kSame);
  if (dtype == DType::F32) return store_as<float>(from, to, kSame);
  if (dtype == DType::F16 || dtype == DType::BF16) return store_as<uint16_t>(from, to, narrow);
  if (is_float(dtype)) return store_as<uint8_t>(from, to, narrow);
  for (size_t i = 0; i < from.size(); ++i) {
    const int64_t integer = truncate_to(dtype, from[i]);
    store(dtype, std::span(&integer, 1), static_cast<std::byte*>(to) + i * size_of(dtype));
  }
}

void store(DType dtype, std::span<const int64_t> from, void* to) {
  UNBENT_CHECK(dtype != DType::String);
  const auto narrow = [dtype](int64_t value) { return encode(dtype, static_cast<double>(value), true); };
  if (dtype == DType::F64) return store_as<double>(from, to, kSame);
  if (dtype == DType::F32) return store_as<float>(from, to, kSame);
  if (dtype == DType::F16 || dtype == DType::BF16) return store_as<uint16_t>(from, to, narrow);
  if (is_float(dtype)) return store_as<uint8_t>(from, to, narrow);
  if (dtype == DType::Bool) return store_as<bool>(from, to, kSame);
  if (size_of(dtype) == 8) return store_as<uint64_t>(from, to, kSame);
  if (size_of(dtype) == 4) return store_as<uint32_t>(from, to, kSame);
  if (size_of(dtype) == 2) return store_as<uint16_t>(from, to, kSame);
  const int64_t mask = highest_integer(dtype) - lowest_integer(dtype);
  store_as<uint8_t>(from, to, [mask](int64_t value) { return value & mask; });
}

double real_at(const Tensor& tensor, int64_t offset) {
  double value = 0;
  load(tensor.dtype(), address(tensor, offset), 1, std::span(&value, 1));
  return value;
}

int64_t integer_at(const Tensor& tensor, int64_t offset) {
  int64_t value = 0;
  load(tensor.dtype(), address(tensor, offset), 1, std::span(&value, 1));
  return value;
}

void set_real(const Tensor& tensor, int64_t offset, double value) {
  store(tensor.dtype(), std::span(&value, 1), address(tensor, offset));
}

void set_integer(const Tensor& tensor, int64_t offset, int64_t value) {
  store(tensor.dtype(), std::span(&value, 1), address(tensor, offset));
}

std::vector<double> to_reals(const Tensor& tensor) { return to_vector<double>(tensor); }
std::vector<int64_t> to_integers(const Tensor& tensor) { return to_vector<int64_t>(tensor); }

Tensor from_reals(DType dtype, Shape shape, std::span<const double> elements) {
  return from_span(dtype, std::move(shape), elements);
}

Tensor from_integers(DType dtype, Shape shape, std::span<const int64_t> elements) {
  return from_span(dtype, std::move(shape), elements);
}

}  // namespace unbent
