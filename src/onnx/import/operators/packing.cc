#include <bit>

#include "onnx/import/operators/reading.h"

// Codes form groups, each a number in some radix, whose bits are laid end to end in words.

namespace unbent::onnx {
namespace {

struct Grouping {
  int64_t radix;
  int64_t size;
  int64_t bits;
};

Grouping read_grouping(const Context& c) {
  if (c.has("bits")) {
    const int64_t bits = positive(c, "bits");
    if (bits > 8) fail("attribute bits must be from 1 to 8, but is {}", bits);
    return {int64_t{1} << bits, 1, bits};
  }
  const int64_t radix = c.integer("radix");
  const int64_t size = positive(c, "group_size");
  if (radix < 2 || radix > 256) fail("attribute radix must be from 2 to 256, but is {}", radix);
  int64_t combinations = 1;
  for (int64_t i = 0; i < size; ++i) {
    if (__builtin_mul_overflow(combinations, radix, &combinations))
      fail("{} codes of radix {} do not fit in int64", size, radix);
  }
  return {radix, size, static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(combinations - 1)))};
}

int64_t word_bits(DType dtype) {
  if (dtype != DType::U8 && dtype != DType::U32) fail("words must be uint8 or uint32, but are {}", dtype);
  return static_cast<int64_t>(8 * size_of(dtype));
}

Expr place_values(Builder& b, int64_t radix, int64_t count) {
  Shape values = {1};
  while (std::ssize(values) < count) values.push_back(values.back() * radix);
  return {b, b.constant(Tensor::of({count}, values))};
}

Dims leading(const Expr& x) { return dims_between(x, 0, x->rank() - 1); }

/// Along the last axis, each `count` digits, lowest first and padded with zeros, become a number.
Expr from_digits(const Expr& digits, int64_t radix, int64_t count) {
  const Dim numbers = ceil_div(digits->dim(-1), count);
  const Expr rows =
      digits.pad(-1, 0, numbers * count - digits->dim(-1)).reshape(joined(leading(digits), {numbers, count}));
  return (rows * place_values(digits.builder(), radix, count)).sum({-1}).squeeze(-1);
}

Expr to_digits(const Expr& numbers, int64_t radix, int64_t count) {
  const Expr digits = numbers.unsqueeze(-1) / place_values(numbers.builder(), radix, count) % radix;
  return digits.reshape(joined(leading(numbers), {numbers->dim(-1) * count}));
}

void pack(Context& c) {
  const Grouping group = read_grouping(c);
  const DType dtype = c.dtype("output_type", DType::U8);
  const int axis = axis_of(c, c.input(0)->rank(), -1);
  const Expr numbers = from_digits(index_input(c, 0).move_axis(axis, -1), group.radix, group.size);
  c.set_output(
      from_digits(to_digits(numbers, 2, group.bits), 2, word_bits(dtype)).to(dtype).move_axis(-1, axis));
}

void unpack(Context& c) {
  const Grouping group = read_grouping(c);
  const int64_t width = word_bits(c.input(0)->dtype());
  const int axis = axis_of(c, c.input(0)->rank(), -1);
  const Dim count = c.size(1);
  const Dim words = ceil_div(ceil_div(count, group.size) * group.bits, width);
  c.b.require(equal(words, c.input(0)->dim(axis)), "{} codes take {} words, but there are {}",
              {count, words, c.input(0)->dim(axis)});
  const Expr numbers = from_digits(to_digits(index_input(c, 0).move_axis(axis, -1), 2, width), 2, group.bits);
  c.set_output(
      to_digits(numbers, group.radix, group.size).slice(-1, 0, count).to(DType::U8).move_axis(-1, axis));
}

constexpr Operator kTable[] = {
    {"Pack", pack, {1, "axis bits group_size output_type radix"}},
    {"Unpack", unpack, {2, "axis bits group_size radix"}},
};

}  // namespace

Operators packing_operators() { return kTable; }

}  // namespace unbent::onnx
