#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/cancellation.h"
#include "base/platform/mapped_file.h"
#include "base/shape.h"
#include "onnx/import/operators/reading.h"
#include "ops/byte_fields.h"
#include "ops/linear.h"

// Operators that decode blocks of bytes, most of them in GGUF's formats.

namespace unbent::onnx {
namespace {

using ops::Codes;

/// Reads the same field of every block. Each result is float32, with a row for each row of blocks.
class Blocks {
 public:
  Blocks(const Expr& bytes, int64_t size) : bytes_(bytes), size_(static_cast<int>(size)) {}

  Expr half(int offset) const { return word(offset, DType::F16).widened(); }
  Expr single(int offset) const { return word(offset, DType::F32); }

  /// See ops::DecodeRows.
  Expr decoded(const Codes& codes, const Expr& scales, const std::optional<Expr>& minima = {}) const {
    Values operands{bytes_, scales};
    if (minima) operands.push_back(*minima);
    return bytes_.with(bytes_.builder().add(ops::DecodeRows(codes, size_), operands));
  }

  // The rest are for rows of one block.

  /// Each byte is a fraction of 256. These are the first digit in base 3 of every one, then the second.
  Expr trits(int offset, int count, int digits) const {
    const Expr powers =
        bytes_.with(bytes_.builder().constant(Tensor::of<int32_t>({5, 1}, {1, 3, 9, 27, 81})));
    const Expr rest = (bytes(offset, count).to(DType::I32).unsqueeze(1) * powers.slice(0, 0, digits)) & 255;
    return (rest * 3 / 256).to(DType::F32).reshape({bytes_->dim(0), digits * count});
  }

  /// The entry of a table of 256 for each byte.
  Expr looked_up(int offset, int count, float (*entry)(int byte)) const {
    std::vector<float> table(256);
    for (int byte = 0; byte < 256; ++byte) table[byte] = entry(byte);
    return bytes_.with(bytes_.builder().constant(Tensor::of({256}, table))).gather(bytes(offset, count), 0);
  }

 private:
  Expr bytes(int offset, int count) const { return bytes_.slice(1, offset, count); }

  Expr word(int offset, DType dtype) const {
    return bytes_.with(bytes_.builder().add(ops::JoinBytes(dtype, size_, offset), {bytes_}));
  }

  Expr bytes_;
  int size_;
};

Expr side_by_side(std::initializer_list<Expr> parts) {
  return parts.begin()->with(ops::concat(parts.begin()->builder(), Values(parts.begin(), parts.end()), 1));
}

/// From byte `offset` on, each `run` of bytes holds as many codes in its lowest `width` bits, then as many in
/// the next bits, and so on.
ops::CodeBits in_runs(int count, int offset, int width, int run = 1) {
  ops::CodeBits bits{width};
  for (int code = 0; code < count; ++code)
    bits.places.push_back((offset + code / (run * 8 / width) * run + code % run) * 8 +
                          code / run * width % 8);
  return bits;
}

/// Four codes from each of two places, one to a byte.
ops::CodeBits in_fours(int width, int first, int second) {
  ops::CodeBits bits{width};
  for (int code = 0; code < 8; ++code) bits.places.push_back((code < 4 ? first : second) + code % 4 * 8);
  return bits;
}

Codes signed_bytes(int offset, int count) { return {in_runs(count, offset, 8)}; }
Codes nibbles(int offset, int zero = 0) { return {.low = in_runs(32, offset, 4, 16), .zero = zero}; }

Codes five_bits(int offset, int zero = 0) {
  return {.low = in_runs(32, offset + 4, 4, 16), .high = in_runs(32, offset, 1), .zero = zero};
}

Codes nonlinear(Codes codes) {
  codes.levels = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  return codes;
}

/// Twice the float4 that each code is.
Codes doubled_float4(Codes codes) {
  codes.levels = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  return codes;
}

/// Eight groups, each with a scale and a minimum of six bits.
Expr with_six_bit_scales(const Blocks& b, const Codes& codes) {
  const auto six_bits = [](int offset, int nibble) {
    return Codes{in_fours(4, offset * 8, 12 * 8 + nibble), in_fours(2, offset * 8 + 4, offset * 8 + 6)};
  };
  return b.decoded(codes, b.decoded(six_bits(4, 0), b.half(0)), b.decoded(six_bits(8, 4), b.half(2)));
}

Expr q1_0(const Blocks& b) { return b.decoded({.low = in_runs(128, 2, 1), .levels = {-1, 1}}, b.half(0)); }
Expr q2_0(const Blocks& b) { return b.decoded({.low = in_runs(64, 2, 2), .zero = 1}, b.half(0)); }

Expr q2_k(const Blocks& b) {
  ops::CodeBits scales{4}, minima{4};
  for (int group = 0; group < 16; ++group) {
    scales.places.push_back(group * 8);
    minima.places.push_back(group * 8 + 4);
  }
  return b.decoded({in_runs(256, 16, 2, 32)}, b.decoded({scales}, b.half(80)),
                   b.decoded({minima}, b.half(82)));
}

Expr q3_k(const Blocks& b) {
  return b.decoded(
      {.low = in_runs(256, 32, 2, 32), .high = in_runs(256, 0, 1, 32), .zero = 4},
      b.decoded({.low = in_runs(16, 96, 4, 8), .high = in_runs(16, 104, 2, 4), .zero = 32}, b.half(108)));
}

Expr q4_k(const Blocks& b) { return with_six_bit_scales(b, {in_runs(256, 16, 4, 32)}); }
Expr q5_k(const Blocks& b) {
  return with_six_bit_scales(b, {in_runs(256, 48, 4, 32), in_runs(256, 16, 1, 32)});
}

Expr q6_k(const Blocks& b) {
  return b.decoded({.low = in_runs(256, 0, 4, 64), .high = in_runs(256, 128, 2, 32), .zero = 32},
                   b.decoded(signed_bytes(192, 16), b.half(208)));
}

Expr iq4_xs(const Blocks& b) {
  return b.decoded(nonlinear({in_runs(256, 8, 4, 16)}),
                   b.decoded({.low = in_runs(8, 4, 4), .high = in_runs(8, 2, 2), .zero = 32}, b.half(0)));
}

Expr tq1_0(const Blocks& b) {
  return b.half(52) * (side_by_side({b.trits(0, 32, 5), b.trits(32, 16, 5), b.trits(48, 4, 4)}) - 1);
}

Expr tq2_0(const Blocks& b) { return b.decoded({.low = in_runs(256, 0, 2, 32), .zero = 1}, b.half(64)); }

Expr mxfp4(const Blocks& b) {
  return b.decoded(doubled_float4(nibbles(1)),
                   b.looked_up(0, 1, [](int byte) { return std::ldexp(0.5F, byte - 127); }));
}

Expr nvfp4(const Blocks& b) {
  // Half of an unsigned float8, whose NaN counts as 0.
  const auto scale = [](int byte) {
    const int exponent = byte >> 3 & 15;
    const int mantissa = (byte & 7) + (exponent > 0 ? 8 : 0);
    return byte == 127 ? 0 : std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - 11);
  };
  return b.decoded(doubled_float4({in_runs(64, 4, 4, 8)}), b.looked_up(0, 4, scale));
}

struct Format {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  /// Null for plain floats.
  Expr (*decode)(const Blocks&);
  DType stored = DType::U8;
};

constexpr Format kFormats[] = {
    {"gguf:q1_0", 128, 18, q1_0},
    {"gguf:q2_0", 64, 18, q2_0},
    {"gguf:q4_0", 32, 18, [](const Blocks& b) { return b.decoded(nibbles(2, 8), b.half(0)); }},
    {"gguf:q4_1", 32, 20, [](const Blocks& b) { return b.decoded(nibbles(4), b.half(0), -b.half(2)); }},
    {"gguf:q5_0", 32, 22, [](const Blocks& b) { return b.decoded(five_bits(2, 16), b.half(0)); }},
    {"gguf:q5_1", 32, 24, [](const Blocks& b) { return b.decoded(five_bits(4), b.half(0), -b.half(2)); }},
    {"gguf:q8_0", 32, 34, [](const Blocks& b) { return b.decoded(signed_bytes(2, 32), b.half(0)); }},
    {"gguf:q8_1", 32, 36, [](const Blocks& b) { return b.decoded(signed_bytes(4, 32), b.half(0)); }},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, q4_k},
    {"gguf:q5_k", 256, 176, q5_k},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_k", 256, 292, [](const Blocks& b) { return b.decoded(signed_bytes(4, 256), b.single(0)); }},
    {"gguf:iq4_nl", 32, 18, [](const Blocks& b) { return b.decoded(nonlinear(nibbles(2)), b.half(0)); }},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq1_0", 256, 54, tq1_0},
    {"gguf:tq2_0", 256, 66, tq2_0},
    {"gguf:mxfp4", 32, 17, mxfp4},
    {"gguf:nvfp4", 64, 36, nvfp4},
};

const Format& find_format(std::string_view name) {
  std::string known;
  for (const Format& format : kFormats) {
    if (format.name == name) return format;
    known.append(known.empty() ? "" : ", ").append(format.name);
  }
  fail("format '{}' is not supported; expected one of {}", name, known);
}

void dequantize_packed(Context& c) {
  const Format& format = find_format(c.text("format"));
  const Expr x = input(c, 0, 1);
  ops::expect_dtype(x->fact, DType::U8, "the blocks");
  const Shape& shape = c.integers("shape");
  if (shape.empty() || std::ranges::min(shape) < 0 || shape.back() % format.elements != 0)
    fail("expected a shape that ends in a multiple of {}, found {}", format.elements, to_string(shape));
  const int64_t blocks = checked_count(shape) / format.elements;
  const Dim bytes = Dim(blocks) * format.bytes;
  c.b.require(equal(x->dim(0), bytes), "expected {} bytes, found {}", {bytes, x->dim(0)});
  const Expr y = format.decode(Blocks(x.reshape({blocks, format.bytes}), format.bytes));
  c.set_output(y.to(c.dtype("output_dtype", DType::F32)).reshape({shape.begin(), shape.end()}));
}

/// By ggml's number for it. The formats of one float are no blocks to the standard.
Format numbered_format(int64_t number) {
  constexpr std::pair<int64_t, std::string_view> kNames[] = {
      {2, "gguf:q4_0"},  {6, "gguf:q5_0"},    {8, "gguf:q8_0"},    {13, "gguf:q5_k"},
      {14, "gguf:q6_k"}, {20, "gguf:iq4_nl"}, {23, "gguf:iq4_xs"}, {42, "gguf:q2_0"}};
  if (number == 0) return {"float32", 1, 4, nullptr, DType::F32};
  if (number == 1) return {"float16", 1, 2, nullptr, DType::F16};
  if (number == 30) return {"bfloat16", 1, 2, nullptr, DType::BF16};
  for (const auto& [known, name] : kNames) {
    if (known == number) return find_format(name);
  }
  fail("packed_type {} is not supported; expected 0, 1, 2, 6, 8, 13, 14, 20, 23, 30 or 42", number);
}

void gather_packed(Context& c) {
  const Format format = numbered_format(c.integer("packed_type"));
  const Expr table = input(c, 0, 2);
  ops::expect_dtype(table->fact, DType::U8, "the blocks");
  const int64_t width = positive(c, "K");
  if (width % format.elements != 0)
    fail("attribute K must be a multiple of {}, but is {}", format.elements, width);
  const int64_t blocks = width / format.elements;
  c.b.require(equal(table->dim(1), blocks * format.bytes), "expected rows of {} bytes, found {}",
              {blocks * format.bytes, table->dim(1)});
  const Expr indices = index_input(c, 1);
  const Values operands{table.reshape({table->dim(0), blocks * format.bytes}),
                        indices.reshape({product(indices->shape()), 1})};
  const DType result = c.dtype("output_dtype", DType::BF16);
  const bool widens = size_of(format.stored) == 2 && result != format.stored;
  const Expr rows = table.with(c.b.add(ops::LookUpBytes(format.stored, widens), operands));
  const Expr y = format.decode != nullptr ? format.decode(Blocks(rows, format.bytes)) : rows;
  c.set_output(y.to(result).reshape(joined(indices->shape(), {width})));
}

/// Each column is blocks of 32 weights: a float32 scale, perhaps a zero point, and codes as in q4_0. A byte
/// has codes that are 16 apart, and the product wants adjacent ones.
void matmul_fp_q4(Context& c) {
  constexpr int64_t kBlock = 32, kCodeBytes = kBlock / 2;
  const int64_t type = c.integer("blk_quant_type", 1);
  if (type != 0 && type != 1) fail("attribute blk_quant_type must be 0 or 1, but is {}", type);
  const int64_t codes_at = type == 1 ? 5 : 4, size = codes_at + kCodeBytes;
  const Dims shape = sizes_input(c, 2, 2);
  const int64_t depth = c.concrete(shape[0]);
  const int64_t columns = c.concrete(shape[1]);
  if (depth < 0 || columns < 0) fail("expected sizes of 0 or more, found [{}, {}]", depth, columns);
  const int64_t blocks = depth / kBlock + (depth % kBlock != 0 ? 1 : 0);
  const Expr x = input_of_rank_from(c, 0, 1);
  c.b.require(equal(x->dim(-1), depth), "expected inputs of width {}, found {}", {depth, x->dim(-1)});
  ops::expect_dtype(c.input(1)->fact, DType::U8, "the blocks");
  const Tensor stored = c.concrete(c.input(1)).dense();
  expect_count("input 1", stored.count(), checked_count(Shape{columns, blocks, size}));

  const Tensor codes(DType::U8, {columns, blocks * kCodeBytes});
  const Tensor scales(DType::F32, {columns, blocks}), zeros(DType::F32, {columns, blocks});
  for_each_polled(0, scales.count(), [&](int64_t block) {
    const uint8_t* from = stored.data<uint8_t>() + block * size;
    std::memcpy(scales.data<float>() + block, from, sizeof(float));
    zeros.data<float>()[block] = type == 1 ? static_cast<float>(from[4]) : 8;
    uint8_t* to = codes.data<uint8_t>() + block * kCodeBytes;
    for (int64_t i = 0; i < kCodeBytes / 2; ++i) {
      const uint8_t even = from[codes_at + 2 * i], odd = from[codes_at + 2 * i + 1];
      to[i] = (even & 15) | odd << 4;
      to[kCodeBytes / 2 + i] = even >> 4 | (odd & 240);
    }
  });
  release_pages(stored);
  Values operands{x.pad(-1, 0, blocks * kBlock - depth)};
  for (const Tensor& part : {codes, scales, zeros})
    operands.push_back(ops::transpose(c.b, c.b.constant(part), {1, 0}));
  c.set_output(c.b.add(ops::Linear(ops::WeightOnly{ops::Dequantise(0, kBlock, 4)}),
                       ops::with_neutral_epilogue(c.b, operands, columns)));
}

constexpr Operator kTable[] = {
    {"DequantizePacked", dequantize_packed, {1, "format output_dtype shape"}},
    {"GatherPacked", gather_packed, {2, "K output_dtype packed_type"}, 1, kMicrosoft},
    {"MatMulFpQ4", matmul_fp_q4, {3, "blk_quant_type"}, 1, kMicrosoft},
};

}  // namespace

Operators gguf_block_operators() { return kTable; }

}  // namespace unbent::onnx
